"""What the learned order knows of a box. A change here needs a new model format."""

from typing import Any

import cv2
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli.boxes import areas
from selsearch_cli.ranking.candidates import Candidates
from selsearch_cli.ranking.cover import BLOCK, BoxIndex, index_boxes, indexed_box, iou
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
_TILE_FRAME = 192  # searched pixels
N_SCALARS = 44
_N_NEIGHBOUR_SUMS = 12
N_FEATURES = N_SCALARS + len(_ZONES) * N_MAPS


def box_features(
    forest: Forest, candidates: Candidates, votes: Array, strongest: Array, chosen: Array
) -> tuple[Array, Array, Array]:
    """The (n, N_FEATURES) int8 features of n chosen candidates, which are each other's context;
    the one of them, (n,), that is the logarithm of how many neighbours a box has; and the maps.

    `votes` and `strongest` are those of `position_votes`, or their like for a tile.
    The constants in this file only bring each number into the range of an int8, ±4.
    """
    boxes = candidates.boxes.take(chosen, axis=0)
    weights = votes[chosen] / votes[chosen].sum()
    support, log_neighbours, shifts = _agreement(boxes, weights)
    scalars = np.vstack(
        [
            _geometry(*_framed(boxes, forest)),
            _lineage(forest, candidates, strongest[chosen], boxes),
            *(support, log_neighbours, shifts),
            np.log(np.bincount(candidates.box_of)[chosen]),
            np.log(weights) / 3 + 3,
        ],
        dtype=np.float32,
    )
    maps = evidence_maps(forest)
    features = with_zones(_quantised(scalars).T, boxes, cv2.integral(maps), forest.size)
    return features, _quantised(log_neighbours) / ACTIVATION_STEPS, maps


def with_zones(scalars: Array, boxes: Array, integral: Array, size: Any) -> Array:
    """(n, N_FEATURES): the (n, N_SCALARS) given, then those from the maps' integral image."""
    features = np.empty((len(boxes), N_FEATURES), np.int8)
    features[:, :N_SCALARS] = scalars
    to_map = np.divide(np.subtract(integral.shape[1::-1], 1), size, dtype=np.float32)
    _zone_means(integral, boxes.astype(np.float32) * np.tile(to_map, 2), _ZONES, features)
    return features


def offsets(boxes: Array, others: Array) -> Array:
    """(n, 4): how far each side of `others` lies from that of `boxes`, in widths and heights."""
    x0, y0, x1, y1 = boxes.T  # NumPy is far quicker along columns than along rows of four.
    return ((others - boxes).T / np.array([x1 - x0, y1 - y0] * 2)).T


def _quantised(values: Array) -> Array:
    return np.rint(values * ACTIVATION_STEPS).clip(-127, 127).astype(np.int8)


def _framed(boxes: Array, forest: Forest) -> tuple[Array, tuple[int, int]]:
    """Boxes and their image's size. In a tile, each is put in the middle of a frame of its own."""
    if not forest.is_tile:
        return boxes, forest.size
    side = round(_TILE_FRAME * max(forest.size) / max(forest.rgb.shape[:2]))
    extents = boxes[:, 2:] - boxes[:, :2]
    return np.hstack([side - extents, side + extents]) / 2, (side, side)


def _geometry(boxes: Array, size: tuple[int, int]) -> Array:
    """A row per feature of the boxes' place and shape in the image."""
    x0, y0, x1, y1 = corners = (boxes / (size * 2)).T.astype(np.float32)
    wide, high = np.log(x1 - x0), np.log(y1 - y0)
    of_image = np.full_like(x0, np.log(size[0] / size[1]))
    aspect = wide - high + of_image
    on_border = [x0 == 0, y0 == 0, x1 == 1, y1 == 1]
    off_centre = [abs(x0 + x1 - 1) * 2, abs(y0 + y1 - 1) * 2]
    shape = [wide, high, aspect, abs(aspect)]
    return np.vstack([corners * 4 - 2, *shape, *on_border, *off_centre, of_image])


def _lineage(forest: Forest, candidates: Candidates, nodes: Array, boxes: Array) -> Array:
    """A row per feature of each box's strongest node, its parent and its larger child."""
    trees = forest.trees
    columns = zip(*((tree.boxes, tree.shares, tree.parents) for tree in trees), strict=True)
    all_boxes, shares, parents = map(np.concatenate, columns)
    n_leaves = np.array([tree.hierarchy.n_leaves for tree in trees])
    merges = np.concatenate([*(tree.hierarchy.merges for tree in trees), [(0, 0)]])
    row, (tree, node) = candidates.rows[nodes], candidates.nodes.take(nodes, axis=0).T
    first_row, is_leaf = row - node, node < n_leaves[tree]
    merge = np.where(
        is_leaf, -1, (np.cumsum(n_leaves - 1) - n_leaves + 1)[tree] + node - n_leaves[tree]
    )
    a, b = merges.take(merge, axis=0).T + first_row
    child = np.where(is_leaf, row, np.where(shares[a] > shares[b], a, b))
    parent = parents[row] + first_row
    box_shares = areas(boxes) / np.prod(forest.size)
    relatives = [offsets(boxes, all_boxes.take(rows, axis=0)).T for rows in (parent, child)]
    return np.vstack(
        [
            *(np.sqrt(abs(sides)) * 3 for sides in relatives),
            shares[row] / box_shares * 4 - 2,
            shares[row] / shares[parent] * 4 - 2,
            shares[child] / shares[row] * 4 - 2,
            np.log(candidates.positions[nodes]) - 3,
            np.log(2 * n_leaves[tree] - 1 - parents[row]) - 3,
            np.log(n_leaves[tree]) - 5,
            is_leaf,
        ]
    )


def _agreement(boxes: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Rows of features from box voting: the weight of each box's neighbours at three IoU floors,
    their number, and the mean and mean absolute offset of each of their sides.
    """
    index = index_boxes(boxes, 0.6)
    in_order = np.empty((_N_NEIGHBOUR_SUMS, len(boxes)), np.int32)
    _sum_neighbours(index, index.arranged(weights * (1 << 28)), in_order)
    sums = np.empty(in_order.shape, np.float32)
    sums[:, index.indices] = in_order
    near, nearer, nearest, count = sums[:4] + 1
    support = np.array([np.log(near) / 2 - 6, *(np.log([nearer, nearest] / near) + 2)])
    return support, np.log(count) - 9, sums[4:] / near * 25


@kernel
def _sum_neighbours(index: BoxIndex, weights: Array, sums: Array) -> None:
    zero, n_boxes = np.float32(0), len(index.indices)
    for i in range(n_boxes):
        box = indexed_box(index.columns, i)
        per_width, per_height = np.float32(1) / (box[2] - box[0]), np.float32(1) / (box[3] - box[1])
        near = nearer = nearest = count = np.int32(0)
        left = top = right = bottom = (np.int32(0), np.int32(0))
        for block in index.blocks[index.starts[i] : index.starts[i + 1]]:
            for j in range(block * BLOCK, min((block + 1) * BLOCK, n_boxes)):
                other, weight = indexed_box(index.columns, j), raw(weights)[j]
                cover = max(iou(box, other) - index.floor, zero)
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
            result = offset(raw(features), i * N_FEATURES + N_SCALARS + zone * N_MAPS)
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
