"""Boxes and sizes of all nodes of a hierarchy, summed up from its starting regions."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel
from selsearch_cli.search.regions import Hierarchy, first_full_pixel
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


class Leaves(NamedTuple):
    """The first n rows of a tree's `boxes` and `shares`."""

    boxes: Array
    shares: Array


def leaves_of(regions: StartingRegions, full_size: Size) -> Leaves:
    """The boxes are those that the regions have once their map is enlarged."""
    boxes, (height, width) = regions.boxes, regions.labels.shape
    if (width, height) != full_size:
        boxes = first_full_pixel(boxes, np.array(full_size * 2), np.array((width, height) * 2))
    return Leaves(boxes, (regions.sizes / regions.labels.size).astype(np.float32))


def tree_of(hierarchy: Hierarchy, leaves: Leaves) -> Tree:
    n_nodes = 2 * hierarchy.n_leaves - 1
    boxes, shares = np.empty((n_nodes, 4), np.int32), np.empty(n_nodes, np.float32)
    parents = np.empty(n_nodes, np.int32)
    _sum_up(hierarchy.merges, leaves, boxes, shares, parents)
    return Tree(hierarchy, boxes, shares, parents)


def stored_trees(
    labels: Sequence[Array], hierarchies: Sequence[Hierarchy], full_size: Size
) -> list[Tree]:
    """Stored hierarchies of one image or tile with all their boxes, as the search had them."""

    @cache
    def leaves(segmentation: int) -> Leaves:
        cells = np.require(labels[segmentation], np.int32, ["C", "W"])
        with borrowed_workspace() as workspace:
            return leaves_of(describe(cells, int(cells.max()) + 1, workspace), full_size)

    return [tree_of(hierarchy, leaves(hierarchy.segmentation)) for hierarchy in hierarchies]


@kernel
def _sum_up(merges: Array, leaves: Leaves, boxes: Array, shares: Array, parents: Array) -> None:
    leaf_boxes, leaf_shares = leaves.boxes, leaves.shares
    for leaf in range(len(leaf_shares)):
        shares[leaf] = leaf_shares[leaf]
        for side in range(4):
            boxes[leaf, side] = leaf_boxes[leaf, side]
    for i in range(len(merges)):
        a, b, new = merges[i, 0], merges[i, 1], len(leaf_shares) + i
        parents[a] = parents[b] = new
        shares[new] = shares[a] + shares[b]
        for near in range(2):
            boxes[new, near] = min(boxes[a, near], boxes[b, near])
            boxes[new, near + 2] = max(boxes[a, near + 2], boxes[b, near + 2])
    parents[-1] = len(parents) - 1
