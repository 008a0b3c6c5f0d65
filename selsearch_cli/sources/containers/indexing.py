"""Listing the images inside containers, and opening only those that may have changed."""

import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial

from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.pool import try_each
from selsearch_cli.parallel.progress import progress
from selsearch_cli.parallel.worker import Failure
from selsearch_cli.sources.containers import possible_containers
from selsearch_cli.sources.containers.base import Choice, Index
from selsearch_cli.sources.containers.open_containers import open_container
from selsearch_cli.sources.source import UNKNOWN, Source, hash_of

type Stored = tuple[str, int, int]  # an image's name, stamp and offset, from an earlier run

FEW_CONTAINERS = 16  # fewer are listed sooner than workers start
_SLOWER_WORKER = 4  # how much longer a worker may need than the listing did, for the same reading


def index_containers(
    source: Source, names: Sequence[str], choice: Choice, stored: Iterable[Stored], jobs: int | None
) -> Iterator[tuple[str, int, Index]]:
    """Each container's name, the stamp of its members, and its index.

    The stamp covers the number of members. So if as many `stored` images carry it, they are all
    of that container's, and stand in for its index.
    """
    source.look_up(names)
    own_stamps = {name: source.stamp(name) for name in names}

    def stamp_of(name: str, index: Index) -> int:
        n_members = len(index.offsets) + bool(index.problem)
        return own_stamps[name] and hash_of(own_stamps[name], *choice, n_members)

    unread = dict.fromkeys(names)
    for name, stamps, index in _recalled(stored, own_stamps):
        if stamps == {stamp_of(name, index)} != {UNKNOWN}:
            del unread[name]
            yield name, stamps.pop(), index
    for name, index in _read_indices(source, list(unread), choice, jobs):
        yield name, stamp_of(name, index), index


def _recalled(stored: Iterable[Stored], names: Container[str]) -> list[tuple[str, set[int], Index]]:
    found: dict[str, tuple[str, set[int], Index]] = {}
    for name, stamp, offset in stored:
        for container in possible_containers(name) if offset else ():
            if container in names:
                _, stamps, index = found.get(container) or found.setdefault(
                    container, (container, set(), Index())
                )
                stamps.add(stamp)
                index.offsets[name[len(container) + 1 :]] = offset - 1
                break
    return list(found.values())


def _read_indices(
    source: Source, names: Sequence[str], choice: Choice, jobs: int | None
) -> Iterator[tuple[str, Index]]:
    read = partial(_read_index, source, choice)
    if source.is_remote:
        from selsearch_cli.sources.remote import in_threads

        indices = progress(in_threads(read, names), len(names), "Listing", "container")
        yield from zip(names, indices, strict=True)
        return
    if len(names) <= FEW_CONTAINERS:
        yield from zip(
            names, progress(map(read, names), len(names), "Listing", "container"), strict=True
        )
        return
    for name, outcome in try_each(read, names, jobs=jobs, label="Listing", unit="container"):
        if isinstance(outcome, Failure):
            raise SelsearchError(f"{source.locate(name)} cannot be listed: {outcome.reason}")
        yield name, outcome


def _read_index(source: Source, choice: Choice, name: str) -> Index:
    started = time.monotonic()
    with closing(open_container(source, name)) as container:
        index = container.index(choice)
        index.seconds = container.is_sequential * _SLOWER_WORKER * (time.monotonic() - started)
    return index
