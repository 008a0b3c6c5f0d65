"""The containers that this process keeps open, so that reading their members in order is quick."""

import os
import threading

from selsearch_cli.errors import ImageError, SelsearchError
from selsearch_cli.sources.containers import possible_containers, reader_of
from selsearch_cli.sources.containers.base import Container, cause_of, is_out_of_reach
from selsearch_cli.sources.source import Source

MOST_OPEN = 8

_open: dict[tuple[Source, str, int], Container] = {}  # the one used last is at the end
_locks = [threading.Lock()]
_inherited: list[Container] = []


def open_container(source: Source, name: str) -> Container:
    return reader_of(name)(source.open(name), source.locate(name))


def read_member(source: Source, name: str, stamp: int, offset: int) -> bytes | None:
    """The bytes of the image `name`, or None if it lies in no container."""
    candidates = [one for one in possible_containers(name) if one != name]
    for candidate in candidates:
        key = source, candidate, stamp
        known = key in _open or (source.is_remote and offset and len(candidates) == 1)
        if known or source.kind(candidate) == "file":
            key = source, candidate, stamp or source.stamp(candidate)
            with _locks[0]:
                return _read(key, name[len(candidate) + 1 :], max(offset - 1, 0))
    return None


def _read(key: tuple[Source, str, int], member: str, offset: int) -> bytes:
    container = _open[key] = _open.pop(key) if key in _open else open_container(*key[:2])
    if len(_open) > MOST_OPEN:
        _open.pop(next(iter(_open))).close()
    try:
        return container.read(member, offset)
    except ImageError:
        raise
    except Exception as error:  # on damaged files, the libraries raise errors of every kind
        if not isinstance(error, FileNotFoundError):  # its reader may be in any state
            _open.pop(key).close()
        if isinstance(error, SelsearchError | MemoryError) or is_out_of_reach(error):
            raise
        raise ImageError(f"it cannot be unpacked: {cause_of(error)}") from error


def _start_afresh() -> None:
    """A forked child shares its parent's file positions, so it must not even close those files."""
    _inherited.extend(_open.values())
    _open.clear()
    _locks[0] = threading.Lock()


os.register_at_fork(after_in_child=_start_afresh)
