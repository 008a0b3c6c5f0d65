"""A few short tasks on a few threads, of which the caller's is one."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_map(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """`function` of each item, in order. The last items start first."""
    n_helpers = min(threads, len(items)) - 1
    if n_helpers < 1:
        return list(map(function, items))
    waiting, results = list(enumerate(items)), {}

    def work() -> None:
        try:
            for _ in items:
                try:
                    place, item = waiting.pop()
                except IndexError:
                    return
                results[place] = function(item)
        finally:
            waiting.clear()  # After an error or Ctrl-C, the others start nothing more.

    # A pool for each call: one that was kept would be dead in a forked child.
    with ThreadPoolExecutor(n_helpers) as pool:
        helpers = [pool.submit(work) for _ in range(n_helpers)]
        work()
    for helper in helpers:
        helper.result()
    return [results[place] for place in range(len(items))]
