"""The regions behind an image's boxes: starting segmentations and merge trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.lazy import LazyList

type Window = tuple[int, int, int, int]  # x0, y0, x1, y1 in full-size pixels, like a box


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


class LazyHierarchies(LazyList[Hierarchy]):
    """Stored hierarchies. Their `segmentations` are known without unpacking any of them."""

    def __init__(self, make: Callable[[int], Hierarchy], segmentations: Array) -> None:
        super().__init__(make, range(len(segmentations)))
        self.segmentations = segmentations


@dataclass(frozen=True, eq=False)
class Regions:
    """All hierarchies of one image. Without tiles, they are in the order of `Config.hierarchies`.

    Stored regions unpack a label map or a hierarchy only when it is asked for, so ask only for
    those that are needed: a large image has thousands.

    Attributes
    ----------
    labels : sequence of (h, w) int32 arrays
        Each segmentation, at the size at which it was made. Its regions are numbered from 0 in
        the order in which a row-by-row scan meets them.
    hierarchies : sequence of Hierarchy
    nodes : (boxes, 2) int32 array
        The hierarchy and the node that each box came from.
    pixel_hash : int
        A CRC-32 that is mixed into the seed of the paper's random order.
    windows : (segmentations, 4) int32 array, optional
        The tile that each segmentation covers: x0, y0, x1, y1 in full-size pixels. None means that
        all cover the whole image. Segmentations of one tile are best kept next to each other, as
        they are then stored together.

    Examples
    --------
    >>> from selsearch_cli import propose
    >>> regions = propose("photo.jpg", "single").regions
    >>> hierarchy = regions.hierarchies[0]
    >>> int(regions.labels[hierarchy.segmentation].max()) == hierarchy.n_leaves - 1
    True
    """

    labels: Sequence[Array]
    hierarchies: Sequence[Hierarchy]
    nodes: Array
    pixel_hash: int
    windows: Array | None = None

    @cached_property
    def segmentations(self) -> Array:
        """(hierarchies,) int: the segmentation that each hierarchy starts from."""
        if isinstance(self.hierarchies, LazyHierarchies):
            return self.hierarchies.segmentations
        return np.array([hierarchy.segmentation for hierarchy in self.hierarchies], int)

    def window(self, segmentation: int, width: int, height: int) -> Window:
        """The part of a `width` × `height` image that a segmentation covers."""
        if self.windows is None:
            return 0, 0, width, height
        x0, y0, x1, y1 = self.windows[segmentation].tolist()
        return x0, y0, x1, y1


class Patch(NamedTuple):
    """One region's mask at the size at which it was found.

    `pixels`, (h, w) bool, is the part from row `top` and column `left` of a map of `shape`, which
    stands for `window` of the full-size image. The rest of that map is empty.
    """

    pixels: Array
    top: int
    left: int
    shape: tuple[int, int]
    window: Window

    def edges(self) -> tuple[Array, Array]:
        """Where the columns, (w + 1,), and the rows, (h + 1,), start in full-size pixels."""
        (x0, y0, x1, y1), (n_rows, n_columns) = self.window, self.pixels.shape
        columns, rows = np.arange(n_columns + 1) + self.left, np.arange(n_rows + 1) + self.top
        return (
            x0 + first_full_pixel(columns, x1 - x0, self.shape[1]),
            y0 + first_full_pixel(rows, y1 - y0, self.shape[0]),
        )


type KeptRegions = Sequence[Patch]  # each box's own region, and no hierarchies
type Held = Regions | KeptRegions


def first_full_pixel(index: Any, full: Any, working: Any) -> Any:
    """int32: the first full-size pixel whose centre lies in working pixel `index`, or later."""
    return np.int32((2 * full * index + working - 1) // (2 * working))


def full_edges(full: int, working: int) -> Array:
    """(working + 1,) int32: where each working pixel starts, in full-size pixels."""
    return first_full_pixel(np.arange(working + 1), full, working)
