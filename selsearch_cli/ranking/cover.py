"""Ordering boxes so that every prefix covers as much as it can.

Each box is also a guess at where an object is, with a weight. A box covers a guess by as much
as their overlap exceeds a floor, much as average recall would credit it. The next box is the
one that adds most weighted cover. So the first box of a cluster is its centre, and its
near-copies wait. Sums are whole numbers, so they vectorise and are the same on every CPU.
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


class Guesses(NamedTuple):
    """Boxes in rising order of area: `columns` (4, n) float32, and their indices as given.

    Only guesses `windows[i, 0]:windows[i, 1]` have an area that lets box i overlap them by more
    than `floor`, the overlap at which cover starts.
    """

    columns: Array
    windows: Array
    floor: Any
    indices: Array


def by_area(boxes: Array, floor: float = 0.6) -> Guesses:
    indices = np.argsort(areas(boxes), kind="stable")
    in_order = boxes.take(indices, axis=0)
    sizes = areas(in_order)
    windows = np.stack([sizes.searchsorted(sizes * floor), sizes.searchsorted(sizes / floor)], 1)
    return Guesses(np.array(in_order.T, np.float32, order="C"), windows, np.float32(floor), indices)


def covering_order(guesses: Guesses, weights: Array, limit: int | None) -> Array:
    """The indices of the first `limit` boxes."""
    scaled = (weights[guesses.indices] * (_TOTAL_WEIGHT / (weights.sum() or 1))).astype(np.float32)
    order = np.empty(min(limit or len(weights), len(weights)), np.int64)
    _greedy(guesses, scaled, _first_gains(guesses, scaled), order)
    return guesses.indices[order]


@kernel
def _first_gains(guesses: Guesses, weights: Array) -> Array:
    gains, covered = np.empty(len(weights), np.int64), np.zeros(len(weights), np.float32)
    for i in range(len(weights)):
        gains[i] = _gain(guesses, i, weights, covered)
    return gains


@kernel
def _greedy(guesses: Guesses, weights: Array, gains: Array, order: Array) -> None:
    """A gain can only fall, so an old one is a bound, and few need working out again."""
    covered = np.zeros(len(weights), np.float32)
    waiting = [-gains[i] << _INDEX_BITS | i for i in range(len(gains))]
    heapq.heapify(waiting)
    n_placed = 0
    while n_placed < len(order):
        i = waiting[0] & (1 << _INDEX_BITS) - 1
        gain = np.int64(_gain(guesses, i, weights, covered))
        # Within a fifth of the best bound is good enough, and saves most of the work.
        if gain + (gain >> 2) < -(waiting[0] >> _INDEX_BITS):
            heapq.heapreplace(waiting, -gain << _INDEX_BITS | i)
            continue
        heapq.heappop(waiting)
        order[n_placed] = i
        n_placed += 1
        box, so_far = box_of_guess(guesses, i), raw(covered)
        for j in range(guesses.windows[i, 0], guesses.windows[i, 1]):
            so_far[j] = max(so_far[j], _cover(guesses, box, j))


@step
def _gain(guesses: Guesses, i: int, weights: Array, covered: Array) -> Any:
    box, gain = box_of_guess(guesses, i), np.int32(0)
    for j in range(guesses.windows[i, 0], guesses.windows[i, 1]):
        added = max(_cover(guesses, box, j) - raw(covered)[j], np.float32(0))
        gain = np.int32(gain + np.int32(added * raw(weights)[j]))
    return gain


@step
def _cover(guesses: Guesses, box: Any, j: int) -> Any:
    return overlap(box, box_of_guess(guesses, j)) - guesses.floor


@step
def box_of_guess(guesses: Guesses, i: int) -> Any:
    sides, n = raw(guesses.columns), guesses.columns.shape[1]
    return sides[i], sides[n + i], sides[2 * n + i], sides[3 * n + i]
