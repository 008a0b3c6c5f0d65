"""Boxes and sizes of all nodes of a hierarchy, summed up from its starting regions."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, stage, step
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli._support.workspace import Workspace, in_workspace, take
from selsearch_cli.images.reduction import Size
from selsearch_cli.search.regions import Hierarchy, first_full_pixel
from selsearch_cli.search.starting_regions import StartingRegions, describe

type TreeArrays = tuple[Array, Array, Array]  # the fields of several trees over one segmentation

_first_full_pixel = step(first_full_pixel)


class Tree(NamedTuple):
    """A hierarchy, its nodes' `boxes` in full-size pixels, and their `shares` of the image's area.

    `boxes` is (2n - 1, 4) int32 and `shares` (2n - 1,) float32. In `parents`, (2n - 1,) int32,
    the root is its own.
    """

    hierarchy: Hierarchy
    boxes: Array
    shares: Array
    parents: Array


def trees_of(hierarchies: Iterable[Hierarchy], arrays: TreeArrays) -> list[Tree]:
    boxes, shares, parents = arrays
    return [Tree(one, boxes[i], shares[i], parents[i]) for i, one in enumerate(hierarchies)]


def stored_trees(
    labels: Sequence[Array], hierarchies: Sequence[Hierarchy], full_size: Size
) -> list[Tree]:
    """Stored hierarchies of one image or tile with all their boxes, as the search had them."""
    trees = []
    for segmentation, run in groupby(hierarchies, attrgetter("segmentation")):
        cells, sharing = np.require(labels[segmentation], np.int32, ["C", "W"]), list(run)
        merges = np.array([one.merges for one in sharing], np.int32)
        arguments = cells, int(cells.max()) + 1, merges, *map(int, full_size)
        trees += trees_of(sharing, in_workspace(_sum_up_stored, 2 * cells.nbytes, *arguments))
    return trees


@kernel
def _sum_up_stored(
    workspace: Workspace, cells: Array, count: int, merges: Array, width: int, height: int
) -> TreeArrays:
    return sum_up(workspace, describe(workspace, cells, count), merges, width, height)


@stage
def sum_up(
    workspace: Workspace, regions: StartingRegions, merges: Array, full_width: int, full_height: int
) -> TreeArrays:
    """The trees of (trees, n - 1, 2) merges, with the boxes of the enlarged regions."""
    sizes, leaf_boxes, (height, width) = regions.sizes, regions.boxes, regions.labels.shape
    n_trees, n_leaves, n_pixels = len(merges), len(sizes), height * width
    boxes = np.empty((n_trees, 2 * n_leaves - 1, 4), np.int32)
    shares = np.empty((n_trees, 2 * n_leaves - 1), np.float32)
    parents = np.empty((n_trees, 2 * n_leaves - 1), np.int32)
    columns, rows = take(workspace, np.int32, width + 1), take(workspace, np.int32, height + 1)
    for x in range(width + 1):
        columns[x] = _first_full_pixel(x, full_width, width)
    for y in range(height + 1):
        rows[y] = _first_full_pixel(y, full_height, height)
    for tree in range(len(merges)):
        box, share, parent = raw(boxes[tree]), raw(shares[tree]), raw(parents[tree])
        for leaf in range(n_leaves):
            share[leaf] = raw(sizes)[leaf] / n_pixels
            for x in range(4 * leaf, 4 * leaf + 4, 2):
                box[x] = raw(columns)[raw(leaf_boxes)[x]]
                box[x + 1] = raw(rows)[raw(leaf_boxes)[x + 1]]
        for i in range(n_leaves - 1):
            a, b, new = merges[tree, i, 0], merges[tree, i, 1], n_leaves + i
            parent[a] = parent[b] = new
            share[new] = share[a] + share[b]
            of_a, of_b, joint = offset(box, 4 * a), offset(box, 4 * b), offset(box, 4 * new)
            for near in range(2):
                joint[near] = min(of_a[near], of_b[near])
                joint[near + 2] = max(of_a[near + 2], of_b[near + 2])
        parent[2 * n_leaves - 2] = 2 * n_leaves - 2
    return boxes, shares, parents
