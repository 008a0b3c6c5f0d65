"""Centre-surround contrast of boxes, in colour and in edge density, from one integral image."""

import cv2
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli.search.forest import Forest
from selsearch_cli.search.pyramid import ImagePyramid
from selsearch_cli.search.scaling import working_size

_N_MAPS = 4  # Y, Cr, Cb and the gradient
_MAX_MEGAPIXELS = 2  # This bounds the integral image's memory, and keeps its sums within an int32.
_CHROMA_WEIGHT = 2  # Cr and Cb vary less than Y for a difference that looks as large.
_FLAT_GRADIENT = 10  # It is added to both mean gradients, so that noise makes no large ratio.


def box_contrasts(forest: Forest, boxes: Array) -> tuple[Array, Array]:
    """How (n, 4) int32 boxes differ from a ring around each, a quarter of its size wide.

    Returns the distance between their mean colours, and the ratio of their mean gradients, both
    (n,) float32. They are measured at the resolution of the finest segmentation.
    """
    colours, edges = np.empty((2, len(boxes)), np.float32)
    _compare(_integral_maps(forest), boxes, *forest.size, colours, edges)
    return colours, edges


def edge_shapes(forest: Forest, boxes: Array) -> tuple[Array, Array]:
    """The ratio of mean gradients as in `box_contrasts`, and how unevenly they fill each box.

    That is the difference between its left and right halves plus that between its upper and lower
    halves, over its own mean gradient.
    """
    integral = _integral_maps(forest)
    colours, edges, imbalances = np.empty((3, len(boxes)), np.float32)
    _compare(integral, boxes, *forest.size, colours, edges)
    _compare_halves(integral, boxes, *forest.size, imbalances)
    return edges, imbalances


def _integral_maps(forest: Forest) -> Array:
    height, width = forest.finest.shape[:2]
    rgb = ImagePyramid(forest.finest).resized(working_size(width, height, _MAX_MEGAPIXELS))
    maps = np.empty((*rgb.shape[:2], _N_MAPS), np.uint8)
    row, steps = np.empty(3 * (rgb.shape[1] + 2), np.uint8), np.empty(3 * rgb.shape[1], np.int16)
    _add_gradient(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb), row, steps, maps)
    return cv2.integral(maps)


@kernel
def _add_gradient(colours: Array, row: Array, steps: Array, maps: Array) -> None:
    """The gradient is half the sum of absolute central differences, with the border repeated."""
    height, width = colours.shape[:2]
    padded, differences = raw(row), raw(steps)
    for y in range(height):
        level, pixels = raw(colours[y]), raw(maps[y])
        above, below = raw(colours[max(y - 1, 0)]), raw(colours[min(y + 1, height - 1)])
        for i in range(3 * width):
            padded[3 + i] = level[i]
        for i in range(3):
            padded[i], padded[3 * (width + 1) + i] = level[i], level[3 * (width - 1) + i]
        for i in range(3 * width):
            across, down = np.int16(padded[i]) - padded[i + 6], np.int16(above[i]) - below[i]
            differences[i] = abs(np.int16(across)) + abs(np.int16(down))
        for x in range(width):
            chroma = differences[3 * x + 1] + differences[3 * x + 2]
            for channel in range(3):
                pixels[_N_MAPS * x + channel] = level[3 * x + channel]
            gradient = np.int16(differences[3 * x] + _CHROMA_WEIGHT * chroma) >> 1
            pixels[_N_MAPS * x + 3] = min(gradient, 255)


@kernel
def _compare(
    integral: Array, boxes: Array, full_width: int, full_height: int, colours: Array, edges: Array
) -> None:
    height, width = integral.shape[0] - 1, integral.shape[1] - 1
    scale_x, scale_y = width / full_width, height / full_height
    for i in range(len(boxes)):
        x0, x1, left, right = _spans(boxes[i, 0] * scale_x, boxes[i, 2] * scale_x, width)
        y0, y1, top, bottom = _spans(boxes[i, 1] * scale_y, boxes[i, 3] * scale_y, height)
        area = (x1 - x0) * (y1 - y0)
        ring_area = (right - left) * (bottom - top) - area
        if ring_area == 0:  # The box is the whole image.
            colours[i], edges[i] = 0, 1
            continue
        per_inside, per_ring = 1 / area, 1 / ring_area
        squares = 0.0
        for channel in range(_N_MAPS):
            total = _sum(integral, x0, y0, x1, y1, channel)
            inside = total * per_inside
            ring = (_sum(integral, left, top, right, bottom, channel) - total) * per_ring
            if channel < _N_MAPS - 1:
                squares += ((inside - ring) * (_CHROMA_WEIGHT if channel else 1)) ** 2
            else:
                edges[i] = (inside + _FLAT_GRADIENT) / (ring + _FLAT_GRADIENT)
        colours[i] = np.sqrt(squares)


@kernel
def _compare_halves(
    integral: Array, boxes: Array, full_width: int, full_height: int, imbalances: Array
) -> None:
    height, width, gradient = integral.shape[0] - 1, integral.shape[1] - 1, _N_MAPS - 1
    scale_x, scale_y = width / full_width, height / full_height
    for i in range(len(boxes)):
        x0, x1, _, _ = _spans(boxes[i, 0] * scale_x, boxes[i, 2] * scale_x, width)
        y0, y1, _, _ = _spans(boxes[i, 1] * scale_y, boxes[i, 3] * scale_y, height)
        dx, dy = (x1 - x0) // 2, (y1 - y0) // 2  # An odd middle row or column is in neither half.
        left = _sum(integral, x0, y0, x0 + dx, y1, gradient)
        upper = _sum(integral, x0, y0, x1, y0 + dy, gradient)
        across = left - _sum(integral, x1 - dx, y0, x1, y1, gradient)
        down = upper - _sum(integral, x0, y1 - dy, x1, y1, gradient)
        total = _sum(integral, x0, y0, x1, y1, gradient) + _FLAT_GRADIENT * (x1 - x0) * (y1 - y0)
        imbalances[i] = 2 * (abs(across) + abs(down)) / total


@step
def _spans(near: float, far: float, length: int) -> tuple[int, int, int, int]:
    """Along one axis, the ends of a box (at least one pixel) and then those of its ring."""
    first = min(int(near + 0.5), length - 1)
    end = max(int(far + 0.5), first + 1)
    margin = ((end - first) >> 2) + 2
    return first, end, max(first - margin, 0), min(end + margin, length)


@step
def _sum(integral: Array, x0: int, y0: int, x1: int, y1: int, channel: int) -> int:
    stride, sums = integral.shape[1] * _N_MAPS, offset(raw(integral), channel)
    upper, lower = offset(sums, y0 * stride), offset(sums, y1 * stride)
    left, right = x0 * _N_MAPS, x1 * _N_MAPS
    return int(lower[right] - lower[left] - upper[right] + upper[left])
