"""The pool's work on a Dask cluster, through joblib's Dask backend."""

import logging
import multiprocessing
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from joblib import Parallel, delayed, parallel_config

from selsearch_cli.batch.pool import Batches
from selsearch_cli.batch.worker import Worker, pack
from selsearch_cli.errors import SelsearchError

log = logging.getLogger(__name__)

# joblib would queue results without limit, so work goes out in rounds. They also let a cluster
# grow and shrink.
BATCHES_A_ROUND = 8  # for each core
BATCH_SECONDS = 1.0  # a Dask task costs the scheduler about a millisecond
IDLE_SECONDS = 30.0
CONNECT_SECONDS = 15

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
    try:
        from distributed import Client
    except ImportError:
        raise SelsearchError(
            "--scheduler needs Dask. Install it with: pip install 'selsearch-cli[dask]'"
        ) from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SelsearchError(
            f"No Dask scheduler answers at {address}: {error}. Give the address that it prints."
        ) from error
    job = delayed(_run_batch)
    packed, packed_prepare = pack(function), pack(prepare)
    batches = Batches(items, BATCH_SECONDS)
    waiting: dict[int, list[Any]] = {}
    with client, parallel_config("dask", client=client, wait_for_workers_timeout=0):
        while batches or waiting:
            cores = _wait_for_cores(client)
            waiting = dict(enumerate(waiting.values()))
            while batches and len(waiting) < BATCHES_A_ROUND * cores:
                waiting[len(waiting)] = batches.take(cores)
            tasks = [job(packed, packed_prepare, timeout, *entry) for entry in waiting.items()]
            for key, outcomes, seconds in _round(client, tasks, 2 * timeout + IDLE_SECONDS):
                batches.timed(len(outcomes), seconds)
                yield from zip(waiting.pop(key), outcomes, strict=True)


def _round(client: Any, tasks: list[Any], patience: float) -> Iterator[Any]:
    """The results that come. joblib never hears of a task that Dask has given up, as it does when
    several workers in a row die holding it, so the caller sends what is left again."""
    parallel = Parallel(
        -1, return_as="generator_unordered", batch_size=1, pre_dispatch="all", timeout=patience
    )
    try:
        yield from parallel(tasks)
    except multiprocessing.TimeoutError:
        log.warning("The cluster has been silent for %.0f seconds. Sending again.", patience)


def _wait_for_cores(client: Any) -> int:
    try:
        if not client.nthreads():
            log.info("Waiting for a worker to join the cluster.")
            client.submit(int, pure=False).result()  # a task makes an adaptive cluster grow
        return max(1, sum(client.nthreads().values()))
    except Exception as error:  # Dask has many kinds for a lost connection
        raise SelsearchError(
            f"The Dask scheduler is gone ({error}). Repeat the command to carry on."
        ) from error


def _run_batch(
    function: bytes, prepare: bytes, timeout: float, key: int, batch: list[Any]
) -> tuple[int, list[Any], float]:
    """Runs on a Dask worker, in a child process: a bad image must not take the worker down."""
    with _idle_lock:
        worker = next((one for one, (its, _) in _idle.items() if its == function), None)
        if worker:
            _idle.pop(worker)[1].cancel()
    if worker is None:
        multiprocessing.current_process().daemon = False  # or it may have no children
        worker = Worker(function, timeout)
        worker.start(prepare)
    started = time.monotonic()
    outcomes = worker.run(batch)
    with _idle_lock:
        _idle[worker] = function, (timer := threading.Timer(IDLE_SECONDS, _retire, [worker]))
        timer.daemon = True
        timer.start()
    return key, outcomes, time.monotonic() - started


def _retire(worker: Worker) -> None:
    with _idle_lock:
        if _idle.pop(worker, None):
            worker.stop()
