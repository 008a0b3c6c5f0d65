"""The regions behind an image's boxes: starting segmentations and merge trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array


class Hierarchy(NamedTuple):
    """A merge tree over the n regions of one segmentation.

    Nodes 0 to n - 1 are the starting regions. Row i of `merges`, (n - 1, 2) int32, holds the
    children of node n + i, the lower first; the last node is the whole image. A flat strategy
    has such a tree too, but proposes only its starting regions and its root.
    """

    segmentation: int
    merges: Array
    flat: bool = False

    @property
    def n_leaves(self) -> int:
        return len(self.merges) + 1

    def proposed_nodes(self) -> Array:
        root = 2 * self.n_leaves - 2
        return np.union1d(np.arange(self.n_leaves), root) if self.flat else np.arange(root + 1)

    def leaves_under(self, node: int) -> Array:
        """(n,) bool: the starting regions that make up a node."""
        inside = np.zeros(self.n_leaves, bool)
        pending = [node]
        while pending:
            current = pending.pop()
            if current < len(inside):
                inside[current] = True
            else:
                pending += self.merges[current - len(inside)].tolist()
        return inside


@dataclass(frozen=True, eq=False)
class Regions:
    """All hierarchies of one image, in the order of `Config.hierarchies`.

    `labels[s]` is an (h, w) int32 map at the size at which segmentation s was made, with regions
    numbered from 0 in the order in which a row-by-row scan meets them. Row i of `nodes`,
    (boxes, 2) int32, is the hierarchy and the node that box i came from. `pixel_hash`, a CRC-32,
    is mixed into the seed of the paper's random order.
    """

    labels: Sequence[Array]
    hierarchies: Sequence[Hierarchy]
    nodes: Array
    pixel_hash: int


def working_index(full: int, working: int) -> Array:
    """For each of `full` pixels along an axis, the working pixel that holds its centre."""
    return (2 * np.arange(full) + 1) * working // (2 * full)


def first_full_pixel(index: Array, full: int | Array, working: int | Array) -> Array:
    """int32: the first full-size pixel whose `working_index` is at least `index`."""
    return ((2 * full * index + working - 1) // (2 * working)).astype(np.int32)


def full_edges(full: int, working: int) -> Array:
    """(working + 1,) int32: where each working pixel starts, in full-size pixels."""
    return first_full_pixel(np.arange(working + 1), full, working)


def at_full_size(working: Array, width: int, height: int) -> Array:
    """A label map or mask enlarged to (height, width)."""
    if working.shape == (height, width):
        return working
    wide = working.take(working_index(width, working.shape[1]), axis=1)
    return wide.take(working_index(height, working.shape[0]), axis=0)
