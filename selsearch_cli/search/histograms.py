"""Colour and texture histograms of the starting regions (section 3.2).

Histograms are whole numbers that sum to `TOTAL`, so their intersections vectorise and are the
same on every CPU. Only the bins that the image uses get a column.
"""

from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lanes import LANES, compress, differ, first_lanes
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli.search.starting_regions import StartingRegions
from selsearch_cli.search.workspace import Workspace

TOTAL = 1 << 24
_COLUMN_STEP = 16  # colour and texture columns are each padded to whole vectors
_COLOUR_BINS = 25
_TEXTURE_BINS = 10
_TEXTURE_RANGE = 0.43 * 255
_AXES = 4  # 0°, 90°, 45° and 135°; the sign of the derivative gives the other four directions
_AXIS_BINS = 2 * _TEXTURE_BINS


class PixelBins(NamedTuple):
    """Each pixel's bins in one colour space, shared by all of its segmentations.

    `colour`, (channels, h, w) uint8, holds columns. Most pixels are in the lowest texture bin in
    all directions, so only the others are listed: `textured_pixels[i]` has the four bins
    `textured_bins[i]`, and channel c owns entries `textured_starts[c]:textured_starts[c + 1]`.
    `texture_columns` gives each texture bin's column.
    """

    colour: Array
    textured_pixels: Array
    textured_bins: Array
    textured_starts: Array
    texture_columns: Array
    n_colour_columns: int
    n_columns: int


class Histograms(NamedTuple):
    """`rows`, (n + n // 2, columns) int32: those of n regions, then room for merged regions.

    The colour columns come before the texture columns.
    """

    rows: Array
    n_colour_columns: int


NO_HISTOGRAMS = Histograms(np.empty((0, 0), np.int32), 0)


def pixel_bins(planes: Array, smoothed: Array | None, workspace: Workspace) -> PixelBins:
    """From (channels, h, w) uint8 planes and their smoothed copies, or None for no texture."""
    colour = workspace.take("colour bins", np.uint8, *planes.shape)
    n_colour_columns = _padded(_colour_columns(planes, colour))
    pixels = workspace.take("textured pixels", np.int32, planes.size + LANES)
    bins = workspace.take("textured bins", np.int32, planes.size + LANES)
    starts = np.zeros(len(planes) + 1, np.int64)
    columns = np.zeros((len(planes), _AXES, _AXIS_BINS), np.uint8)
    n_columns = n_colour_columns
    if smoothed is not None:
        window = workspace.take("texture window", np.float32, 3, planes.shape[2] + LANES + 2)
        row = workspace.take("texture row", np.int32, planes.shape[2] + LANES)
        n_columns += _padded(_texture_bins(smoothed, window, row, pixels, bins, starts, columns))
    return PixelBins(colour, pixels, bins, starts, columns, n_colour_columns, n_columns)


