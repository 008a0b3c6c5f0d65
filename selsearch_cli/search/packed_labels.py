"""Label maps that wait in memory as runs. Those of a tiled image would outweigh its pixels."""

from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array


class PackedLabels(NamedTuple):
    """A run-length encoding of a map of `shape`, in the smallest integer types that hold it."""

    values: Array
    lengths: Array
    shape: tuple[int, ...]

    @classmethod
    def of(cls, labels: Array) -> PackedLabels:
        flat, is_start = labels.ravel(), np.ones(labels.size + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=is_start[1:-1])
        is_start[::255] = True  # so that a length fits a byte
        starts = np.flatnonzero(is_start)
        values = flat.take(starts[:-1])
        values = values.astype(np.min_scalar_type(values.max()))
        return cls(values, np.diff(starts).astype(np.uint8), labels.shape)


def unpack(maps: list[PackedLabels], index: int) -> Array:
    """One of `maps` as an int32 array."""
    values, lengths, shape = maps[index]
    return values.astype(np.int32).repeat(lengths).reshape(shape)
