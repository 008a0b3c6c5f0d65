"""What the learned order knows of a box. A change here needs a new model format."""

from typing import Any

import cv2
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli.boxes import areas, overlap
from selsearch_cli.ranking.candidates import Pool
from selsearch_cli.ranking.consensus import Votes
from selsearch_cli.ranking.cover import Guesses, box_of_guess, by_area
from selsearch_cli.ranking.learned.evidence import N_MAPS, evidence_maps
from selsearch_cli.ranking.learned.network import ACTIVATION_STEPS
from selsearch_cli.search.forest import Forest

# Zones are rectangles in units of the box: strips along each side, then a 3 × 3 grid inside.
_STRIPS = [(-0.3, -0.12), (-0.12, -0.035), (-0.035, 0.035), (0.035, 0.12), (0.12, 0.3)]
_ACROSS = _STRIPS + [(1 - far, 1 - near) for near, far in _STRIPS]
_THIRDS = [(i / 3, (i + 1) / 3) for i in range(3)]
_ZONES = np.array(
    [(near, 0, far, 1) for near, far in _ACROSS]
    + [(0, near, 1, far) for near, far in _ACROSS]
    + [(left, top, right, bottom) for top, bottom in _THIRDS for left, right in _THIRDS],
    np.float32,
)
_N_NUMBERS = 44
CROWDING = 33  # the feature that is the logarithm of how many boxes are near
N_FEATURES = _N_NUMBERS + len(_ZONES) * N_MAPS


def box_features(forest: Forest, pool: Pool, votes: Votes, chosen: Array) -> Array:
    """(len(chosen), N_FEATURES) int8 for some boxes of a pool; they are each other's context.

    The constants in this file only bring each number into the range of an int8, ±4.
    """
    boxes = pool.boxes.take(chosen, axis=0)
    weights = votes.weights[chosen] / votes.weights[chosen].sum()
    numbers = np.vstack(
        [
            _geometry(boxes, forest.size),
            _lineage(forest, pool, votes.nodes[chosen], boxes),
            _agreement(boxes, weights),
            np.log(np.bincount(pool.box_of)[chosen]),
            np.log(weights) / 3 + 3,
        ],
        dtype=np.float32,
    )
    features = np.empty((len(boxes), N_FEATURES), np.int8)
    features[:, :_N_NUMBERS] = np.rint(numbers * ACTIVATION_STEPS).clip(-127, 127).T
    maps = evidence_maps(forest)
    to_map = np.divide(maps.shape[1::-1], forest.size, dtype=np.float32)
    _zone_means(cv2.integral(maps), boxes.astype(np.float32) * np.tile(to_map, 2), _ZONES, features)
    return features


def offsets(boxes: Array, others: Array) -> Array:
    """(n, 4): how far each side of `others` lies from that of `boxes`, in widths and heights."""
    return (others - boxes) / np.tile(boxes[:, 2:] - boxes[:, :2], 2)


def _geometry(boxes: Array, size: tuple[int, int]) -> Array:
    """(15, n)"""
    x0, y0, x1, y1 = corners = (boxes / (size * 2)).T.astype(np.float32)
    wide, high = np.log(x1 - x0), np.log(y1 - y0)
    of_image = np.full_like(x0, np.log(size[0] / size[1]))
    aspect = wide - high + of_image
    on_border = [x0 == 0, y0 == 0, x1 == 1, y1 == 1]
    off_centre = [abs(x0 + x1 - 1) * 2, abs(y0 + y1 - 1) * 2]
    shape = [wide, high, aspect, abs(aspect)]
    return np.vstack([corners * 4 - 2, *shape, *on_border, *off_centre, of_image])


def _lineage(forest: Forest, pool: Pool, nodes: Array, boxes: Array) -> Array:
    """(15, n): each box's strongest node, its parent and its larger child."""
    trees = forest.trees
    all_boxes, shares, parents = (np.concatenate([tree[i] for tree in trees]) for i in (1, 2, 3))
    n_leaves = np.array([tree.hierarchy.n_leaves for tree in trees])
    merges = np.concatenate([*(tree.hierarchy.merges for tree in trees), [(0, 0)]])
    row, (tree, node) = pool.rows[nodes], pool.nodes[nodes].T
    first_row, is_leaf = row - node, node < n_leaves[tree]
    merge = np.where(
        is_leaf, -1, (np.cumsum(n_leaves - 1) - n_leaves + 1)[tree] + node - n_leaves[tree]
    )
    a, b = merges[merge].T + first_row
    child = np.where(is_leaf, row, np.where(shares[a] > shares[b], a, b))
    parent = parents[row] + first_row
    box_shares = areas(boxes) / np.prod(forest.size)
    relatives = [offsets(boxes, all_boxes[rows]).T for rows in (parent, child)]
    return np.vstack(
        [
            *(np.sqrt(abs(sides)) * 3 for sides in relatives),
            shares[row] / box_shares * 4 - 2,
            shares[row] / shares[parent] * 4 - 2,
            shares[child] / shares[row] * 4 - 2,
            np.log(pool.positions[nodes]) - 3,
            np.log(2 * n_leaves[tree] - 1 - parents[row]) - 3,
            np.log(n_leaves[tree]) - 5,
            is_leaf,
        ]
    )


