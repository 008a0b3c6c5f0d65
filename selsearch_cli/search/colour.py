"""The paper's colour spaces (section 3.2) and smoothing."""

import math

import cv2
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import stage
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli._support.workspace import Workspace, take

_OPENCV = {"Lab": cv2.COLOR_RGB2Lab, "HSV": cv2.COLOR_RGB2HSV_FULL, "H": cv2.COLOR_RGB2HSV_FULL}
# A channel is a weighted sum of three others, and a flag. With it, the channel is 255 × that sum
# over R + G + B. Those of C are O1/O3 and O2/O3, shifted and stretched from their ranges, ±√(3/2)
# and −√2 to √2/2, to 0-255. The weights of grey are in 32,768ths, so that its sum is exact.
_COPIES = [(1, 0, 0, False), (0, 1, 0, False), (0, 0, 1, False)]
_SHARES = [(1, 0, 0, True), (0, 1, 0, True), (0, 0, 1, True)]
_GREY = (9798 / 32768, 19235 / 32768, 3735 / 32768, False)
_CHANNELS = {
    "RGB": _COPIES,
    "I": [_GREY],
    "Lab": _COPIES,
    "rgI": [*_SHARES[:2], _GREY],
    "HSV": _COPIES,
    "rgb": _SHARES,
    "C": [(1, 0, 0.5, True), (1, 1, 0, True)],
    "H": _COPIES[:1],
}


def source_pixels(rgb: Array, colour_space: str) -> Array:
    """The (h, w, 3) uint8 array from which `planes_of` makes the channels of a colour space."""
    if colour_space in _OPENCV:
        return cv2.cvtColor(rgb, _OPENCV[colour_space])
    return rgb if rgb.flags.carray else rgb.copy()


def channels_of(colour_space: str) -> Array:
    """(channels, 4) float32: a colour space as `planes_of` reads it."""
    return np.array(_CHANNELS[colour_space], np.float32)


def gaussian(sigma: float) -> Array:
    """Taps from the centre outwards, in 256ths. Every sum is then exact, on all CPUs."""
    radius = math.ceil(4 * sigma)
    taps = np.round(256 * cv2.getGaussianKernel(2 * radius + 1, sigma).ravel())
    taps[radius] += 256 - taps.sum()
    return np.trim_zeros(taps[radius:], "b").astype(np.int16)


@stage
def planes_of(workspace: Workspace, pixels: Array, channels: Array) -> Array:
    """(channels, h, w) uint8 planes, each spanning 0-255."""
    height, width, _ = pixels.shape
    planes = take(workspace, np.uint8, len(channels), height, width)
    sources, n_pixels = raw(take(workspace, np.uint8, pixels.size)), height * width
    for i in range(n_pixels):
        for source in range(3):
            sources[source * n_pixels + i] = raw(pixels)[3 * i + source]
    red, green, blue = sources, offset(sources, n_pixels), offset(sources, 2 * n_pixels)
    for channel in range(len(channels)):
        of_red, of_green, of_blue = channels[channel, 0], channels[channel, 1], channels[channel, 2]
        plane, is_share = offset(raw(planes), channel * n_pixels), channels[channel, 3] > 0
        if not is_share and max(of_red, of_green, of_blue) == 1:
            copied = offset(sources, int(of_green + 2 * of_blue) * n_pixels)
            for i in range(n_pixels):
                plane[i] = copied[i]
            continue
        for i in range(n_pixels):
            # A share of black is that of grey.
            is_black = np.float32(is_share & ((red[i] | green[i] | blue[i]) == 0))
            r, g = np.float32(red[i]) + is_black, np.float32(green[i]) + is_black
            b = np.float32(blue[i]) + is_black
            total = of_red * r + of_green * g + of_blue * b
            value = np.float32(255) * total / (r + g + b) if is_share else total
            plane[i] = np.int32(value + np.float32(0.5))
    return planes


@stage
def smooth(workspace: Workspace, planes: Array, taps: Array) -> Array:
    """(channels, h, w) float32: the planes under a `gaussian`, with the border repeated."""
    (n_channels, height, width), radius = planes.shape, len(taps) - 1
    smoothed = take(workspace, np.float32, n_channels, height, width)
    row = offset(raw(take(workspace, np.uint16, width + 2 * radius)), radius)
    for channel in range(n_channels):
        plane = offset(raw(planes), channel * height * width)
        for y in range(height):
            level, tap = offset(plane, y * width), taps[0]
            for x in range(width):
                row[x] = tap * level[x]
            for distance in range(1, radius + 1):
                above, tap = offset(plane, max(y - distance, 0) * width), taps[distance]
                below = offset(plane, min(y + distance, height - 1) * width)
                for x in range(width):
                    row[x] += tap * (np.int16(above[x]) + below[x])
            result = offset(raw(smoothed), (channel * height + y) * width)
            for x in range(width):
                result[x] = 0
            for distance in range(1, radius + 1):
                row[-distance], row[width - 1 + distance] = row[0], row[width - 1]
            for dx in range(-radius, radius + 1):
                share = np.float32(taps[abs(dx)] / 256**2)
                for x in range(width):
                    result[x] += share * np.float32(row[x + dx])
    return smoothed
