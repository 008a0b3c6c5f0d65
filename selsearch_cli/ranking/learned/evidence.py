"""Maps of an image that tell objects from their surroundings, for the learned order."""

import math
from itertools import groupby
from typing import Any

import cv2
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli.search.forest import Forest
from selsearch_cli.search.pyramid import ImagePyramid
from selsearch_cli.search.scaling import scaled_size

_N_PIXEL_MAPS, _N_HIERARCHY_MAPS = 8, 4
N_MAPS = _N_PIXEL_MAPS + _N_HIERARCHY_MAPS
_MAP_PIXELS = 40_000
_TILE_SCALE = 0.7  # A tile's objects are small, however large the tile is.
_MOST_SEGMENTATIONS = 12
_TREES_PER_SEGMENTATION = 3
_LONGEST_CLIMB = 500  # only the trees of huge images are deeper


def evidence_maps(forest: Forest) -> Array:
    """(h, w, N_MAPS) uint8: Lab, four gradients, rarity, and the four maps of `_hierarchy_maps`."""
    height, width = forest.rgb.shape[:2]
    scale = _TILE_SCALE if forest.is_tile else min(math.sqrt(_MAP_PIXELS / (width * height)), 1)
    size = scaled_size(width, height, scale)
    lab = cv2.cvtColor(ImagePyramid(forest.rgb).resized(size), cv2.COLOR_RGB2Lab)
    maps = np.empty((*lab.shape[:2], N_MAPS), np.uint8)
    _pixel_maps(lab, np.zeros((2, 8 * 32 * 32), np.float32), maps)
    maps[..., _N_PIXEL_MAPS:] = _hierarchy_maps(forest, size)
    return maps


def _hierarchy_maps(forest: Forest, size: tuple[int, int]) -> Array:
    """(h, w, 4) means over hierarchies: vertical and horizontal boundaries, depth and grain.

    As in an ultrametric contour map, a boundary is as strong as the regions that merge across it
    are large. A pixel's depth is the size of its largest region that does not touch the image's
    border, and its grain is the size of its starting region.
    """
    by_segmentation = groupby(forest.trees, lambda tree: tree.hierarchy.segmentation)
    segmentations = [(forest.labels[index], list(trees)) for index, trees in by_segmentation]
    used = segmentations[:: math.ceil(len(segmentations) / _MOST_SEGMENTATIONS)]
    total: Array = np.zeros((size[1], size[0], _N_HIERARCHY_MAPS), np.uint16)
    for labels, trees in used:
        trees = trees[:: math.ceil(len(trees) / _TREES_PER_SEGMENTATION)]
        columns = zip(*((tree.parents, tree.shares, tree.boxes) for tree in trees), strict=True)
        parents, shares, boxes = map(np.array, columns)
        painted = np.empty((*labels.shape, _N_HIERARCHY_MAPS), np.uint8)
        _paint(labels, parents, np.sqrt(shares), boxes, *forest.size, painted)
        total += cv2.resize(painted, size, interpolation=cv2.INTER_LINEAR_EXACT)
    return total // len(used)


