"""The worker pool: a function over many items, in bounded memory, with faults kept local."""

import math
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any, TypeVar

from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.progress import progress
from selsearch_cli.parallel.worker import Failure, Worker, attempt, pack

__all__ = ["IMAGE_TIMEOUT", "Failure", "core_count", "map_each", "try_each"]

Item = TypeVar("Item")
Result = TypeVar("Result")
Done = tuple[list[Any], list[Any], float]  # a batch, the outcomes of its first items, seconds

IMAGE_TIMEOUT = 300.0
BATCH_SECONDS = 0.2  # long enough to hide the cost of a message, short enough to lose
LARGEST_BATCH = 256
BATCHES_A_WORKER = 3  # waiting, running or finished; this bounds the memory of results


def core_count(jobs: int | None = None) -> int:
    """`jobs`, or the cores that affinity, the container's quota and Slurm allow."""
    if jobs:
        return jobs
    from joblib import cpu_count

    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(cpu_count(), int(granted))) if granted.isdecimal() else cpu_count()


def try_each(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    jobs: int | None = None,
    label: str = "",
    unit: str = "image",
    timeout: float | None = None,
    prepare: Callable[[], object] | None = None,
    ordered: bool = True,
) -> Generator[tuple[Item, Result | Failure], None, None]:
    """Yield each item with `function(item)`, or with a Failure if that raised, crashed or hung.

    `function` is sent to each worker once, so bind a large model to it with `partial`. `prepare`
    runs in one worker before any item, to compile kernels once, and in any that replaces a lost
    one. `label` names the progress bar.
    Work for a single core is done in this process, unless it has a `timeout` (seconds an item).
    """
    cores = core_count(jobs)
    if not items:
        return
    if min(cores, len(items)) == 1 and timeout is None:
        if prepare:
            prepare()
        outcomes = ((item, attempt(function, item)) for item in items)
    else:
        outcomes = _in_workers(pack(function), items, cores, timeout, prepare, ordered)
    with closing(outcomes):
        yield from progress(outcomes, len(items), label, unit)


def map_each(
    function: Callable[[Item], Result], items: Sequence[Item], **options: Any
) -> Iterator[Result]:
    """`try_each` for work that must all succeed: yields the results, and raises at a failure."""
    with closing(try_each(function, items, **options)) as outcomes:
        for _, outcome in outcomes:
            if isinstance(outcome, Failure):
                if outcome.details:
                    raise RuntimeError(outcome.details)
                raise SelsearchError(outcome.reason)
            yield outcome


class Batches:
    """Cuts items into batches that take about `seconds`, going by the last one timed."""

    def __init__(self, items: Sequence[Any], seconds: float = BATCH_SECONDS) -> None:
        self._items, self._seconds, self._taken, self._size = items, seconds, 0, 1

    def __bool__(self) -> bool:
        return self._taken < len(self._items)

    def take(self, n_workers: int) -> list[Any]:
        left = len(self._items) - self._taken
        size = min(self._size, math.ceil(left / (2 * n_workers)))  # so that all finish together
        self._taken += size
        return [self._items[i] for i in range(self._taken - size, self._taken)]

    def rest(self, batch: list[Any], n_done: int, seconds: float) -> list[list[Any]]:
        """Note how far a worker got with a batch, and cut what is left into smaller ones."""
        fitting = int(self._seconds * n_done / max(seconds, 1e-6))
        size = self._size = max(1, min(fitting, 4 * n_done, LARGEST_BATCH))
        return [batch[i : i + size] for i in range(n_done, len(batch), size)]


def _in_workers(
    function: bytes,
    items: Sequence[Any],
    cores: int,
    timeout: float | None,
    prepare: Callable[[], object] | None,
    ordered: bool,
) -> Generator[tuple[Any, Any], None, None]:
    """Each thread drives one worker process, and spends its time waiting for it."""
    n_workers = min(cores, len(items))
    packed = pack(prepare) if prepare else None
    workers = [Worker(function, packed, timeout, cores // n_workers) for _ in range(n_workers)]
    unclaimed, batches = list(workers), Batches(items)
    own, preparing, prepared = threading.local(), threading.Lock(), threading.Event()

    def run(batch: list[Any]) -> Done:
        if not hasattr(own, "worker"):
            own.worker = unclaimed.pop()
            own.worker.start()
            with preparing:
                own.worker.start(prepare=not prepared.is_set())
                prepared.set()
        started = time.monotonic()
        outcomes = own.worker.run(batch)
        return batch, outcomes, time.monotonic() - started

    threads = ThreadPoolExecutor(n_workers)
    pending: list[Future[Done]] = []
    try:
        while batches or pending:
            while batches and len(pending) < BATCHES_A_WORKER * n_workers:
                pending.append(threads.submit(run, batches.take(n_workers)))
            for future in pending[:1] if ordered else wait(pending, None, FIRST_COMPLETED).done:
                pending.remove(future)
                batch, outcomes, seconds = future.result()
                rest = batches.rest(batch, len(outcomes), seconds)
                pending[:0] = [threads.submit(run, part) for part in rest]
                yield from zip(batch, outcomes, strict=False)
    finally:
        for worker in workers:
            worker.stop()
        threads.shutdown(cancel_futures=True)
