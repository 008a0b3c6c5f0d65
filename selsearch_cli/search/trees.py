"""Boxes and sizes of all nodes of a hierarchy, summed up from its starting regions."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli.search.regions import Hierarchy, full_edges
from selsearch_cli.search.starting_regions import StartingRegions, describe
from selsearch_cli.search.workspace import borrowed_workspace

Size = tuple[int, int]  # width, height


class Tree(NamedTuple):
    """A hierarchy, its nodes' `boxes` in full-size pixels, and their `shares` of the image's area.

    `boxes` is (2n - 1, 4) int32 and `shares` (2n - 1,) float32. In `parents`, (2n - 1,) int32,
    the root is its own.
    """

    hierarchy: Hierarchy
    boxes: Array
    shares: Array
    parents: Array


_full_edges = lru_cache(64)(full_edges)


def trees_of(
    hierarchies: Sequence[Hierarchy], regions: StartingRegions, full_size: Size
) -> list[Tree]:
    """The trees of hierarchies over the same regions, with the boxes of the enlarged regions."""
    (height, width), shape = regions.labels.shape, (len(hierarchies), 2 * len(regions.sizes) - 1)
    boxes, shares = np.empty((*shape, 4), np.int32), np.empty(shape, np.float32)
    parents, merges = np.empty(shape, np.int32), np.array([one.merges for one in hierarchies])
    columns, rows = _full_edges(full_size[0], width), _full_edges(full_size[1], height)
    _sum_up(merges, regions.boxes, regions.sizes, columns, rows, boxes, shares, parents)
    return [Tree(one, boxes[i], shares[i], parents[i]) for i, one in enumerate(hierarchies)]


def stored_trees(
    labels: Sequence[Array], hierarchies: Sequence[Hierarchy], full_size: Size
) -> list[Tree]:
    """Stored hierarchies of one image or tile with all their boxes, as the search had them."""

    @cache
    def regions(segmentation: int) -> StartingRegions:
        cells = np.require(labels[segmentation], np.int32, ["C", "W"])
        with borrowed_workspace() as workspace:
            return describe(cells, int(cells.max()) + 1, workspace)

    return [trees_of([one], regions(one.segmentation), full_size)[0] for one in hierarchies]


@kernel
def _sum_up(
    merges: Array, leaf_boxes: Array, sizes: Array, columns: Array, rows: Array,
    boxes: Array, shares: Array, parents: Array,
) -> None:  # fmt: skip
    n_leaves, n_pixels = len(sizes), (len(columns) - 1) * (len(rows) - 1)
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
