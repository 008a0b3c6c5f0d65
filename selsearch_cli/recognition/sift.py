"""Unoriented SIFT (Lowe 2004, section 6), read from filtered planes of gradient orientation.

Overlapping descriptors share their cells, so the planes are filtered once and a descriptor is
16 look-ups. Its 128 numbers are 4 rows × 4 columns of cells × 8 directions.
"""

import math

import cv2
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import float_kernel, kernel

CELLS = 4
DIRECTIONS = 8
LENGTH = CELLS * CELLS * DIRECTIONS
_CLIP = 0.2
_PATCH_SIGMA, _PATCH_SIDE = 1.2, 28  # room for the cells, their soft edges and the blur

# Lowe's Gaussian window, taken as constant within a cell.
_ALONG = np.exp(-((np.arange(CELLS) - 1.5) ** 2) / (2 * (CELLS / 2) ** 2))
_WINDOW = np.outer(_ALONG, _ALONG).repeat(DIRECTIONS).astype(np.float32)


def cell_side(sigma: float) -> int:
    """Lowe's three sigmas, in whole pixels."""
    return max(1, round(3 * sigma))


def grid_shape(height: int, width: int, step: int) -> tuple[int, int]:
    """Rows and columns of the points whose centres, (index + 0.5) × step, lie in the image."""
    return max(1, math.ceil(height / step - 0.5)), max(1, math.ceil(width / step - 0.5))


class DenseSift:
    """The descriptors of an image on a grid, made when they are asked for.

    `channels` is (n_channels, height, width), in grey levels of 0 to 255. Each channel's 128
    numbers have length 1, but shrink towards 0 where the gradient is under `min_contrast` levels a
    pixel, so that noise is not blown up. `root` gives RootSIFT (Arandjelović and Zisserman 2012).
    """

    def __init__(
        self, channels: Array, sigma: float, step: int, min_contrast: float = 0, root: bool = False
    ) -> None:
        cell = cell_side(sigma)
        spacing = math.gcd(cell, step)  # the coarsest lattice that holds every cell's centre
        self.shape = grid_shape(channels.shape[1], channels.shape[2], step)
        # Point 0's first cell is centred on lattice node `step / spacing`.
        origin = step / 2 - 1.5 * cell - step
        nodes = [((n + 2) * step + 3 * cell) // spacing + 2 for n in self.shape]
        self._planes = np.zeros((len(channels), *nodes, DIRECTIONS), np.float32)
        for channel, planes in zip(channels, self._planes, strict=True):
            _fill_planes(planes, channel, sigma, cell, spacing, origin)
        self._strides = step // spacing, cell // spacing
        self._min_length = max(min_contrast * float(np.linalg.norm(_WINDOW[::DIRECTIONS])), 1e-4)
        self._root = root

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1]

    def at(self, points: Array) -> Array:
        """(n, 128 × n_channels) float32 for (n,) points of the grid, numbered row by row."""
        rows, columns = np.unravel_index(points, self.shape)
        point_stride, cell_stride = self._strides
        tops, lefts = (rows + 1) * point_stride, (columns + 1) * point_stride
        return _describe(self._planes, tops, lefts, cell_stride, self._min_length, self._root)


