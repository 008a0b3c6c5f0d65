"""The paper's colour spaces (section 3.2) and smoothing."""

import math
from functools import cache

import cv2
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel
from selsearch_cli._support.lowlevel import raw
from selsearch_cli.search.workspace import Workspace

_N_CHANNELS = {"RGB": 3, "I": 1, "Lab": 3, "rgI": 3, "HSV": 3, "rgb": 3, "C": 2, "H": 1}
_OPENCV = {"Lab": cv2.COLOR_RGB2Lab, "HSV": cv2.COLOR_RGB2HSV_FULL, "H": cv2.COLOR_RGB2HSV_FULL}
# Channels that are 255 × (weights · RGB) / (R + G + B). Those of C are O1/O3 and O2/O3, shifted
# and stretched from their ranges, ±√(3/2) and −√2 to √2/2, to 0-255.
_RATIOS = {
    "rgb": np.eye(3, dtype=np.float32),
    "rgI": np.eye(3, dtype=np.float32)[:2],
    "C": np.array([[1, 0, 0.5], [1, 1, 0]], np.float32),
}


def convert(rgb: Array, colour_space: str, workspace: Workspace) -> Array:
    """(channels, h, w) uint8 planes of an (h, w, 3) image, each spanning 0-255."""
    planes = workspace.take("planes", np.uint8, 3, *rgb.shape[:2])
    n_channels = _N_CHANNELS[colour_space]
    if colour_space in _OPENCV:
        packed = workspace.take("packed", np.uint8, *rgb.shape)
        cv2.split(cv2.cvtColor(rgb, _OPENCV[colour_space], packed), list(planes))
    elif colour_space in _RATIOS:
        rgb_planes = workspace.take("packed", np.uint8, *planes.shape)
        cv2.split(rgb, list(rgb_planes))
        _ratios(rgb_planes, _RATIOS[colour_space], planes)
    elif colour_space == "RGB":
        cv2.split(rgb, list(planes))
    if colour_space in ("I", "rgI"):
        cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY, planes[n_channels - 1])
    return planes[:n_channels]


def smooth(planes: Array, sigma: float, workspace: Workspace) -> Array:
    """(channels, h, w) float32: the planes under a Gaussian, with the border repeated."""
    smoothed = workspace.take("smoothed", np.float32, *planes.shape)
    taps = _gaussian(sigma)
    for plane, result in zip(planes, smoothed, strict=True):
        cv2.sepFilter2D(plane, cv2.CV_32F, taps, taps, result, borderType=cv2.BORDER_REPLICATE)
    return smoothed


@cache
def _gaussian(sigma: float) -> Array:
    """Taps in 256ths. Every sum is then exact in float32, so all CPUs give the same bits."""
    radius = math.ceil(4 * sigma)
    taps = np.round(256 * cv2.getGaussianKernel(2 * radius + 1, sigma).ravel())
    taps[radius] += 256 - taps.sum()
    return (taps[taps > 0] / 256).astype(np.float32)


@kernel
def _ratios(rgb_planes: Array, weights: Array, planes: Array) -> None:
    red, green, blue = raw(rgb_planes[0]), raw(rgb_planes[1]), raw(rgb_planes[2])
    for channel in range(len(weights)):
        of_red, of_green, of_blue = weights[channel, 0], weights[channel, 1], weights[channel, 2]
        plane = raw(planes[channel])
        for i in range(planes[0].size):
            is_black = np.float32((red[i] | green[i] | blue[i]) == 0)  # black counts as grey
            r, g = np.float32(red[i]) + is_black, np.float32(green[i]) + is_black
            b = np.float32(blue[i]) + is_black
            share = np.float32(255) * (of_red * r + of_green * g + of_blue * b) / (r + g + b)
            plane[i] = np.int32(share + np.float32(0.5))
