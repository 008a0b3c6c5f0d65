"""Lists of unsigned integers in a zlib stream, the stuff that stored regions are made of."""

import struct
from collections.abc import Iterable

import numpy as np
from isal import isal_zlib  # the same format as zlib's, in a seventh of the time

from selsearch_cli._support.arrays import Array

_HEAD = struct.Struct("<IB")  # length, bytes per number


def pack_lists(lists: Iterable[Array]) -> bytes:
    return isal_zlib.compress(b"".join(map(_pack, lists)), 1)


def unpack_lists(stream: bytes | memoryview) -> list[Array]:
    """The lists of `pack_lists`. Bytes of any other kind raise a ValueError."""
    lists, position = [], 0
    try:
        data = isal_zlib.decompress(stream, bufsize=3 * len(stream) + 1)
        while position < len(data):
            length, size = _HEAD.unpack_from(data, position)
            if size not in (1, 2, 4, 8):
                raise ValueError(f"numbers of {size} bytes")
            position += _HEAD.size
            planes = np.frombuffer(data, np.uint8, length * size, position)
            position += length * size
            lists.append(planes if size == 1 else _join(planes.reshape(size, length)))
    except (isal_zlib.error, struct.error) as error:  # type: ignore[misc]
        raise ValueError(error) from error
    return lists


def _pack(numbers: Array) -> bytes:
    """All lowest bytes first, then all second bytes: each run then has its own statistics."""
    size = np.min_scalar_type(numbers.max(initial=0)).itemsize
    planes = numbers.astype(f"<u{size}").view(np.uint8).reshape(-1, size).T
    return _HEAD.pack(len(numbers), size) + planes.tobytes()


def _join(planes: Array) -> Array:
    joined = np.empty(planes.shape[::-1], np.uint8)
    for place, plane in enumerate(planes):  # NumPy is slow to transpose into short rows
        joined[:, place] = plane
    return joined.view(f"<u{len(planes)}").ravel()
