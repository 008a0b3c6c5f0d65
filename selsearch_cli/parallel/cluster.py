"""The pool's work on a Dask cluster, through joblib's Dask backend."""

import logging
import math
import multiprocessing
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from functools import partial
from typing import Any

from joblib import delayed, parallel_config
from joblib.parallel import BatchedCalls

from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.pool import BATCHES_A_WORKER, Batches
from selsearch_cli.parallel.worker import Worker, pack

log = logging.getLogger(__name__)

BATCH_SECONDS = 1.0  # a Dask task costs the scheduler about a millisecond
IDLE_SECONDS = 30.0
POLL_SECONDS = 1.0
CONNECT_SECONDS = 15
_GONE = "The Dask scheduler dropped the work. When it is back, repeat the command to carry on."

_idle: dict[Worker, tuple[bytes, threading.Timer]] = {}
_idle_lock = threading.Lock()


def try_each_on_cluster(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    address: str,
    timeout: float,
    prepare: Callable[[], object],
) -> Generator[tuple[Any, Any], None, None]:
    """Like `pool.try_each`, in no set order."""
    run_batch = partial(_run_batch, pack(function), pack(prepare), timeout)
    batches, cores = Batches(items, BATCH_SECONDS), _Cores()
    pending: dict[Future[Any], list[Any]] = {}
    with _connect(address) as client:
        from distributed import KilledWorker

        # `Parallel` would queue results without limit, and wait for ever for a task that Dask
        # gives up, or for a scheduler that is gone. So its backend is driven from here.
        with parallel_config("dask", client=client, wait_for_workers_timeout=0) as settings:
            backend = settings["backend"]

        def submit(batch: list[Any]) -> None:
            calls = BatchedCalls([delayed(run_batch)(batch)], (None, None))
            pending[backend.submit(calls, lambda _: None)] = batch

        backend.start_call()
        try:
            while batches or pending:
                n_cores = cores.of(client)
                while batches and len(pending) < BATCHES_A_WORKER * n_cores:
                    submit(batches.take(n_cores))
                for future in wait(pending, POLL_SECONDS, FIRST_COMPLETED).done:
                    batch = pending.pop(future)
                    if isinstance(future.exception(), KilledWorker):  # as at jobs' time limits
                        submit(batch)
                        continue
                    if isinstance(reply := future.result(), CancelledError):
                        raise SelsearchError(_GONE)
                    ((outcomes, seconds),) = backend.retrieve_result_callback(reply)
                    for part in batches.rest(batch, len(outcomes), seconds):
                        submit(part)
                    yield from zip(batch, outcomes, strict=False)
        except ImportError as error:
            raise SelsearchError(f"Install selsearch on the Dask workers too: {error}.") from error
        finally:
            backend.stop_call()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise SelsearchError(
            "--scheduler needs Dask. Install it with: pip install 'selsearch-cli[dask]'"
        ) from None
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # its errors reach us too
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SelsearchError(
            f"No Dask scheduler answers at {address}: {error}. Give the address that it prints."
        ) from error


class _Cores:
    """The size of a cluster that grows and shrinks. Asking also shows that the scheduler lives."""

    count, asked = -1, -math.inf

    def of(self, client: Any) -> int:
        if time.monotonic() - self.asked > POLL_SECONDS:
            try:
                count = sum(client.nthreads().values())
            except Exception as error:  # Dask has many kinds for a lost connection
                raise SelsearchError(_GONE) from error
            if self.count and not count:
                log.info("Waiting for a worker to join the cluster.")
            self.count, self.asked = count, time.monotonic()
        return max(1, self.count)  # a waiting task makes an adaptive cluster grow


def _run_batch(
    function: bytes, prepare: bytes, timeout: float, batch: list[Any]
) -> tuple[list[Any], float]:
    """Runs on a Dask worker, in a child process: a bad image must not take the worker down."""
    with _idle_lock:
        worker = next((one for one, (its, _) in _idle.items() if its == function), None)
        if worker:
            _idle.pop(worker)[1].cancel()
    if worker is None:
        multiprocessing.current_process().daemon = False  # or it may have no children
        worker = Worker(function, prepare, timeout)
        worker.start(prepare=True)
    started = time.monotonic()
    outcomes = worker.run(batch)
    with _idle_lock:
        _idle[worker] = function, (timer := threading.Timer(IDLE_SECONDS, _retire, [worker]))
        timer.daemon = True
        timer.start()
    return outcomes, time.monotonic() - started


def _retire(worker: Worker) -> None:
    with _idle_lock:
        if _idle.pop(worker, None):
            worker.stop()
