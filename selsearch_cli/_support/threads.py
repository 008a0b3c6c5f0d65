"""The threads of one search. The caller's is one of them, and they all share short tasks."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext


class _Team(threading.local):
    """Each thread's own helpers. A helper has none, so its tasks never wait for each other."""

    count = 1
    helpers: ThreadPoolExecutor | None = None


_team = _Team()


def using_threads(count: int) -> AbstractContextManager[None]:
    """Within this, `thread_map` uses `count` threads."""
    return nullcontext() if count == _team.count else _new_team(count)


@contextmanager
def _new_team(count: int) -> Iterator[None]:
    before = _team.count, _team.helpers
    # Helpers that outlived the search would be dead in a forked child.
    with ThreadPoolExecutor(max(count - 1, 1)) as helpers:
        _team.count, _team.helpers = count, helpers
        try:
            yield
        finally:
            _team.count, _team.helpers = before


def thread_count() -> int:
    return _team.count


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """`function` of each item, in order. With several threads, the last items start first."""
    n_helpers = min(_team.count, len(items)) - 1
    if n_helpers < 1 or _team.helpers is None:
        return list(map(function, items))
    waiting, results = list(enumerate(items)), {}

    def work() -> None:
        try:
            while True:
                try:
                    place, item = waiting.pop()
                except IndexError:
                    return
                results[place] = function(item)
        finally:
            waiting.clear()  # After an error or Ctrl-C, the others start nothing more.

    started = [_team.helpers.submit(work) for _ in range(n_helpers)]
    work()
    for helper in started:
        if not helper.cancel():  # On a busy machine, one may not even have begun.
            helper.result()
    return [results[place] for place in range(len(items))]