def keypoint_sift(grey: Array, keypoints: Array, root: bool = False) -> Array:
    """(n, 128) float32 for (n, 3) keypoints x, y, radius of a (height, width) grey image.

    x and y are pixel indices, whole or not. The 4 × 4 cells span twice the radius.
    """
    if not len(keypoints):
        return np.empty((0, LENGTH), np.float32)
    pyramid: list[Array] = [grey.astype(np.float32)]
    middle = (_PATCH_SIDE - 1) / 2
    patches = np.empty((len(keypoints), _PATCH_SIDE, _PATCH_SIDE), np.float32)
    for patch, (x, y, radius) in zip(patches, np.asarray(keypoints).tolist(), strict=True):
        zoom = 2 * radius / (CELLS * cell_side(_PATCH_SIGMA))
        level = max(0, round(math.log2(zoom)))  # sampling a finer level would alias
        while len(pyramid) <= level:
            pyramid.append(cv2.pyrDown(pyramid[-1]))
        to_image = np.array([[zoom, 0, x - zoom * middle], [0, zoom, y - zoom * middle]])
        patch[:] = cv2.warpAffine(
            pyramid[level],
            to_image / 2**level,
            patch.shape,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
    # Stacked, the patches are one image whose grid has a point at the centre of each.
    stacked = DenseSift(patches.reshape(1, -1, _PATCH_SIDE), _PATCH_SIGMA, _PATCH_SIDE, root=root)
    return stacked.at(np.arange(len(keypoints)))


def _fill_planes(
    planes: Array, channel: Array, sigma: float, cell: int, spacing: int, origin: float
) -> None:
    """Write each lattice node's mean gradient by direction, over a tent that reaches one cell."""
    smooth = cv2.GaussianBlur(channel.astype(np.float32, copy=False), (0, 0), sigma)
    dx, dy = (cv2.Sobel(smooth, cv2.CV_32F, *axis, ksize=1, scale=0.5) for axis in ((1, 0), (0, 1)))
    _spread(planes, *cv2.cartToPolar(dx, dy), (0.5 - origin) / spacing, 1 / spacing)
    # A tent one cell wide is exactly a sum of the lattice's narrower tents.
    reach = cell // spacing
    tent = (1 - np.abs(np.arange(1 - reach, reach)) / reach) / cell
    cv2.sepFilter2D(planes, -1, tent, tent, dst=planes, borderType=cv2.BORDER_CONSTANT)


@kernel
def _spread(planes: Array, magnitude: Array, angle: Array, first: float, pitch: float) -> None:
    """Share each pixel's gradient linearly among 2 × 2 nodes and 2 directions.

    Pixel i of a row or column lies at node `first + i * pitch`.
    """
    width = magnitude.shape[1]
    lefts, to_right = np.empty(width, np.uint32), np.empty(width, np.float32)
    for x in range(width):
        lefts[x] = (first + x * pitch) // 1 * DIRECTIONS
        to_right[x] = (first + x * pitch) % 1
    nodes = planes.reshape(len(planes), -1)
    line = np.zeros(nodes.shape[1], np.float32)
    last, right = np.uint32(DIRECTIONS - 1), np.uint32(DIRECTIONS)
    for y in range(len(magnitude)):
        for x in range(width):
            turn = angle[y, x] * np.float32(DIRECTIONS / (2 * math.pi))
            low = np.uint32(turn)
            upper = magnitude[y, x] * (turn - np.float32(low))
            lower = magnitude[y, x] - upper
            a, b = lefts[x] + (low & last), lefts[x] + ((low + np.uint32(1)) & last)
            line[a] += lower - lower * to_right[x]
            line[b] += upper - upper * to_right[x]
            line[a + right] += lower * to_right[x]
            line[b + right] += upper * to_right[x]
        top, down = int(first + y * pitch), np.float32((first + y * pitch) % 1)
        above, below = nodes[top], nodes[top + 1]
        for i in range(len(line)):
            above[i] += line[i] - line[i] * down
            below[i] += line[i] * down
            line[i] = 0


@float_kernel
def _describe(
    planes: Array, tops: Array, lefts: Array, stride: int, min_length: float, root: bool
) -> Array:
    """Gather cells `stride` nodes apart, then normalise, clip and normalise again."""
    n_channels, height, width, _ = planes.shape
    described = np.empty((len(tops), n_channels * LENGTH), np.float32)
    source, target = planes.reshape(-1), described.reshape(-1)
    values = np.empty(LENGTH, np.float32)
    for point in range(len(tops)):
        for channel in range(n_channels):
            for cell in range(CELLS * CELLS):
                row = channel * height + tops[point] + cell // CELLS * stride
                node = np.uint64((row * width + lefts[point] + cell % CELLS * stride) * DIRECTIONS)
                for direction in range(DIRECTIONS):
                    values[cell * DIRECTIONS + direction] = source[node + np.uint64(direction)]
            squares = np.float32(0)
            for i in range(LENGTH):
                values[i] *= _WINDOW[i]
                squares += values[i] * values[i]
            length = np.sqrt(squares)
            ceiling, squares = np.float32(_CLIP) * length, np.float32(1e-30)
            for i in range(LENGTH):
                value = min(max(values[i], np.float32(0)), ceiling)
                values[i] = np.sqrt(value) if root else value
                squares += values[i] * values[i]
            scale = np.float32(min(length / min_length, 1)) / np.sqrt(squares)
            start = np.uint64((point * n_channels + channel) * LENGTH)
            for i in range(LENGTH):
                target[start + np.uint64(i)] = values[i] * scale
    return described