@kernel
def _paint(
    labels: Array, parents: Array, extents: Array, boxes: Array,
    full_width: int, full_height: int, painted: Array,
) -> None:  # fmt: skip
    """`parents`, `extents` (the root of a node's share) and `boxes` are by tree and node."""
    (n_trees, n_nodes), (height, width) = parents.shape, labels.shape
    n_leaves = (n_nodes + 1) // 2
    depths, grains = np.zeros(n_leaves, np.float32), np.empty(n_leaves, np.uint8)
    reach = np.empty(n_nodes, np.float32)
    for tree in range(n_trees):
        for node in range(n_nodes - 1, -1, -1):  # the root first; it is never inside
            above, box = reach[parents[tree, node]], offset(raw(boxes), 4 * (tree * n_nodes + node))
            inside = (box[0] > 0) & (box[1] > 0) & (box[2] < full_width) & (box[3] < full_height)
            reach[node] = (extents[tree, node] if above < 0 else above) if inside else -1
        for leaf in range(n_leaves):
            depths[leaf] += min(max(reach[leaf], 0) * 2, 1) * 255 / n_trees
    for leaf in range(n_leaves):
        grains[leaf] = min(extents[0, leaf] * 600, 255)

    # Most pixels of a boundary find their pair in this small table of the pairs met last.
    pairs, strengths = np.full(1024, -1, np.int64), np.zeros(1024, np.uint8)
    for y in range(height):
        row, below = raw(labels[y]), raw(labels[min(y + 1, height - 1)])
        for x in range(width):
            label, pixel = np.int64(row[x]), offset(raw(painted), 4 * (y * width + x))
            for axis in range(2):
                other = np.int64(below[x] if axis else row[min(x + 1, width - 1)])
                low, high = min(label, other), max(label, other)
                slot = (low * 37 + high) & 1023
                if raw(pairs)[slot] != low << 32 | high:
                    raw(pairs)[slot] = low << 32 | high
                    raw(strengths)[slot] = _strength(low, high, parents, extents)
                pixel[axis] = raw(strengths)[slot]
            pixel[2], pixel[3] = raw(depths)[label], raw(grains)[label]
    # A boundary is painted on one side only, and a centred map is needed.
    for y in range(height - 1, -1, -1):
        for x in range(width - 1, -1, -1):
            pixel = offset(raw(painted), 4 * (y * width + x))
            pixel[0] = max(pixel[0], pixel[-4 * (x > 0)])
            pixel[1] = max(pixel[1], pixel[1 - 4 * width * (y > 0)])


@step
def _strength(first: Any, second: Any, parents: Array, extents: Array) -> int:
    """The mean extent of the smaller child of two leaves' lowest common ancestor."""
    total: Any = np.float32(0)
    for tree in range(len(parents) * (first != second)):
        a, b, parent = first, second, offset(raw(parents), tree * parents.shape[1])
        for _ in range(_LONGEST_CLIMB):
            if parent[a] == parent[b]:
                break
            a, b = (parent[a], b) if parent[a] < parent[b] else (a, parent[b])
        total += min(extents[tree, a], extents[tree, b])
    return int(min(total * 500 / len(parents), 255))


@kernel
def _pixel_maps(lab: Array, counts: Array, maps: Array) -> None:
    height, width = lab.shape[:2]
    roots = np.empty(1024, np.uint8)  # weak gradients matter as much as strong ones
    for i in range(len(roots)):
        roots[i] = min(np.sqrt(i) * 20, 255)
    for y in range(height):
        above, level, below = raw(lab[max(y - 1, 0)]), raw(lab[y]), raw(lab[min(y + 1, height - 1)])
        near_top = min(y, height - 1 - y) * 10 < height
        for x in range(width):
            left, centre, right = 3 * max(x - 1, 0), 3 * x, 3 * min(x + 1, width - 1)
            pixel = offset(raw(maps), N_MAPS * (y * width + x))
            pixel[0], pixel[1], pixel[2] = level[centre], level[centre + 1], level[centre + 2]
            pixel[3] = raw(roots)[_distance(level, left, level, right)]
            pixel[4] = raw(roots)[_distance(above, centre, below, centre)]
            pixel[5] = raw(roots)[_distance(above, left, below, right)]
            pixel[6] = raw(roots)[_distance(above, right, below, left)]
            in_frame = near_top | (min(x, width - 1 - x) * 10 < width)
            raw(counts[int(in_frame)])[_colour_cell(pixel)] += 1
    # Rarity: how much of a pixel's colour lies away from the image's border.
    for cell in range(counts.shape[1]):
        counts[0, cell] = 255 * counts[0, cell] / (counts[0, cell] + 2 * counts[1, cell] + 1)
    for i in range(height * width):
        pixel = offset(raw(maps), N_MAPS * i)
        pixel[7] = raw(counts)[_colour_cell(pixel)]


@step
def _distance(row: Array, x: int, other_row: Array, other_x: int) -> int:
    total: Any = 0
    for channel in range(3):
        total += abs(np.int64(row[x + channel]) - np.int64(other_row[other_x + channel]))
    return total


@step
def _colour_cell(lab: Array) -> Any:
    return np.int64(lab[0] >> 5 << 10 | lab[1] >> 3 << 5 | lab[2] >> 3)
