"""The pool's work on a Dask cluster."""

import logging
import math
import multiprocessing
import secrets
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any

from selsearch_cli.errors import SelsearchError, missing_extra
from selsearch_cli.parallel.batches import POLL_SECONDS, Done, in_batches
from selsearch_cli.parallel.worker import Worker

log = logging.getLogger(__name__)

BATCH_SECONDS = 1.0  # a Dask task costs the scheduler about a millisecond
IDLE_SECONDS = 30.0
CONNECT_SECONDS = 15
_GONE = "The Dask scheduler dropped the work. When it is back, repeat the command to carry on."

_idle: dict[Worker, tuple[str, threading.Timer]] = {}  # with the job that each has loaded
_idle_lock = threading.Lock()


def on_cluster(
    new_worker: Callable[[], Worker], items: Sequence[Any], address: str, ordered: bool
) -> Generator[tuple[Any, Any]]:
    """Yield each item with its outcome, from workers that Dask's threads start and keep."""
    with _connect(address) as client:
        run_batch = partial(_run_batch, secrets.token_hex(8), new_worker)
        executor = client.get_executor(pure=False)

        def submit(_worker: int, batch: list[Any]) -> Future[Done]:
            # Bound, so that Dask does not search the batch for keys of its own.
            return executor.submit(partial(run_batch, batch))

        count_cores = partial(_Cores().of, client)
        yield from in_batches(
            items, submit, count_cores, BATCH_SECONDS, ordered, result_of=_result_of
        )


def _result_of(future: Future[Done]) -> Done:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:  # as at jobs' time limits; the batch goes out again
        return [], 0
    except CancelledError:
        raise SelsearchError(_GONE) from None
    except ImportError as error:
        raise SelsearchError(f"Install selsearch on the Dask workers too: {error}.") from error


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("--scheduler", "dask", "'dask[distributed]'") from None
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


def _run_batch(job: str, new_worker: Callable[[], Worker], batch: list[Any]) -> Done:
    """Runs on a Dask worker, in a child process: a bad image must not take the worker down."""
    with _idle_lock:
        worker = next((one for one, (its, _) in _idle.items() if its == job), None)
        if worker:
            _idle.pop(worker)[1].cancel()
    if worker is None:
        multiprocessing.current_process().daemon = False  # or it may have no children
        worker = new_worker()
    done = worker.run(batch)
    with _idle_lock:
        _idle[worker] = job, (timer := threading.Timer(IDLE_SECONDS, _retire, [worker]))
        timer.daemon = True
        timer.start()
    return done


def _retire(worker: Worker) -> None:
    with _idle_lock:
        if _idle.pop(worker, None):
            worker.stop()
