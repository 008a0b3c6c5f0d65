"""The pixel graph of a colour space, sorted by weight once for every k."""

from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import offset, prefetch, raw
from selsearch_cli.search.workspace import Workspace

# Weights are rounded to whole steps, so that a counting sort can order them. Coarser steps stop
# large regions too soon: 16 per grey level give a sixth more regions than exact weights, 64 give
# 3% more.
STEPS_PER_LEVEL = 64
N_WEIGHTS = int(STEPS_PER_LEVEL * 255 * 3**0.5) + 2
PADDING = 40  # spare codes at the end, for loops that look ahead
# (dy, dx) to the neighbours that follow a pixel; the first two give 4 neighbours.
_DIRECTIONS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])


class Edges(NamedTuple):
    """Edges of weight `weights[i]` are `codes[starts[i]:starts[i + 1]]`, in rising order of code.

    A code, uint32, is 4 × pixel + direction; it joins `pixel` to `pixel + strides[direction]`.
    """

    codes: Array
    weights: Array
    starts: Array
    strides: Array
    shape: tuple[int, int]


def sorted_edges(smoothed: Array, neighbours: int, workspace: Workspace) -> Edges:
    """Weigh edges by Euclidean distance in (channels, h, w) planes, as if there were three."""
    _, height, width = smoothed.shape
    directions = _DIRECTIONS[: neighbours // 2]
    weights = workspace.take("weights", np.uint16, len(directions), height, width)
    _weigh(smoothed, directions, weights)
    codes = workspace.take("codes", np.uint32, weights.size + PADDING)
    codes[-PADDING:] = 0
    cursors = workspace.take("cursors", np.uint32, N_WEIGHTS + 1)
    cursors.fill(0)
    occurring, starts = workspace.take("weight runs", np.int64, 2, N_WEIGHTS + 1)
    n_occurring = _counting_sort(weights, cursors, occurring, starts, codes)
    strides = _DIRECTIONS @ (width, 1)
    return Edges(codes, occurring[:n_occurring], starts, strides, (height, width))


@kernel
def _weigh(smoothed: Array, directions: Array, weights: Array) -> None:
    n_channels, height, width = smoothed.shape
    n_pixels = height * width
    for direction in range(len(directions)):
        dy, dx = directions[direction, 0], directions[direction, 1]
        stride, result = dy * width + dx, raw(weights[direction])
        # The image as one long row; a constant number of channels lets the loop vectorise.
        if n_channels == 3:
            _distances(raw(smoothed), 3, n_pixels, stride, result)
        elif n_channels == 2:
            _distances(raw(smoothed), 2, n_pixels, stride, result)
        else:
            _distances(raw(smoothed), 1, n_pixels, stride, result)
        # Edges that leave the image sort behind all others.
        for x in range(width * dy):
            result[n_pixels - width + x] = N_WEIGHTS
        for y in range(height * abs(dx)):
            result[y * width + (width - 1) * (dx > 0)] = N_WEIGHTS


@step
def _distances(planes: Any, n_channels: int, n_pixels: int, stride: int, result: Any) -> None:
    gain = np.float32(3 * STEPS_PER_LEVEL**2 / n_channels)
    for i in range(n_pixels - stride):
        squared = np.float32(0)
        for channel in range(n_channels):
            plane = offset(planes, channel * n_pixels)
            difference = plane[i] - plane[i + stride]
            squared += difference * difference
        result[i] = np.int32(np.sqrt(gain * squared) + np.float32(0.5))


@kernel
def _counting_sort(
    weights: Array, cursor_array: Array, occurring: Array, starts: Array, codes: Array
) -> int:
    """Sort edges into `codes` by weight, stably. Returns how many different weights occur."""
    weight_of, cursors, n_pixels = raw(weights), raw(cursor_array), weights[0].size
    for edge in range(weights.size):
        cursors[weight_of[edge]] += 1
    n_occurring = n_edges = 0
    for weight in range(N_WEIGHTS + 1):
        raw(occurring)[n_occurring], raw(starts)[n_occurring] = weight, n_edges
        count, cursors[weight] = cursors[weight], n_edges
        n_occurring += (count > 0) & (weight < N_WEIGHTS)
        n_edges += count
    for pixel in range(n_pixels):
        for direction in range(len(weights)):
            weight = weight_of[direction * n_pixels + pixel]
            place = cursors[weight]
            raw(codes)[place] = 4 * pixel + direction
            cursors[weight] = place + 1
            # The CPU's own prefetcher cannot follow this many streams of writes.
            prefetch(raw(codes), place + 16)
    return n_occurring
