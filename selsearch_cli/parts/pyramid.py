"""One image at all the scales at which an object may have the size that was learnt."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from selsearch_cli import api
from selsearch_cli._support.arrays import Array
from selsearch_cli.config import load_config
from selsearch_cli.parts.features import (
    FRAME_AREA,
    WORKING_SIDE,
    Features,
    Keypoints,
    describe,
    extract,
    fitted,
    resized,
    to_grey,
)
from selsearch_cli.parts.template import CELL, histograms

PROPOSALS = load_config("turbo", regions=False, top=1000)
STEP = 2 ** (1 / 3)  # between the sides of two levels
_COARSEST = -3  # the level for an object of twice the learnt size
_MOST_FRAMES = 48  # the area of the finest level
_ENLARGED, _MOST_ENLARGED_SIDE = 2.01, 720  # how far a small image is blown up


class Region(NamedTuple):
    """A rectangle of a level, in nodes of its grid. The far edges are exclusive."""

    level: int
    left: int
    top: int
    right: int
    bottom: int

    @property
    def frames(self) -> float:
        return (self.right - self.left) * (self.bottom - self.top) * CELL**2 / FRAME_AREA

    @property
    def corner(self) -> Array:
        return np.array([self.left, self.top])

    @property
    def rows(self) -> slice:
        return slice(self.top, self.bottom)

    @property
    def columns(self) -> slice:
        return slice(self.left, self.right)

    def around(self, nodes: Array, margins: Array) -> tuple[Array, Array]:
        """The near and far corners of what lies within (2,) margins of nodes, in this region."""
        far = np.minimum(nodes + margins + 1, (self.right, self.bottom))
        return np.maximum(nodes - margins, self.corner), far

    def holds(self, nodes: Array, margins: Array, whole: Region) -> Array:
        """(n,) bool: the (n, 2) nodes around which it has all that the `whole` level has."""
        near, far = whole.around(nodes, margins)
        return np.all((near >= self.corner) & (far <= (self.right, self.bottom)), axis=1)


class Pyramid:
    """Level 0 has the working size, and each further level is `STEP` times as wide.

    Everything is computed when first asked for, and kept, so several models can share a pyramid.
    """

    def __init__(self, rgb: Array) -> None:
        self.rgb, self.size = rgb, (rgb.shape[1], rgb.shape[0])
        side = max(self.size)
        finest = max(side * STEP**0.5, min(side * _ENLARGED, _MOST_ENLARGED_SIDE), WORKING_SIDE)
        self.sizes: dict[int, tuple[int, int]] = {}
        level = _COARSEST
        while (longer_side := WORKING_SIDE * STEP**level) <= finest:
            width, height = fitted(self.size, longer_side)
            if width * height > _MOST_FRAMES * FRAME_AREA:
                break
            self.sizes[level] = width, height
            level += 1
        self._greys: dict[int, Array] = {}
        self._histograms: dict[int, Array] = {}
        self._keypoints: dict[Region, Keypoints] = {}

    @cached_property
    def proposals(self) -> Array:
        """(n, 4) Selective Search boxes, best first."""
        return api.propose(self.rgb, PROPOSALS).boxes

    @cached_property
    def whole_view(self) -> Features:
        return extract(self.rgb)

    def zoom(self, level: int) -> Array:
        """(2,): the level's pixels for each of the image's, across and down."""
        return np.divide(self.sizes[level], self.size)

    def whole(self, level: int) -> Region:
        width, height = self.sizes[level]
        return Region(level, 0, 0, width // CELL + 1, height // CELL + 1)

    def grey(self, level: int) -> Array:
        if level not in self._greys:
            # Halving the level an octave up is quicker than starting from a large image again.
            octave = level + 3
            is_reduced = octave in self.sizes and self.sizes[octave] < self.size
            source = self.grey(octave) if is_reduced else self._full_grey
            self._greys[level] = resized(source, self.sizes[level])
        return self._greys[level]

    def histograms(self, level: int) -> Array:
        if level not in self._histograms:
            self._histograms[level] = histograms(self.grey(level))
        return self._histograms[level]

    def keypoints(self, region: Region) -> Keypoints:
        """The region's features, with places from its first node."""
        if region not in self._keypoints:
            rows = slice(region.top * CELL, region.bottom * CELL)
            columns = slice(region.left * CELL, region.right * CELL)
            self._keypoints[region] = describe(self.grey(region.level)[rows, columns])
        return self._keypoints[region]

    @cached_property
    def _full_grey(self) -> Array:
        return to_grey(self.rgb)
