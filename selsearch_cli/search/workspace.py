"""Buffers that outlive an image. Fresh memory costs a page fault for every 4 KB."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from selsearch_cli._support.arrays import Array

_LARGEST_KEPT = 64 << 20  # bytes; one huge image must not hold its memory for good
_CACHE_LINE = 64


class Workspace:
    """Named buffers for one thread."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}
        self._last: dict[str, Array] = {}

    def take(self, name: str, dtype: DTypeLike, *shape: int) -> Array:
        """An uninitialised array on a cache line, valid until `name` is taken again."""
        last = self._last.get(name)
        if last is not None and last.shape == shape and last.dtype == dtype:
            return last
        buffer = self._buffers.get(name)
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        if buffer is None or len(buffer) < n_bytes:
            buffer = np.empty(n_bytes + n_bytes // 4 + _CACHE_LINE, np.uint8)
            buffer = self._buffers[name] = buffer[-buffer.ctypes.data % _CACHE_LINE :]
        array = self._last[name] = np.ndarray(shape, dtype, buffer)
        return array

    def n_bytes(self) -> int:
        return sum(map(len, self._buffers.values()))


_idle: list[Workspace] = []  # pop and append are atomic, so there is no lock for a fork to strand


@contextmanager
def borrowed_workspace() -> Iterator[Workspace]:
    try:
        workspace = _idle.pop()
    except IndexError:
        workspace = Workspace()
    yield workspace
    if workspace.n_bytes() <= _LARGEST_KEPT:
        _idle.append(workspace)
