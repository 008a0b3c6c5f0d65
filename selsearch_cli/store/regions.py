"""One image's regions as bytes. docs/file-format.md states the layout."""

import struct
import zlib
from collections.abc import Iterator
from itertools import islice

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import SelsearchError
from selsearch_cli.search.regions import Hierarchy, Regions
from selsearch_cli.store.labels import decode_labels, encode_labels

_LIST_HEAD = struct.Struct("<IB")  # length, bytes a number


def encode_regions(regions: Regions) -> bytes:
    trees = regions.hierarchies
    merges = np.concatenate([tree.merges for tree in trees])
    lists = [
        np.array([regions.pixel_hash % 2**64], np.uint64),
        np.ravel([labels.shape for labels in regions.labels]),
        np.ravel([(tree.segmentation, len(tree.merges), tree.flat) for tree in trees]),
        *merges.T,
        *regions.nodes.T,
    ]
    for labels in regions.labels:
        lists += encode_labels(labels)
    # The bytes hold few repeats, and looking for them would take most of the time.
    packer = zlib.compressobj(1, strategy=zlib.Z_HUFFMAN_ONLY)
    return packer.compress(b"".join(map(_pack_list, lists))) + packer.flush()


def decode_regions(data: bytes, source: str, top: int | None = None) -> Regions:
    """The regions, with the nodes of the first `top` boxes. An error names `source`."""
    try:
        lists = _unpack_lists(zlib.decompress(data))
        pixel_hash, shapes, trees, lower, higher, box_trees, box_nodes = islice(lists, 7)
        labels = [
            decode_labels(next(lists), next(lists), *shape)
            for shape in shapes.reshape(-1, 2).tolist()
        ]
    except (zlib.error, struct.error, ValueError, StopIteration) as error:
        raise SelsearchError(f"{source}: the regions are damaged. Make the file again.") from error
    segmentations, lengths, flat = trees.reshape(-1, 3).T
    merges = np.split(np.stack([lower, higher], 1, dtype=np.int32), lengths.cumsum()[:-1])
    hierarchies = list(map(Hierarchy, segmentations.tolist(), merges, (flat > 0).tolist()))
    nodes = np.stack([box_trees[:top], box_nodes[:top]], 1, dtype=np.int32)
    return Regions(labels, hierarchies, nodes, int(pixel_hash[0]))


def _pack_list(numbers: Array) -> bytes:
    """All lowest bytes first, then all second bytes: each run then has its own statistics."""
    size = np.min_scalar_type(numbers.max(initial=0)).itemsize
    planes = numbers.astype(f"<u{size}").view(np.uint8).reshape(-1, size).T
    return _LIST_HEAD.pack(len(numbers), size) + planes.tobytes()


def _unpack_lists(data: bytes) -> Iterator[Array]:
    position = 0
    while position < len(data):
        length, size = _LIST_HEAD.unpack_from(data, position)
        position += _LIST_HEAD.size
        planes = np.frombuffer(data, np.uint8, length * size, position).reshape(size, length)
        position += length * size
        yield np.ascontiguousarray(planes.T).view(f"<u{size}").ravel()
