"""Handing items to workers in batches that are sized by time, with a bound on those in flight."""

import math
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

Done = tuple[list[Any], float]  # the outcomes of a batch's first items, and the seconds they took

LARGEST_BATCH = 256
BATCHES_PER_WORKER = 3  # waiting, running or finished; this bounds the memory of results
POLL_SECONDS = 1.0


def in_batches(
    items: Sequence[Any],
    submit: Callable[[list[Any]], Future[Done]],
    count_workers: Callable[[], int],
    seconds: float,
    ordered: bool,
    result_of: Callable[[Future[Done]], Done] = Future.result,
) -> Generator[tuple[Any, Any], None, None]:
    """Yield each item with its outcome. A batch takes about `seconds`, going by the last one.

    What a worker leaves of a batch, because it was slow or lost, goes out again in smaller ones.
    """
    pending: list[tuple[Future[Done], list[Any]]] = []
    n_taken, size = 0, 1
    while n_taken < len(items) or pending:
        n_workers = count_workers()
        while n_taken < len(items) and len(pending) < BATCHES_PER_WORKER * n_workers:
            # The last batches shrink, so that all workers finish together.
            length = min(size, math.ceil((len(items) - n_taken) / (2 * n_workers)))
            batch = [items[i] for i in range(n_taken, n_taken + length)]
            pending.append((submit(batch), batch))
            n_taken += length
        awaited = dict(pending[:1] if ordered else pending)
        for future in wait(awaited, POLL_SECONDS, FIRST_COMPLETED).done:
            batch = awaited[future]
            pending = [entry for entry in pending if entry[0] is not future]
            outcomes, taken = result_of(future)
            fitting = int(seconds * len(outcomes) / max(taken, 1e-6))
            size = max(1, min(fitting, 4 * len(outcomes), LARGEST_BATCH))
            rest = [batch[i : i + size] for i in range(len(outcomes), len(batch), size)]
            pending[:0] = [(submit(part), part) for part in rest]
            yield from zip(batch, outcomes, strict=False)
