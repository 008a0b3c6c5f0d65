"""Colour and texture histograms of the starting regions (section 3.2).

Histograms are whole numbers that sum to `TOTAL`, so their intersections vectorise and are the
same on every CPU. Only the range of bins that the image uses gets columns.
"""

from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import stage, step
from selsearch_cli._support.lanes import LANES, compress, differ, first_lanes
from selsearch_cli._support.lowlevel import offset, raw, wide
from selsearch_cli._support.workspace import Workspace, take
from selsearch_cli.search.starting_regions import StartingRegions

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
    """`rows`, (n + n // 2 + 1, columns) int32: those of n regions, then room for merged regions.

    The colour columns come before the texture columns.
    """

    rows: Array
    n_colour_columns: int


@stage
def pixel_bins(
    workspace: Workspace, planes: Array, smoothed: Array, coloured: bool, textured: bool
) -> PixelBins:
    """From (channels, h, w) uint8 planes and their smoothed copies, for either kind or both."""
    n_channels, height, width = planes.shape
    colour = take(workspace, np.uint8, n_channels * coloured, height, width)
    n_colour_columns = n_columns = _padded(_colour_columns(planes, colour))
    pixels = take(workspace, np.int32, planes.size * textured + LANES)
    bins = take(workspace, np.int32, planes.size * textured + LANES)
    starts = take(workspace, np.int64, n_channels + 1)
    columns = take(workspace, np.uint8, n_channels, _AXES, _AXIS_BINS)
    if textured:
        n_columns += _padded(_texture_bins(workspace, smoothed, pixels, bins, starts, columns))
    return PixelBins(colour, pixels, bins, starts, columns, n_colour_columns, n_columns)


@stage
def histograms(
    workspace: Workspace, regions: StartingRegions, bins: PixelBins, coloured: bool, textured: bool
) -> Histograms:
    """The histograms of either kind or both. `bins` must have those kinds."""
    n_regions, n_colour_columns = len(regions.sizes), bins.n_colour_columns * coloured
    n_columns = n_colour_columns + (bins.n_columns - bins.n_colour_columns) * textured
    rows = take(workspace, np.int32, n_regions + n_regions // 2 + 1, n_columns)
    for i in range(n_regions * n_columns):
        raw(rows)[i] = 0
    if coloured:
        _count_colours(regions.labels, bins.colour, rows)
    if textured:
        _count_textures(regions.labels, bins, n_colour_columns, rows)
    _normalise(regions.sizes, bins.texture_columns, n_colour_columns, rows)
    return Histograms(rows, n_colour_columns)


@step
def _padded(n_columns: int) -> int:
    return -(-n_columns // _COLUMN_STEP) * _COLUMN_STEP


@stage
def _colour_columns(planes: Array, columns: Array) -> int:
    n_columns = 0
    for channel in range(len(columns)):
        plane, result = raw(planes[channel]), raw(columns[channel])
        darkest, brightest = np.uint8(255), np.uint8(0)
        for i in range(planes[0].size):
            darkest, brightest = min(darkest, plane[i]), max(brightest, plane[i])
        shift: Any = n_columns - (darkest * _COLOUR_BINS >> 8)
        for i in range(planes[0].size):
            result[i] = np.uint8(plane[i] * _COLOUR_BINS >> 8) + np.uint8(shift)
        n_columns = (brightest * _COLOUR_BINS >> 8) + shift + 1
    return n_columns


@stage
def _texture_bins(
    workspace: Workspace, smoothed: Array, pixel_array: Array, bin_array: Array,
    starts: Array, columns: Array,
) -> int:  # fmt: skip
    n_channels, height, width = smoothed.shape
    row, pixels, bins = (
        raw(take(workspace, np.int32, width + LANES)),
        raw(pixel_array),
        raw(bin_array),
    )
    window = take(workspace, np.float32, 3, width + LANES + 2)  # rows with the border repeated
    n_listed = n_columns = starts[0] = 0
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
            highest: Any = np.int32(0)
            for i in range(starts[channel], n_listed):
                highest = max(highest, np.int32(bins[i] & np.int32(255 << 8 * axis)))
            for i in range(_AXIS_BINS):
                is_used = i <= max(highest >> 8 * axis, 1)
                columns[channel, axis, i] = n_columns * is_used
                n_columns += is_used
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


@stage
def _count_colours(labels: Array, colour: Array, rows: Array) -> None:
    label_of, counts, n_columns = raw(labels), raw(rows), rows.shape[1]
    if len(colour) == 3:  # a constant number of channels lets the loop unroll
        _count_channels(label_of, labels.size, raw(colour), wide(3), counts, n_columns)
    else:
        for channel in range(len(colour)):
            _count_channels(label_of, labels.size, raw(colour[channel]), wide(1), counts, n_columns)


@stage
def _count_textures(labels: Array, bins: PixelBins, first_column: int, rows: Array) -> None:
    label_of, counts, n_columns = raw(labels), offset(raw(rows), first_column), rows.shape[1]
    pixels, fours, starts = raw(bins.textured_pixels), raw(bins.textured_bins), bins.textured_starts
    for channel in range(len(starts) - 1):
        column_of = raw(bins.texture_columns[channel])
        for i in range(starts[channel], starts[channel + 1]):
            row, four = offset(counts, label_of[pixels[i]] * n_columns), fours[i]
            for axis in range(_AXES):
                row[column_of[axis * _AXIS_BINS + (four >> 8 * axis & 255)]] += 1


@step
def _count_channels(
    labels: Any, n_pixels: int, colour: Any, n_channels: int, counts: Any, n_columns: int
) -> None:
    for pixel in range(n_pixels):
        row = offset(counts, labels[pixel] * n_columns)
        for channel in range(n_channels):
            row[colour[channel * n_pixels + pixel]] += 1


@stage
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
