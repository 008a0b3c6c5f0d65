"""Overlaps of object masks with every region, by summing pixel counts up the merge trees."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli.annotations.base import Masks
from selsearch_cli.errors import SelsearchError
from selsearch_cli.search.regions import Hierarchy, Regions, full_edges, working_index

# The rows of a table of sums, which has a column for each starting region. The objects come last.
_AREA, _KEY, _VOID, _OBJECTS = range(4)


class ObjectMasks(NamedTuple):
    """The masks of an image's objects `indices`, of `areas` pixels, as runs along rows.

    A row of `runs` is y, first x, end x, and the row of the sums that the run adds to.
    """

    indices: Array
    areas: Array
    runs: Array


class RegionOverlaps(NamedTuple):
    """`overlaps` is (objects, nodes) IoU; the nodes of hierarchy i begin at `starts[i]`.

    Regions of the same pixels have the same one of `keys`, (nodes,) int64.
    """

    overlaps: Array
    keys: Array
    starts: Array
    hierarchies: Sequence[Hierarchy]

    def proposed(self, chosen: Iterable[int]) -> Array:
        """The nodes that the `chosen` hierarchies propose."""
        return np.concatenate(
            [self.starts[i] + self.hierarchies[i].proposed_nodes() for i in chosen]
        )


def object_masks(masks: Masks, counted: Array) -> ObjectMasks:
    """The masks of the (n,) bool `counted` objects that have one. Void lies in no object."""
    runs = [_runs(np.zeros((0, 0), bool) if masks.void is None else masks.void, _VOID)]
    indices: list[int] = []
    for index, mask in enumerate(masks.objects):
        if counted[index] and mask is not None:
            runs.append(_runs(mask, _OBJECTS + len(indices)))
            indices.append(index)
    areas = np.array([(one[:, 2] - one[:, 1]).sum() for one in runs[1:]], np.float64)
    return ObjectMasks(np.array(indices, int), areas, np.concatenate(runs))


def region_overlaps(
    regions: Regions, masks: ObjectMasks, width: int, height: int
) -> RegionOverlaps:
    """The overlap of each object with each region, in full-size pixels that are not void."""
    if (masks.runs[:, [0, 2]] > (height - 1, width)).any():
        raise SelsearchError(f"A mask is larger than its {width}×{height} image.")
    hierarchies = regions.hierarchies
    n_leaves = {tree.segmentation: tree.n_leaves for tree in hierarchies}
    leaves = {}
    for index, count in n_leaves.items():
        labels = regions.labels[index]
        down, across = (height, labels.shape[0]), (width, labels.shape[1])
        y_at, x_at, x_edges = working_index(*down), working_index(*across), full_edges(*across)
        leaves[index] = np.zeros((_OBJECTS + len(masks.indices), count), np.int64)
        _measure_leaves(labels, full_edges(*down), x_edges, leaves[index])
        _count_runs(labels, y_at, x_at, x_edges, masks.runs, leaves[index])
    starts = np.cumsum([0, *(2 * tree.n_leaves - 1 for tree in hierarchies)])
    overlaps, keys = np.empty((len(masks.indices), starts[-1])), np.empty(starts[-1], np.int64)
    for tree, start in zip(hierarchies, starts.tolist(), strict=False):
        _score_tree(leaves[tree.segmentation], tree.merges, masks.areas, start, overlaps, keys)
    return RegionOverlaps(overlaps, keys, starts, hierarchies)


def count_distinct(keys: Array) -> int:
    return int(np.count_nonzero(np.diff(np.sort(keys)))) + bool(len(keys))


def _runs(mask: Array, row: int) -> Array:
    used = np.flatnonzero(mask.any(axis=0))  # most objects are narrow
    left, right = (used[0], used[-1] + 1) if len(used) else (0, 0)
    padded = np.zeros((len(mask), right - left + 2), bool)
    padded[:, 1:-1] = mask[:, left:right]
    y, x = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), right - left + 1)
    return np.column_stack([y[::2], left + x[::2], left + x[1::2], np.full(len(y) // 2, row)])


@kernel
def _measure_leaves(labels: Array, y_edges: Array, x_edges: Array, sums: Array) -> None:
    """Add each leaf's area, and a key: the sum of a random number for each of its pixels."""
    height, width = labels.shape
    for y in range(height):
        start, before = 0, _scramble(y * width)
        for x in range(1, width + 1):
            if x == width or labels[y, x] != labels[y, start]:
                # A pixel's number is the step to the next scrambled index, so a run needs two.
                after, leaf = _scramble(y * width + x), labels[y, start]
                sums[_AREA, leaf] += (y_edges[y + 1] - y_edges[y]) * (x_edges[x] - x_edges[start])
                sums[_KEY, leaf] += after - before
                start, before = x, after


@step
def _scramble(index: int) -> int:
    mixed = index * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D


@kernel
def _count_runs(
    labels: Array, y_at: Array, x_at: Array, x_edges: Array, runs: Array, sums: Array
) -> None:
    """Add the full-size pixels that each run has in each leaf, a working pixel at a time."""
    for i in range(len(runs)):
        line, counts = labels[y_at[runs[i, 0]]], sums[runs[i, 3]]
        start, end = runs[i, 1], runs[i, 2]
        last = x_at[end - 1]
        for x in range(x_at[start], last):
            if line[x] != line[x + 1]:
                counts[line[x]] += x_edges[x + 1] - start
                start = x_edges[x + 1]
        counts[line[last]] += end - start


@kernel
def _score_tree(
    leaves: Array, merges: Array, areas: Array, start: int, overlaps: Array, keys: Array
) -> None:
    """Fill in a tree's part, from `start`, of `overlaps` and `keys`."""
    n_nodes = 2 * len(merges) + 1
    visible, shared = np.empty(n_nodes, np.int64), np.empty(n_nodes, np.int64)
    _sum_up(leaves[_KEY], merges, keys[start:])
    _sum_up(leaves[_AREA], merges, visible)
    _sum_up(leaves[_VOID], merges, shared)
    for node in range(n_nodes):
        visible[node] -= shared[node]
    for i in range(len(areas)):
        _sum_up(leaves[_OBJECTS + i], merges, shared)
        row, area = overlaps[i, start:], areas[i]
        for node in range(n_nodes):
            row[node] = shared[node] / max(visible[node] + area - shared[node], 1)


@step
def _sum_up(of_leaves: Array, merges: Array, sums: Array) -> None:
    for leaf in range(len(of_leaves)):
        sums[leaf] = of_leaves[leaf]
    for i in range(len(merges)):
        sums[len(of_leaves) + i] = sums[np.uint32(merges[i, 0])] + sums[np.uint32(merges[i, 1])]
