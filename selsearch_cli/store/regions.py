"""One image's regions as bytes. docs/file-format.md states the layouts.

Kernels trust their indices, so whatever is unpacked here is checked before it is handed on.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel
from selsearch_cli._support.lazy import LazyList
from selsearch_cli.search.regions import (
    Held,
    Hierarchy,
    KeptRegions,
    LazyHierarchies,
    Patch,
    Regions,
)
from selsearch_cli.store.labels import decode_labels, encode_labels
from selsearch_cli.store.layout import damaged
from selsearch_cli.store.number_lists import pack_lists, unpack_lists

# The first byte tells the layouts apart. That of an image without tiles is a bare zlib stream.
TILED, KEPT = b"T", b"K"
_TILED_HEAD = struct.Struct("<cQ")  # TILED, and the length of the index that follows
TILES_HELD = 32  # unpacked at one time
MOST_ENLARGED = 16  # a label map has at most this many times the pixels of its window


def encode_regions(regions: Held) -> bytes:
    if not isinstance(regions, Regions):
        return KEPT + _encode_kept(regions)
    trees, maps = list(regions.hierarchies), regions.labels  # Maps are unpacked one at a time.
    head = [
        np.array([regions.pixel_hash % 2**64], np.uint64),
        np.ravel([labels.shape for labels in maps]),
        np.ravel([(tree.segmentation, len(tree.merges), tree.flat) for tree in trees]),
    ]
    if regions.windows is None:
        return pack_lists([*head, *_merge_lists(trees), *regions.nodes.T, *_label_lists(maps)])
    starts = _tile_starts(regions.windows)
    tiles = [
        pack_lists([*_merge_lists([trees[i] for i in own]), *_label_lists(maps[first:end])])
        for first, end, own in zip(
            starts[:-1], starts[1:], _trees_by_tile(regions.segmentations, starts), strict=True
        )
    ]
    lengths = np.array(list(map(len, tiles)))
    index = pack_lists([*head, *regions.nodes.T, regions.windows.ravel(), lengths])
    return b"".join([_TILED_HEAD.pack(TILED, len(index)), index, *tiles])


def decode_regions(data: bytes, source: str, width: int, height: int, n_boxes: int) -> Held:
    """The regions of a `width` × `height` image's first `n_boxes` boxes. Errors name `source`.

    Label maps and tiles are unpacked, and found to be damaged, only when they are asked for.
    """
    if data.startswith(KEPT):
        return decode_kept(data, source, width, height, n_boxes)
    stored = _Hierarchies(data, source, width, height, n_boxes)
    return Regions(
        labels=LazyList(stored.labels, range(len(stored.shapes))),
        hierarchies=LazyHierarchies(stored.hierarchy, stored.segmentations),
        nodes=stored.nodes,
        pixel_hash=stored.pixel_hash,
        windows=stored.windows,
    )


def decode_kept(data: bytes, source: str, width: int, height: int, n_boxes: int) -> KeptRegions:
    return LazyList(_Kept(data, source, width, height, n_boxes).patch, range(n_boxes))


def _merge_lists(trees: Sequence[Hierarchy]) -> Array:
    return np.concatenate([np.empty((0, 2), np.int32), *(tree.merges for tree in trees)]).T


def _label_lists(maps: Sequence[Array]) -> list[Array]:
    return [numbers for labels in maps for numbers in encode_labels(labels)]


def _tile_starts(windows: Array) -> Array:
    """(tiles + 1,): a tile is a run of segmentations that have the same window."""
    return np.flatnonzero(np.r_[True, np.diff(windows, axis=0).any(axis=1), True])


def _trees_by_tile(segmentations: Array, starts: Array) -> list[Array]:
    tiles = np.searchsorted(starts, segmentations, "right") - 1
    counts = np.bincount(tiles, minlength=len(starts) - 1)
    return np.split(np.argsort(tiles, kind="stable"), counts.cumsum()[:-1])


def _encode_kept(patches: KeptRegions) -> bytes:
    places, events, spelt = [], [np.empty(0, np.uint8)], [np.empty(0, np.uint32)]
    for patch in patches:
        its_events, its_spelt = encode_labels(patch.pixels)
        events.append(its_events)
        spelt.append(its_spelt)
        places.append(
            (*patch.window, *patch.shape, patch.top, patch.left, *patch.pixels.shape,
             len(its_events), len(its_spelt))
        )  # fmt: skip
    columns = np.array(places, np.int64).reshape(-1, len(_Place._fields)).T
    return pack_lists([*columns, np.concatenate(events), np.concatenate(spelt)])


class _Place(NamedTuple):
    """The first lists of kept regions, which have one number per box; or one box's numbers."""

    x0: Any
    y0: Any
    x1: Any
    y1: Any
    map_height: Any
    map_width: Any
    top: Any
    left: Any
    height: Any
    width: Any
    n_events: Any
    n_spelt: Any


