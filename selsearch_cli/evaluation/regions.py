"""Overlaps of object masks with every region, by summing pixel counts up the merge trees."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli.arrays import Array
from selsearch_cli.datasets.annotations import Masks
from selsearch_cli.errors import SelsearchError
from selsearch_cli.jit import kernel, step
from selsearch_cli.search.regions import Hierarchy, Regions, full_edges, working_index

# The columns of a table of sums, which has a row for each node. The objects come last.
_AREA, _KEY, _VOID, _OBJECTS = range(4)


class ObjectMasks(NamedTuple):
    """The masks of an image's objects `indices`, of `areas` pixels, as runs along rows.

    A row of `runs` is y, first x, end x, and the column of the sums that the run adds to.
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
    n_leaves = {tree.segmentation: tree.n_leaves for tree in regions.hierarchies}
    leaves = {}
    for index, count in n_leaves.items():
        labels = regions.labels[index]
        down, across = (height, labels.shape[0]), (width, labels.shape[1])
        leaves[index] = np.zeros((count, _OBJECTS + len(masks.indices)), np.int64)
        _measure_leaves(labels, full_edges(*down), full_edges(*across), leaves[index])
        _count_runs(labels, working_index(*down), working_index(*across), masks.runs, leaves[index])
    trees = [_sum_up_tree(leaves[tree.segmentation], tree.merges) for tree in regions.hierarchies]
    sums = np.concatenate(trees).T
    shared = np.ascontiguousarray(sums[_OBJECTS:])
    union = sums[_AREA] - sums[_VOID] + masks.areas[:, None] - shared
    starts = np.cumsum([0, *map(len, trees)])
    return RegionOverlaps(shared / np.maximum(union, 1), sums[_KEY], starts, regions.hierarchies)


def count_distinct(keys: Array) -> int:
    return int(np.count_nonzero(np.diff(np.sort(keys)))) + bool(len(keys))


def _runs(mask: Array, column: int) -> Array:
    used = np.flatnonzero(mask.any(axis=0))  # most objects are narrow
    left, right = (used[0], used[-1] + 1) if len(used) else (0, 0)
    padded = np.zeros((len(mask), right - left + 2), bool)
    padded[:, 1:-1] = mask[:, left:right]
    y, x = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), right - left + 1)
    return np.column_stack([y[::2], left + x[::2], left + x[1::2], np.full(len(y) // 2, column)])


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
                sums[leaf, _AREA] += (y_edges[y + 1] - y_edges[y]) * (x_edges[x] - x_edges[start])
                sums[leaf, _KEY] += after - before
                start, before = x, after


@step
def _scramble(index: int) -> int:
    mixed = index * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D


@kernel
def _count_runs(labels: Array, y_at: Array, x_at: Array, runs: Array, sums: Array) -> None:
    for i in range(len(runs)):
        row, column = y_at[runs[i, 0]], runs[i, 3]
        for x in range(runs[i, 1], runs[i, 2]):
            sums[labels[row, x_at[x]], column] += 1


@kernel
def _sum_up_tree(leaves: Array, merges: Array) -> Array:
    n_leaves, n_columns = leaves.shape
    sums = np.empty((n_leaves + len(merges), n_columns), np.int64)
    for node in range(len(sums)):
        for column in range(n_columns):
            if node < n_leaves:
                sums[node, column] = leaves[node, column]
            else:
                first, second = merges[node - n_leaves, 0], merges[node - n_leaves, 1]
                sums[node, column] = sums[first, column] + sums[second, column]
    return sums
