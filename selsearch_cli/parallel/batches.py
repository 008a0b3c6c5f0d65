"""Handing items to workers in batches that are sized by time, with a bound on those in flight."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

type Done = tuple[list[Any], float]  # the outcomes of a batch's first items, and their seconds

LARGEST_BATCH = 256
BATCHES_PER_WORKER = 3  # waiting, running or finished; this bounds the memory of results
POLL_SECONDS = 1.0


def in_batches(
    items: Sequence[Any],
    submit: Callable[[int, list[Any]], Future[Done]],
    count_workers: Callable[[], int],
    seconds: float,
    ordered: bool,
    starts: Sequence[int] = (0,),
    result_of: Callable[[Future[Done]], Done] = Future.result,
) -> Generator[tuple[Any, Any]]:
    """Yield each item with its outcome. `submit` takes a worker's number and its next batch.

    A batch takes about `seconds`, going by the last one. What a worker leaves of one, because it
    was slow or lost, goes out again in smaller ones. Unless `ordered`, a worker keeps to a group
    of items that are cheaper to do together. The groups begin at `starts`.
    """
    dealer, size = _Dealer([0] if ordered else starts, len(items)), 1
    pending: dict[Future[Done], tuple[int, list[Any]]] = {}
    while dealer.n_left or pending:
        n_workers, loads = count_workers(), Counter(worker for worker, _ in pending.values())
        for level, worker in itertools.product(range(BATCHES_PER_WORKER), range(n_workers)):
            if dealer.n_left and loads[worker] <= level:
                # The last batches shrink, so that all workers finish together.
                positions = dealer.deal(
                    worker, min(size, math.ceil(dealer.n_left / (2 * n_workers)))
                )
                batch = [items[i] for i in positions]
                pending[submit(worker, batch)] = worker, batch
        awaited = list(itertools.islice(pending, 1 if ordered else None))
        for future in wait(awaited, POLL_SECONDS, FIRST_COMPLETED).done:
            worker, batch = pending.pop(future)
            outcomes, taken = result_of(future)
            fitting = int(seconds * len(outcomes) / max(taken, 1e-6))
            size = max(1, min(fitting, 4 * len(outcomes), LARGEST_BATCH))
            if rest := [batch[i : i + size] for i in range(len(outcomes), len(batch), size)]:
                pending = {submit(worker, part): (worker, part) for part in rest} | pending
            yield from zip(batch, outcomes, strict=False)


class _Dealer:
    """Gives each worker a group of its own. When none is left, it helps with the longest rest."""

    def __init__(self, starts: Sequence[int], n_items: int) -> None:
        self.n_left = n_items
        self._rests = [range(*ends) for ends in itertools.pairwise([*starts, n_items])]
        self._untouched = iter(range(len(self._rests)))
        self._group_of: dict[int, int] = {}

    def deal(self, worker: int, length: int) -> range:
        group = self._group_of.get(worker)
        if group is None or not self._rests[group]:
            group = next(self._untouched, None)
        if group is None:
            group = max(self._group_of.values(), key=lambda one: len(self._rests[one]))
        self._group_of[worker], rest = group, self._rests[group]
        self._rests[group] = rest[length:]
        self.n_left -= len(rest[:length])
        return rest[:length]