def _agreement(boxes: Array, weights: Array) -> Array:
    """(12, n): how much the boxes nearby support each box, and where they would move its sides."""
    guesses = by_area(boxes)
    in_order = np.empty((12, len(boxes)), np.int32)
    _sum_neighbours(guesses, (weights[guesses.indices] * (1 << 28)).astype(np.float32), in_order)
    sums = np.empty(in_order.shape, np.float32)
    sums[:, guesses.indices] = in_order
    support, shifts = sums[:4] + 1, sums[4:] / (sums[0] + 1)
    return np.vstack(
        [
            np.log(support[0]) / 2 - 6,
            np.log(support[1:3] / support[0]) + 2,
            np.log(support[3]) - 9,
            shifts * 25,
        ]
    )


@kernel
def _sum_neighbours(guesses: Guesses, weights: Array, sums: Array) -> None:
    zero = np.float32(0)
    for i in range(len(weights)):
        box = box_of_guess(guesses, i)
        per_width, per_height = np.float32(1) / (box[2] - box[0]), np.float32(1) / (box[3] - box[1])
        near = nearer = nearest = count = np.int32(0)
        left = top = right = bottom = (np.int32(0), np.int32(0))
        for j in range(guesses.windows[i, 0], guesses.windows[i, 1]):
            other, weight = box_of_guess(guesses, j), raw(weights)[j]
            cover = max(overlap(box, other) - guesses.floor, zero)
            near = _add(near, cover * weight)
            nearer = _add(nearer, max(cover - np.float32(0.15), zero) * weight)
            nearest = _add(nearest, max(cover - np.float32(0.28), zero) * weight)
            count = _add(count, cover * np.float32(1000))
            left = _add_shift(left, (other[0] - box[0]) * (cover * weight * per_width))
            top = _add_shift(top, (other[1] - box[1]) * (cover * weight * per_height))
            right = _add_shift(right, (other[2] - box[2]) * (cover * weight * per_width))
            bottom = _add_shift(bottom, (other[3] - box[3]) * (cover * weight * per_height))
        for row, value in enumerate((near, nearer, nearest, count, *left, *top, *right, *bottom)):
            sums[row, i] = value


@step
def _add(total: Any, value: Any) -> Any:
    return np.int32(total + np.int32(value))


@step
def _add_shift(totals: Any, shift: Any) -> Any:
    return _add(totals[0], shift), _add(totals[1], abs(shift))


@kernel
def _zone_means(integral: Array, boxes: Array, zones: Array, features: Array) -> None:
    """Each map's mean in each zone, less 128; a zone outside the image gives -128."""
    height, width, sums = integral.shape[0] - 1, integral.shape[1] - 1, raw(integral)
    for i in range(len(boxes)):
        x, y = boxes[i, 0], boxes[i, 1]
        wide, high = boxes[i, 2] - x, boxes[i, 3] - y
        for zone in range(len(zones)):
            x0, x1 = _span(x + zones[zone, 0] * wide, x + zones[zone, 2] * wide, width)
            y0, y1 = _span(y + zones[zone, 1] * high, y + zones[zone, 3] * high, height)
            per_pixel = np.float32(1) / np.float32(max((x1 - x0) * (y1 - y0), 1))
            upper, lower = y0 * (width + 1), y1 * (width + 1)
            a, b = offset(sums, (upper + x0) * N_MAPS), offset(sums, (upper + x1) * N_MAPS)
            c, d = offset(sums, (lower + x0) * N_MAPS), offset(sums, (lower + x1) * N_MAPS)
            result = offset(raw(features), i * N_FEATURES + _N_NUMBERS + zone * N_MAPS)
            for m in range(N_MAPS):
                total = np.float32(np.int32(d[m] - c[m] - b[m] + a[m]))
                result[m] = np.int32(total * per_pixel) - 128


@step
def _span(near: Any, far: Any, length: int) -> tuple[int, int]:
    """Whole pixels, at least one unless they lie outside the map."""
    first, end = int(near + np.float32(4096.5)) - 4096, int(far + np.float32(4096.5)) - 4096
    if first == end:
        first = int((near + far) / np.float32(2) + np.float32(4096)) - 4096
        end = first + 1
    return min(max(first, 0), length), min(max(end, 0), length)
