"""The pixel graph of a colour space, sorted by weight once for every k.

A third of the edges among 8 neighbours can be left out, as no segmentation would merge along them.
Take a triangle u, v, x in which u–v is sorted last, and u–x is the lightest edge at x and weighs at
most k. When u–x has its turn, x cannot refuse it. So either u's component refuses, and then it
refuses u–v too, or x joins it, and x–v settles the matter before u–v has its turn. When small
regions are merged, too, u–x and x–v leave nothing for u–v to do.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import stage, step
from selsearch_cli._support.lanes import LANES, below, compress, differ, first_lanes
from selsearch_cli._support.lowlevel import offset, prefetch, raw, wide
from selsearch_cli._support.workspace import Workspace, mark, release, take

# Weights are rounded to whole steps, so that a counting sort can order them. Coarser steps stop
# large regions too soon: 16 per grey level give a sixth more regions than exact weights, 64 give
# 3% more.
STEPS_PER_LEVEL = 64
_NO_EDGE = int(STEPS_PER_LEVEL * 255 * 3**0.5) + 2  # a weight above all others
_BLOCK = 512  # pixels or edges that are worked on at a time
_STROKE = 16  # equal weights that are written at once
# (dy, dx) to the neighbours that follow a pixel; the first two give 4 neighbours.
_DIRECTIONS = [(0, 1), (1, 0), (1, 1), (1, -1)]


class Edges(NamedTuple):
    """The first `n_edges` int32 `codes` and int16 `weights`, by rising weight and then code.

    A code is 4 × pixel + direction, in an image of `shape`. `ends_of` reads it.
    """

    codes: Array
    weights: Array
    n_edges: int
    shape: tuple[int, int]


@step
def ends_of(code: Any, width: Any) -> Any:
    """The two pixels of an edge. The arithmetic stays in int32, so that it vectorises well."""
    pixel, direction = np.int32(code >> 2), np.int32(code & 3)
    dx = np.int32(1 - (direction & 1) - (direction == 3))
    return pixel, np.int32(pixel + dx + (width if direction else np.int32(0)))


def _triangles() -> Array:
    """(12, 4, 3): for each triangle on an edge u–v, the places of u–v, u–x, x–v and x.

    A place is dy and dx from u, and a plane of `_weigh`. Places of edges sort as their codes do.
    """

    def place(*ends: tuple[int, ...]) -> tuple[int, int, int]:
        (y, x), (to_y, to_x) = sorted(ends)
        return y, x, _DIRECTIONS.index((to_y - y, to_x - x))

    return np.array([
        (place((0, 0), v), place((0, 0), x), place(x, v), (*x, len(_DIRECTIONS)))
        for v, x in product(_DIRECTIONS, product((-1, 0, 1), repeat=2))
        if any(x) and max(abs(x[0] - v[0]), abs(x[1] - v[1])) == 1
    ])  # fmt: skip


_TRIANGLES = _triangles()
# 1 where u–x or x–v would be sorted after u–v if they weighed the same.
_LATER = np.array([(ux > uv, xv > uv) for uv, ux, xv, _ in _TRIANGLES.tolist()], np.int16)


@stage
def sorted_edges(workspace: Workspace, smoothed: Array, neighbours: int, tolerance: int) -> Edges:
    """The edges of (channels, h, w) planes that matter if k is `tolerance` steps or more.

    Their weight is the Euclidean distance, as if there were three channels.
    """
    (_, height, width), n_directions = smoothed.shape, neighbours // 2
    room = n_directions * height * width + _STROKE
    codes, weights = take(workspace, np.int32, room), take(workspace, np.int16, room)
    top = mark(workspace)
    planes = take(workspace, np.int16, n_directions + 1, height * width + 2 * (width + 1))
    _weigh(smoothed, planes)
    listed = take(workspace, np.int32, 2, room)
    n_edges = _list_edges(workspace, planes, width, min(tolerance, _NO_EDGE - 1), listed)
    _counting_sort(workspace, listed, n_edges, codes, weights)
    release(workspace, top)
    return Edges(codes, weights, n_edges, (height, width))


@stage
def _weigh(smoothed: Array, planes: Array) -> None:
    """A plane for each direction and, with 8 neighbours, the lightest edge at each pixel.

    Each is the image as one long row between margins, with _NO_EDGE where there is none.
    """
    n_channels, height, width = smoothed.shape
    n_pixels, margin = height * width, width + 1
    for i in range(planes.size):
        raw(planes)[i] = _NO_EDGE
    lightest = offset(raw(planes[-1]), margin)
    for direction in range(len(planes) - 1):
        stride = ends_of(direction, width)[1]
        result, dx = offset(raw(planes[direction]), margin), stride - width * (direction > 0)
        # A constant number of channels lets the loop vectorise.
        if n_channels == 3:
            _distances(raw(smoothed), wide(3), n_pixels, stride, result)
        elif n_channels == 2:
            _distances(raw(smoothed), wide(2), n_pixels, stride, result)
        else:
            _distances(raw(smoothed), wide(1), n_pixels, stride, result)
        for y in range(height * abs(dx)):
            result[y * width + (width - 1) * (dx > 0)] = _NO_EDGE
        for i in range(n_pixels if len(planes) > 3 else 0):
            lightest[i] = min(lightest[i], result[i], result[i - stride])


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


@stage
def _list_edges(
    workspace: Workspace, planes: Array, width: int, tolerance: int, listed: Array
) -> int:
    """Put the weights and the codes of the edges that matter in the two rows of `listed`."""
    n_directions, plane_size, margin = len(planes) - 1, planes.shape[1], width + 1
    block = raw(take(workspace, np.int16, 4 * _BLOCK))
    mixed, n_edges = raw(take(workspace, np.int32, 4 * _BLOCK)), 0
    for i in range(4 * _BLOCK):
        block[i] = _NO_EDGE
    for first in range(0, plane_size - 2 * margin, _BLOCK):
        n_pixels = min(_BLOCK, plane_size - 2 * margin - first)
        here = offset(raw(planes), margin + first)
        for direction in range(n_directions):
            for i in range(n_pixels):
                block[direction * _BLOCK + i] = here[direction * plane_size + i]
        for row in range(len(_TRIANGLES) if n_directions == 4 else 0):
            weights = offset(block, _TRIANGLES[row, 0, 2] * _BLOCK)
            to_u = offset(here, _offset_of(_TRIANGLES[row, 1], plane_size, width))
            to_v = offset(here, _offset_of(_TRIANGLES[row, 2], plane_size, width))
            lightest = offset(here, _offset_of(_TRIANGLES[row, 3], plane_size, width))
            later_u, later_v = _LATER[row, 0], _LATER[row, 1]
            for i in range(n_pixels):
                joins = min(to_u[i], to_v[i]) <= min(lightest[i], np.int16(tolerance))
                is_last = (
                    max(np.int16(to_u[i] + later_u), np.int16(to_v[i] + later_v)) <= weights[i]
                )
                weights[i] = np.int16(_NO_EDGE) if joins & is_last else weights[i]
        for i in range(n_pixels):
            for direction in range(4):
                mixed[4 * i + direction] = block[direction * _BLOCK + i]
        for i in range(0, 4 * n_pixels, LANES):
            kept = below(offset(mixed, i), _NO_EDGE) & first_lanes(4 * n_pixels - i)
            compress(offset(raw(listed), n_edges), offset(mixed, i), kept)
            n_edges += compress(offset(raw(listed), listed.shape[1] + n_edges), 4 * first + i, kept)
    return n_edges


@step
def _offset_of(place: Array, plane_size: int, width: int) -> Any:
    return place[0] * width + place[1] + place[2] * plane_size


@stage
def _counting_sort(
    workspace: Workspace, listed: Array, n_edges: int, codes: Array, weights: Array
) -> None:
    """Sort the listed edges by weight, stably."""
    weight_of, code_of = raw(listed[0]), raw(listed[1])
    heaviest = np.int32(0)
    for edge in range(n_edges):
        heaviest = max(heaviest, weight_of[edge])
    cursors = raw(take(workspace, np.int32, heaviest + LANES))
    for weight in range(heaviest + LANES):
        cursors[weight] = 0
    for edge in range(n_edges):
        cursors[weight_of[edge]] += 1
    occurring, n_occurring, start = raw(take(workspace, np.int32, heaviest + LANES)), 0, 0
    for weight in range(0, heaviest + 1, LANES):
        occurs = differ(offset(cursors, weight), 0)
        n_occurring += compress(offset(occurring, n_occurring), weight, occurs)
    for place in range(n_occurring):
        weight = wide(occurring[place])
        count, cursors[weight] = cursors[weight], start
        # Whole strokes make this loop predictable. The next weight paints over the excess.
        for i in range(count + _STROKE - 1 & -_STROKE):
            raw(weights)[start + i] = weight
        start += count
    for first in range(0, n_edges, _BLOCK):
        end = min(first + _BLOCK, n_edges)
        for edge in range(first, end):
            weight = weight_of[edge]
            place = weight_of[edge] = cursors[weight]
            cursors[weight] = place + 1
            prefetch(raw(codes), place)
        for edge in range(first, end):
            raw(codes)[weight_of[edge]] = code_of[edge]
