"""A function over many items, in bounded memory, with faults kept local."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

from selsearch_cli.errors import OutageError, SelsearchError
from selsearch_cli.parallel.batches import Done, in_batches
from selsearch_cli.parallel.cluster import on_cluster
from selsearch_cli.parallel.limits import core_count
from selsearch_cli.parallel.progress import progress
from selsearch_cli.parallel.worker import Failure, Worker, attempt, pack

BATCH_SECONDS = 0.2  # long enough to hide the cost of a message, short enough to lose
READ_AHEAD_SECONDS = 0.5  # of a batch whose successor is fetched meanwhile: a few round trips


def try_each[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    label: str = "",
    unit: str = "image",
    timeout: float | None = None,
    prepare: Callable[[], object] | None = None,
    ordered: bool = True,
    starts: Sequence[int] = (0,),
) -> Generator[tuple[Item, Result | Failure]]:
    """Yield each item with `function(item)`, or with a Failure if that raised, crashed or hung.

    `function` is sent to each worker once, so bind a large model to it with `partial`. `prepare`
    runs in one worker before any item, to compile kernels once, and in any that replaces a lost
    one. `label` names the progress bar. `scheduler` is the address of a Dask cluster.
    `starts` is as for `in_batches`. An OutageError ends the work, as it is no item's fault.
    Work for a single core is done in this process, unless it has a `timeout` (seconds per item).
    """
    if not items:
        return
    cores = core_count(jobs)
    if not scheduler and min(cores, len(items)) == 1 and timeout is None:
        if prepare:
            prepare()
        outcomes = ((item, attempt(function, item)) for item in items)
    else:
        new_worker = partial(Worker, pack(function), pack(prepare) if prepare else None, timeout)
        if scheduler:
            outcomes = on_cluster(new_worker, items, scheduler, ordered)
        else:
            reads_ahead = hasattr(function, "before_batch")
            outcomes = _on_this_machine(new_worker, items, cores, ordered, starts, reads_ahead)
    with closing(outcomes):
        for item, outcome in progress(outcomes, len(items), label, unit):
            if isinstance(outcome, Failure) and outcome.is_outage:
                raise OutageError(outcome.reason)
            yield item, outcome


def map_each[Item, Result](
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


def _on_this_machine(
    new_worker: Callable[..., Worker],
    items: Sequence[Any],
    cores: int,
    ordered: bool,
    starts: Sequence[int],
    reads_ahead: bool,
) -> Generator[tuple[Any, Any]]:
    """Each worker process has a thread that drives it, and spends its time waiting for it."""
    n_workers = min(cores, len(items))
    workers = [new_worker(cores // n_workers) for _ in range(n_workers)]
    threads = [ThreadPoolExecutor(1) for _ in workers]
    unstarted, preparing, prepared = set(workers), threading.Lock(), threading.Event()

    queues = [deque[list[Any]]() for _ in workers]

    def run(worker: Worker, queue: deque[list[Any]]) -> Done:
        if worker in unstarted:
            unstarted.remove(worker)
            worker.start()
            with preparing:
                worker.start(prepare=not prepared.is_set())
                prepared.set()
        batch = queue.popleft()
        return worker.run(batch, queue[0] if reads_ahead and queue else ())

    def submit(number: int, batch: list[Any]) -> Future[Done]:
        queues[number].append(batch)
        return threads[number].submit(run, workers[number], queues[number])

    seconds = READ_AHEAD_SECONDS if reads_ahead else BATCH_SECONDS
    try:
        yield from in_batches(items, submit, lambda: n_workers, seconds, ordered, starts)
    finally:
        for worker in workers:
            worker.stop()
        for thread in threads:
            thread.shutdown(cancel_futures=True)