class _Stored:
    """Bytes that are unpacked by and by. A pickle holds only the bytes."""

    def __init__(self, data: bytes, source: str, width: int, height: int, n_boxes: int) -> None:
        self._arguments = data, source, width, height, n_boxes
        self._source, self._size = source, (width, height)
        with self._unpacking():
            self._open(data, n_boxes)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def _open(self, data: bytes, n_boxes: int) -> None:
        raise NotImplementedError

    @contextmanager
    def _unpacking(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, struct.error) as error:
            raise damaged(self._source, f"its regions cannot be unpacked ({error})") from error

    def _check_maps(self, shapes: Array, windows: Array) -> None:
        sides = windows[:, 2:] - windows[:, :2]
        _require((sides > 0) & (windows[:, 2:] <= self._size), "a tile lies outside the image")
        fits = shapes.prod(axis=1) <= MOST_ENLARGED * sides.prod(axis=1, dtype=np.float64)
        _require(fits & shapes.all(axis=1), "a label map does not fit the image")


class _Kept(_Stored):
    def _open(self, data: bytes, n_boxes: int) -> None:
        *columns, self._events, self._spelt = unpack_lists(memoryview(data)[len(KEPT) :])
        _require(len(columns) == len(_Place._fields), "lists are missing")
        self._places = _table(*columns)
        place = _Place(*self._places.T)
        _require(len(place.x0) >= n_boxes, "some boxes have no mask")
        windows = np.array([place.x0, place.y0, place.x1, place.y1]).T
        self._check_maps(np.array([place.map_height, place.map_width]).T, windows)
        _require(
            (place.top + place.height <= place.map_height)
            & (place.left + place.width <= place.map_width),
            "a mask lies outside its map",
        )
        self._event_starts = [0, *place.n_events.cumsum().tolist()]
        self._spelt_starts = [0, *place.n_spelt.cumsum().tolist()]

    def patch(self, i: int) -> Patch:
        place = _Place(*self._places[i].tolist())
        events = self._events[self._event_starts[i] : self._event_starts[i + 1]]
        spelt = self._spelt[self._spelt_starts[i] : self._spelt_starts[i + 1]]
        with self._unpacking():
            pixels, _ = decode_labels(events, spelt, place.height, place.width)
        shape, window = (
            (place.map_height, place.map_width),
            (place.x0, place.y0, place.x1, place.y1),
        )
        return Patch(pixels > 0, place.top, place.left, shape, window)


class _Tile(NamedTuple):
    """The merges of each of its hierarchies, and each of its label maps, coded and as used."""

    merges: dict[int, Array]
    coded: dict[int, tuple[Array, Array]]
    labels: dict[int, Array]


