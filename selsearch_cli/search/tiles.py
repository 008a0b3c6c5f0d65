"""Searching for objects of a known size: an image pyramid, each level cut into overlapping tiles.

The finest level shows the smallest object at a fixed size, and each further level is half as large.
A tile is a core with a margin. It owns the boxes whose centre lies in its core, up to a size that
fits in the margin. So each place has one owner per level, and no box is cut by a tile's edge.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.images.reduction import Size
from selsearch_cli.search.forest import Forest, grow_forest
from selsearch_cli.search.graph_search import Spent
from selsearch_cli.search.pyramid import ImagePyramid
from selsearch_cli.search.regions import Window
from selsearch_cli.search.scaling import scaled_size, working_size

# These are in searched pixels.
_SMALLEST_OBJECT = 24  # The finest level shows the smallest object at this size, if it is larger.
_LARGEST_OBJECT = 40  # The coarsest level shows the largest object at this size or less.
_LONGEST_BOX = 96  # Longer boxes are left to the coarser levels.
_CONTEXT = 8  # The margin reaches this far beyond the longest box.
_CORE = 800  # Larger cores waste less on margins, but no longer fit the CPU's cache.
_UNIT_AREA = 128**2  # Size and fill are measured against this, whatever the tile's own area.

_PHOTO_MEGAPIXELS = 0.5  # A config's own strategies, and its `top`, are meant for this area.
_FULL_RESOLUTION_SIZES = 8, 64  # the sides that tiles add: full-size pixels, and those of a photo
_STRIP_PIXELS = 1 << 23
_LEAST_LONG_SIDE = 400  # The orders look at the image too, however coarse the strategies are.


class Tile(NamedTuple):
    """A `window` of the full-size image, which is searched at `size` with `config`.

    `core` is also in full-size pixels. An image that is not tiled is one tile with no core.
    """

    window: Window
    core: Window | None
    size: Size
    config: Config
    image_size: Size

    @property
    def full_size(self) -> Size:
        x0, y0, x1, y1 = self.window
        return x1 - x0, y1 - y0

    @property
    def origin(self) -> Array:
        """(4,) int32: what turns a box in the tile's full-size pixels into one of the image."""
        x0, y0, _, _ = self.window
        return np.array([x0, y0, x0, y0], np.int32)

    def owns(self, boxes: Array) -> Array:
        """(n,) bool: which of (n, 4) boxes of this tile, in its own pixels, it may propose."""
        if self.core is None:
            return np.ones(len(boxes), bool)
        (x0, y0, x1, y1), (left, top, right, bottom) = boxes.T, 2 * (self.core - self.origin)
        x, y = x0 + x1, y0 + y1
        return (x >= left) & (x < right) & (y >= top) & (y < bottom)


def plan_tiles(width: int, height: int, config: Config) -> list[Tile]:
    """The tiles of an image, from the coarsest level to the finest, each level row by row."""
    tiles = []
    if not config.object_size:
        megapixels = _PHOTO_MEGAPIXELS if config.is_tiled else config.max_megapixels
        size = working_size(width, height, megapixels)
        tiles.append(Tile((0, 0, width, height), None, size, config, (width, height)))
    if config.is_tiled:
        shortest, longest = _size_range(width, height, config)
        for scale in reversed(_scales(shortest, min(longest, max(width, height)))):
            sizes = shortest, min(longest, int(_LONGEST_BOX / scale))
            tiles += _level(width, height, scale, replace(config, object_size=sizes))
    return tiles


def _size_range(width: int, height: int, config: Config) -> tuple[int, int]:
    """The longer sides that tiles look for. At full resolution, those that a photo would lose."""
    if config.object_size:
        return config.object_size
    shortest, longest = _FULL_RESOLUTION_SIZES
    reduction = max(math.sqrt(width * height / (_PHOTO_MEGAPIXELS * 1e6)), 1)
    return shortest, round(longest * reduction)


def area_in_photos(width: int, height: int, config: Config) -> float:
    """How many ordinary photos the finest level would fill, and at least one."""
    scale = _scales(*_size_range(width, height, config))[0]
    return max(width * height * scale**2 / (_PHOTO_MEGAPIXELS * 1e6), 1)


def least_scale(config: Config, width: int, height: int) -> float:
    """The share of each side of an image that its search needs. A decoder may leave out the rest.

    It is the same for every order, so that all of them rank the same regions.
    """
    if config.is_tiled:
        scale = _scales(*_size_range(width, height, config))[0]
    elif (size := working_size(width, height, config.max_megapixels)) == (width, height):
        return 1  # An ordinary photo gives the same boxes from its file as from its pixels.
    else:
        finest = scaled_size(*size, max(strategy.scale for strategy in config.hierarchies))
        scale = max(finest[0] / width, finest[1] / height)
    return min(max(scale, _LEAST_LONG_SIDE / max(width, height)), 1)


def grow_tile(rgb: Array, tile: Tile, spent: Spent | None = None) -> Forest:
    """The hierarchies of a tile, with boxes in the tile's own full-size pixels.

    `rgb` is the whole image, at any size from its `least_scale` up.
    """
    grow = partial(
        grow_forest,
        full_size=tile.full_size,
        strategies=tile.config.hierarchies,
        spent=spent,
    )
    height, width = rgb.shape[:2]
    if tile.core is None:
        size = min(tile.size[0], width), min(tile.size[1], height)
        return grow(ImagePyramid(rgb).resized(size), working_size=tile.size)
    scales = np.divide((width, height), tile.image_size)
    x0, y0, x1, y1 = np.rint(np.tile(scales, 2) * tile.window).astype(int)
    return grow(_reduced(rgb[y0:y1, x0:x1], tile.size), unit_area=_UNIT_AREA)._replace(is_tile=True)


def _scales(shortest: int, longest: int) -> list[float]:
    scales = [min(_SMALLEST_OBJECT / shortest, 1)]
    while longest * scales[-1] > _LARGEST_OBJECT:
        scales.append(scales[-1] / 2)
    return scales


def _level(width: int, height: int, scale: float, config: Config) -> Iterator[Tile]:
    assert config.object_size
    margin = math.ceil(max(config.object_size) / 2 + _CONTEXT / scale)
    rows, columns = (_cores(length, _CORE / scale, margin) for length in (height, width))
    for (y0, y1), (x0, x1) in product(rows, columns):
        left, top = max(x0 - margin, 0), max(y0 - margin, 0)
        right, bottom = min(x1 + margin, width), min(y1 + margin, height)
        size = scaled_size(right - left, bottom - top, scale)
        yield Tile((left, top, right, bottom), (x0, y0, x1, y1), size, config, (width, height))


def _cores(length: int, longest: float, margin: int) -> list[tuple[int, int]]:
    """Equal parts of an axis. Its ends need no margin, so that room goes to the cores."""
    n_parts = max(math.ceil((length - 2 * margin) / longest), 1)
    return list(pairwise(length * i // n_parts for i in range(n_parts + 1)))


def _reduced(rgb: Array, size: Size) -> Array:
    """A window at `size`. A large one is first narrowed strip by strip, to bound the memory."""
    n_strips = min(rgb.shape[0] * rgb.shape[1] // _STRIP_PIXELS, len(rgb))
    if n_strips > 1:
        strips = np.array_split(rgb, n_strips)
        rgb = np.vstack([ImagePyramid(strip).resized((size[0], len(strip))) for strip in strips])
    return np.ascontiguousarray(ImagePyramid(rgb).resized(size))