def histograms(regions: StartingRegions, bins: PixelBins, workspace: Workspace) -> Histograms:
    n_regions = len(regions.sizes)
    rows = workspace.take("histograms", np.int32, n_regions + n_regions // 2, bins.n_columns)
    _count(
        regions.labels, n_regions, bins.colour, bins.textured_pixels, bins.textured_bins,
        bins.textured_starts, bins.texture_columns, bins.n_colour_columns, rows,
    )  # fmt: skip
    _normalise(regions.sizes, bins.texture_columns, bins.n_colour_columns, rows)
    return Histograms(rows, bins.n_colour_columns)


def _padded(n_columns: int) -> int:
    return -(-n_columns // _COLUMN_STEP) * _COLUMN_STEP


@kernel
def _colour_columns(planes: Array, columns: Array) -> int:
    n_columns = 0
    for channel in range(len(planes)):
        plane, result = raw(planes[channel]), raw(columns[channel])
        darkest, brightest = np.uint8(255), np.uint8(0)
        for i in range(planes[0].size):
            darkest, brightest = min(darkest, plane[i]), max(brightest, plane[i])
        shift: Any = n_columns - (darkest * _COLOUR_BINS >> 8)
        for i in range(planes[0].size):
            result[i] = (plane[i] * _COLOUR_BINS >> 8) + shift
        n_columns = (brightest * _COLOUR_BINS >> 8) + shift + 1
    return n_columns


@kernel
def _texture_bins(
    smoothed: Array, window: Array, row_array: Array, pixel_array: Array, bin_array: Array,
    starts: Array, columns: Array,
) -> int:  # fmt: skip
    """`window` holds three rows of a channel at a time, with the border repeated."""
    n_channels, height, width = smoothed.shape
    row, pixels, bins = raw(row_array), raw(pixel_array), raw(bin_array)
    n_listed = n_columns = 0
    for channel in range(n_channels):
        above, level, below = raw(window[0]), raw(window[1]), raw(window[2])
        for y in range(-2, height):
            above, level, below = level, below, above
            source = offset(
                raw(smoothed), (channel * height + min(max(y + 1, 0), height - 1)) * width
            )
            for x in range(width):
                below[x + 1] = source[x]
            below[0] = source[0]
            for x in range(LANES + 1):
                below[width + 1 + x] = source[width - 1]
            if y < 0:
                continue
            for x in range(width + LANES - 1 & -LANES):
                row[x] = _four_bins(above, level, below, x)
            for x in range(0, width, LANES):
                textured = differ(offset(row, x), 0) & first_lanes(width - x)
                compress(offset(bins, n_listed), offset(row, x), textured)
                n_listed += compress(offset(pixels, n_listed), y * width + x, textured)
        starts[channel + 1] = n_listed

        for axis in range(_AXES):
            used, shift = np.uint32(3), np.uint32(8 * axis)  # a bit for each bin
            for i in range(starts[channel], n_listed):
                used = np.uint32(
                    used | np.uint32(1) << (np.uint32(bins[i]) >> shift & np.uint32(31))
                )
            for i in range(_AXIS_BINS):
                if used >> np.uint32(i) & np.uint32(1):
                    columns[channel, axis, i] = n_columns
                    n_columns += 1
    return n_columns


@step
def _four_bins(above: Any, level: Any, below: Any, left: int) -> Any:
    """A pixel's bin along each axis, a byte each.

    Scharr's derivative adds a variance of about 0.35 to the smoothing's 0.8², which makes the
    paper's Gaussian derivative of sigma 1 without a second pass over the image.
    """
    x, right = left + 1, left + 2
    side, middle = np.float32(3 / 32), np.float32(10 / 32)
    falling, rising = below[right] - above[left], above[right] - below[left]
    dx = side * (falling + rising) + middle * (level[right] - level[left])
    dy = side * (falling - rising) + middle * (below[x] - above[x])
    diagonal = np.float32(0.5**0.5)
    return np.uint32(
        _signed_bin(dx)
        | _signed_bin(dy) << 8
        | _signed_bin(diagonal * (dx + dy)) << 16
        | _signed_bin(diagonal * (dx - dy)) << 24
    )


@step
def _signed_bin(derivative: Any) -> Any:
    """2 × the bin, plus 1 for the opposite direction; 0 where both directions are in bin 0."""
    scaled = abs(derivative) * np.float32(_TEXTURE_BINS / _TEXTURE_RANGE)
    level = np.int32(min(scaled, np.float32(_TEXTURE_BINS - 1)))
    return np.uint32(2 * level + ((derivative < 0) & (level > 0)))


@kernel
def _count(
    labels: Array, n_regions: int, colour: Array, pixels: Array, bins: Array, starts: Array,
    texture_columns: Array, n_colour_columns: int, rows: Array,
) -> None:  # fmt: skip
    label_of, counts, n_columns = raw(labels), raw(rows), rows.shape[1]
    for i in range(n_regions * n_columns):
        counts[i] = 0
    if len(colour) == 3:  # a constant number of channels lets the loop unroll
        _count_colours(label_of, labels.size, raw(colour), 3, counts, n_columns)
    else:
        for channel in range(len(colour)):
            _count_colours(label_of, labels.size, raw(colour[channel]), 1, counts, n_columns)
    for channel in range(len(colour)):
        column_of = raw(texture_columns[channel])
        for i in range(starts[channel], starts[channel + 1]):
            row = offset(counts, label_of[raw(pixels)[i]] * n_columns + n_colour_columns)
            four = raw(bins)[i]
            for axis in range(_AXES):
                row[column_of[axis * _AXIS_BINS + (four >> 8 * axis & 255)]] += 1


@step
def _count_colours(
    labels: Any, n_pixels: int, colour: Any, n_channels: int, counts: Any, n_columns: int
) -> None:
    for pixel in range(n_pixels):
        row = offset(counts, labels[pixel] * n_columns)
        for channel in range(n_channels):
            row[colour[channel * n_pixels + pixel]] += 1


@kernel
def _normalise(sizes: Array, columns: Array, n_colour_columns: int, rows: Array) -> None:
    n_channels, n_texture_columns = len(columns), rows.shape[1] - n_colour_columns
    for region in range(len(sizes)):
        colour = raw(rows[region])
        texture = offset(colour, n_colour_columns)
        # A direction's lowest bin holds every pixel that is in none of its other bins.
        for channel in range(n_channels if n_texture_columns else 0):
            for axis in range(_AXES):
                column_of = raw(columns[channel, axis])
                forward = backward = sizes[region]
                for level in range(1, _TEXTURE_BINS):
                    forward -= texture[column_of[2 * level]] * (column_of[2 * level] > 0)
                    backward -= texture[column_of[2 * level + 1]] * (column_of[2 * level + 1] > 0)
                texture[column_of[0]], texture[column_of[1]] = forward, backward
        unit = TOTAL / (n_channels * sizes[region])
        for i in range(n_colour_columns):
            colour[i] = np.int32(colour[i] * unit + 0.5)
        for i in range(n_texture_columns):
            texture[i] = np.int32(texture[i] * (unit / (2 * _AXES)) + 0.5)
