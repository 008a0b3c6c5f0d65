"""The pixel graph of a colour space, sorted by weight once for every k."""

from typing import Any, NamedTuple

import numpy as np

from selsearch_cli.arrays import Array
from selsearch_cli.jit import kernel, step
from selsearch_cli.search.lowlevel import offset, raw
from selsearch_cli.search.workspace import Workspace

# Weights are rounded to whole steps, so that a counting sort can order them.
STEPS_PER_LEVEL = 16
N_WEIGHTS = int(STEPS_PER_LEVEL * 255 * 3**0.5) + 2
PADDING = 24  # spare codes at the end, for loops that look ahead
# (dy, dx) to the neighbours that follow a pixel; the first two give 4 neighbours.
_DIRECTIONS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])


class Edges(NamedTuple):
    """Edges of weight w are `codes[starts[w]:starts[w + 1]]`, in rising order of code.

    A code, uint32, is 4 × pixel + direction; it joins `pixel` to `pixel + strides[direction]`.
    """

    codes: Array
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
    starts = np.zeros(N_WEIGHTS + 3, np.int64)
    _counting_sort(weights, starts, codes)
    return Edges(codes, starts[: N_WEIGHTS + 1], _DIRECTIONS @ (width, 1), (height, width))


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
def _counting_sort(weights: Array, starts: Array, codes: Array) -> None:
    n_pixels = weights[0].size
    if len(weights) == 2:
        _sort_directions(raw(weights), 2, n_pixels, raw(starts), raw(codes))
    else:
        _sort_directions(raw(weights), 4, n_pixels, raw(starts), raw(codes))


@step
def _sort_directions(
    weights: Any, n_directions: int, n_pixels: int, starts: Any, codes: Any
) -> None:
    # Counts go two places up, so that the cursors, one place up, end as the starts.
    counts, cursors = offset(starts, 2), offset(starts, 1)
    for pixel in range(n_pixels):
        for direction in range(n_directions):
            counts[weights[direction * n_pixels + pixel]] += 1
    for weight in range(N_WEIGHTS):
        counts[weight + 1] += counts[weight]
    for pixel in range(n_pixels):
        for direction in range(n_directions):
            weight = weights[direction * n_pixels + pixel]
            place = cursors[weight]
            codes[place] = 4 * pixel + direction
            cursors[weight] = place + 1