class _Hierarchies(_Stored):
    """Whole hierarchies. An image without tiles counts as one tile."""

    def _open(self, data: bytes, n_boxes: int) -> None:
        self.windows, self._tiles = None, dict[int, _Tile]()
        if data.startswith(TILED):
            index_end = _TILED_HEAD.size + _TILED_HEAD.unpack_from(data)[1]
            index = unpack_lists(data[_TILED_HEAD.size : index_end])
            pixel_hash, shapes, trees, box_trees, box_nodes, corners, lengths = index
            windows = _table(corners).reshape(-1, 4)
            self.windows = windows.astype(np.int32)
            self._data, self._offsets = data, index_end + np.r_[0, _table(lengths).cumsum()]
            whole = None
        else:
            pixel_hash, shapes, trees, lower, higher, box_trees, box_nodes, *coded = unpack_lists(
                data
            )
            windows = np.tile((0, 0, *self._size), (len(shapes) // 2, 1))
            whole = [lower, higher, *coded]
        (self.pixel_hash,) = pixel_hash.tolist()
        self.shapes = _table(shapes).reshape(-1, 2)
        _require(len(windows) == len(self.shapes) > 0, "the tiles do not fit the label maps")
        self._check_maps(self.shapes, windows)
        self._read_trees(trees)
        self._read_nodes(box_trees, box_nodes, n_boxes)
        if whole is None:
            self._starts = _tile_starts(windows)
            self._trees_of = _trees_by_tile(self.segmentations, self._starts)
            _require(len(self._offsets) == len(self._starts), "tiles are missing")
        else:
            self._starts = np.array([0, len(windows)])
            self._trees_of = [np.arange(len(self.segmentations))]
            self._tiles[0] = self._read_tile(0, whole)
        self._tile_of = np.arange(len(self._trees_of)).repeat(np.diff(self._starts)).tolist()

    def _read_trees(self, trees: Array) -> None:
        self.segmentations, self._n_merges, self._flat = _table(trees).reshape(-1, 3).T
        _require(self.segmentations < len(self.shapes), "a hierarchy has no label map")
        self._n_leaves = np.zeros(len(self.shapes), np.int64)
        self._n_leaves[self.segmentations] = self._n_merges + 1
        _require(
            self._n_leaves[self.segmentations] == self._n_merges + 1,
            "the hierarchies of one label map differ in size",
        )

    def _read_nodes(self, box_trees: Array, box_nodes: Array, n_boxes: int) -> None:
        nodes = _table(box_trees[:n_boxes], box_nodes[:n_boxes])
        trees = nodes[:, 0]
        _require(len(nodes) == n_boxes, "some boxes have no region")
        _require(trees < len(self.segmentations), "a box's hierarchy is out of range")
        _require(nodes[:, 1] <= 2 * self._n_merges[trees], "a box's node is out of range")
        self.nodes = nodes.astype(np.int32)

    def _read_tile(self, number: int, lists: list[Array]) -> _Tile:
        lower, higher, *coded = lists
        trees = self._trees_of[number]
        starts = np.r_[0, self._n_merges[trees].cumsum()]
        merges = _table(lower, higher, dtype=np.int32)
        _require(len(merges) == starts[-1] and _are_trees(merges, starts), "a hierarchy is no tree")
        spans = zip(trees.tolist(), starts.tolist(), starts[1:].tolist(), strict=False)
        segmentations = range(self._starts[number], self._starts[number + 1])
        return _Tile(
            merges={tree: merges[first:end] for tree, first, end in spans},
            coded=dict(zip(segmentations, zip(coded[::2], coded[1::2], strict=True), strict=True)),
            labels={},
        )

    def _tile(self, segmentation: int) -> _Tile:
        number = self._tile_of[segmentation]
        if (tile := self._tiles.get(number)) is None:
            with self._unpacking():
                stream = self._data[self._offsets[number] : self._offsets[number + 1]]
                tile = self._read_tile(number, unpack_lists(stream))
            # A new table, so that threads need no lock.
            self._tiles = dict([*list(self._tiles.items())[1 - TILES_HELD :], (number, tile)])
        return tile

    def hierarchy(self, index: int) -> Hierarchy:
        segmentation = int(self.segmentations[index])
        merges = self._tile(segmentation).merges[index]
        return Hierarchy(segmentation, merges, bool(self._flat[index]))

    def labels(self, index: int) -> Array:
        tile = self._tile(index)
        if index not in tile.labels:
            with self._unpacking():
                labels, count = decode_labels(*tile.coded[index], *self.shapes[index].tolist())
                expected = self._n_leaves[index] or count  # no hierarchy may start from this map
                _require(labels[0, 0] == 0 and count == expected, "a label is out of range")
            tile.labels[index] = labels
        return tile.labels[index]


def _require(holds: Any, problem: str) -> None:
    if not (holds.all() if isinstance(holds, np.ndarray) else holds):
        raise ValueError(problem)


def _table(*columns: Array, dtype: type = np.int64) -> Array:
    """Lists of one length side by side. Each number is below 2**31, so no product overflows."""
    for column in columns:
        _require(column.itemsize < 4 or column.max(initial=0) < 2**31, "a number is too large")
    return np.stack(columns, axis=1, dtype=dtype, casting="unsafe")


@kernel
def _are_trees(merges: Array, starts: Array) -> bool:
    """Whether each merge of each hierarchy joins two earlier nodes that have no other parent."""
    for tree in range(len(starts) - 1):
        own = merges[starts[tree] : starts[tree + 1]]
        has_parent = np.zeros(2 * len(own), np.bool_)
        for i in range(len(own)):
            for side in range(2):
                child = np.uint32(own[i, side])
                if child > len(own) + i or has_parent[child]:
                    return False
                has_parent[child] = True
    return True
