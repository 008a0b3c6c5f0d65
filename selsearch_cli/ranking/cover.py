"""Lazy greedy weighted set cover of boxes by boxes, so that every prefix covers much.

The cover is soft: a box covers another by as much as their IoU exceeds a floor, much as average
recall would credit it. The next box is the one that adds most weighted cover, so the first box
of a cluster is its centre, and its near-duplicates wait. Unlike the exact lazy greedy algorithm,
this one accepts a gain within a fifth of the best bound. Gains are summed as integers, so that the
sums vectorise and are the same on every CPU.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import raw
from selsearch_cli.boxes import areas, overlap

_TOTAL_WEIGHT = 1 << 30
_INDEX_BITS = 24


class AreaIndex(NamedTuple):
    """Boxes sorted by area: their `columns`, (4, n) float32, and their original `indices`.

    Only boxes `windows[i, 0]:windows[i, 1]` have an area that allows an IoU with box i above
    `floor`, which is where cover starts.
    """

    columns: Array
    windows: Array
    floor: Any
    indices: Array


def by_weight(weights: Array) -> Array:
    """Indices by falling weight. Keys hold the index, so ties fall alike with any CPU's sort."""
    bits = weights.astype(np.float32).view(np.int32).astype(np.int64)
    return np.sort((-bits << 32) + np.arange(len(weights))) & (1 << 32) - 1


def index_by_area(boxes: Array, floor: float = 0.6) -> AreaIndex:
    indices = np.argsort(areas(boxes), kind="stable")
    in_order = boxes.take(indices, axis=0)
    sizes = areas(in_order)
    windows = np.stack([sizes.searchsorted(sizes * floor), sizes.searchsorted(sizes / floor)], 1)
    columns = np.array(in_order.T, np.float32, order="C")
    return AreaIndex(columns, windows, np.float32(floor), indices)


def greedy_cover(index: AreaIndex, weights: Array, limit: int | None) -> Array:
    """The original indices of the first `limit` boxes. `weights`, (n,), are in original order."""
    scaled = (weights[index.indices] * (_TOTAL_WEIGHT / (weights.sum() or 1))).astype(np.float32)
    order = np.empty(min(limit or len(weights), len(weights)), np.int64)
    _lazy_greedy(index, scaled, _first_gains(index, scaled), order)
    return index.indices[order]


@kernel
def _first_gains(index: AreaIndex, weights: Array) -> Array:
    gains, covered = np.empty(len(weights), np.int64), np.zeros(len(weights), np.float32)
    for i in range(len(weights)):
        gains[i] = _gain(index, i, weights, covered)
    return gains


@kernel
def _lazy_greedy(index: AreaIndex, weights: Array, gains: Array, order: Array) -> None:
    """Gains only fall, so a stale one is an upper bound. Heap keys pack a gain and an index."""
    covered = np.zeros(len(weights), np.float32)
    heap = [-gains[i] << _INDEX_BITS | i for i in range(len(gains))]
    heapq.heapify(heap)
    n_placed = 0
    while n_placed < len(order):
        i = heap[0] & (1 << _INDEX_BITS) - 1
        gain = np.int64(_gain(index, i, weights, covered))
        # Within a fifth of the best bound is good enough, and saves most of the work.
        if gain + (gain >> 2) < -(heap[0] >> _INDEX_BITS):
            heapq.heapreplace(heap, -gain << _INDEX_BITS | i)
            continue
        heapq.heappop(heap)
        order[n_placed] = i
        n_placed += 1
        box, so_far = indexed_box(index, i), raw(covered)
        for j in range(index.windows[i, 0], index.windows[i, 1]):
            so_far[j] = max(so_far[j], _cover(index, box, j))


@step
def _gain(index: AreaIndex, i: int, weights: Array, covered: Array) -> Any:
    box, gain = indexed_box(index, i), np.int32(0)
    for j in range(index.windows[i, 0], index.windows[i, 1]):
        added = max(_cover(index, box, j) - raw(covered)[j], np.float32(0))
        gain = np.int32(gain + np.int32(added * raw(weights)[j]))
    return gain


@step
def _cover(index: AreaIndex, box: Any, j: int) -> Any:
    return overlap(box, indexed_box(index, j)) - index.floor


@step
def indexed_box(index: AreaIndex, i: int) -> Any:
    sides, n = raw(index.columns), index.columns.shape[1]
    return sides[i], sides[n + i], sides[2 * n + i], sides[3 * n + i]
