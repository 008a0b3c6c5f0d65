"""Starting regions by Felzenszwalb and Huttenlocher's graph segmentation (IJCV 2004).

A component that refuses an edge refuses all later ones, as they weigh no less. We call it closed.
The union-find has three ranges of nodes: closed components, open ones, and the pixels. The lowest
node of a union becomes its root. So roots lie close together in memory, a root's number alone says
whether it is closed, and each parent comes before its children.

Edges are taken in blocks. First their ends are looked up, without branches, so that the loads
overlap. Only those between two open components then go one by one, and nearly all of them merge.
"""

from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lanes import LANES, below, compress, differ, first_lanes
from selsearch_cli._support.lowlevel import choose, offset, raw, wide
from selsearch_cli.search.edges import STEPS_PER_LEVEL, Edges, ends_of
from selsearch_cli.search.workspace import Workspace

_BLOCK = 128  # edges looked up at a time
_ROW = _BLOCK + LANES
_N_ROWS = 6


def segment(edges: Edges, k: float, min_region: int, workspace: Workspace) -> tuple[Array, int]:
    """An (h, w) int32 map of regions numbered in no special order, and their number."""
    n_pixels = edges.shape[0] * edges.shape[1]
    first_pixel = n_pixels + n_pixels // 2 + 1
    parents = workspace.take("parents", np.int32, first_pixel + n_pixels)
    # Each component's size and heaviest edge. The last row serves all lone pixels.
    measures = workspace.take("measures", np.int32, first_pixel + 1, 2)
    refused = workspace.take("refused", np.int32, 2, len(edges.codes) + LANES)
    block = workspace.take("block", np.int32, _N_ROWS, _ROW)
    n_closed, end_of_open, n_refused = _merge_similar(
        edges.codes, edges.weights, edges.shape[1], int(k * STEPS_PER_LEVEL),
        parents, measures, refused, block,
    )  # fmt: skip
    _merge_small(refused, n_refused, min_region, parents, measures, block)
    n_regions = _label(parents, (0, n_pixels, first_pixel), (n_closed, end_of_open, len(parents)))
    return parents[first_pixel:].reshape(edges.shape), n_regions


@kernel
def _merge_similar(
    codes: Array, weights: Array, width: int, tolerance: int,
    parent_array: Array, measure_array: Array, refused: Array, block: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Merge along each edge that both ends accept, and list the ends of the others in `refused`.

    Returns where the closed and the open components end, and the number of refused edges.
    """
    parents, measures = raw(parent_array), raw(measure_array)
    first_pixel = len(measure_array) - 1
    first_open = len(parent_array) - first_pixel
    for pixel in range(first_pixel, len(parent_array)):
        parents[pixel] = pixel
    measures[2 * first_pixel], measures[2 * first_pixel + 1] = 1, 0
    firsts, seconds, refusals = raw(block[0]), raw(block[1]), raw(block[2])
    open_firsts, open_seconds, places = raw(block[3]), raw(block[4]), raw(block[5])
    next_closed, next_open, n_refused = 0, first_open, 0
    for start in range(0, len(codes), _BLOCK):
        n_edges, n_open = min(_BLOCK, len(codes) - start), 0
        for i in range(n_edges):
            first, second = ends_of(raw(codes)[start + i], np.int32(width))
            firsts[i], seconds[i] = first_pixel + first, first_pixel + second
        _climb(parents, firsts, seconds, n_edges)
        for i in range(0, n_edges, LANES):
            a, b = offset(firsts, i), offset(seconds, i)
            apart = differ(a, b) & first_lanes(n_edges - i)
            closed = below(a, first_open) | below(b, first_open)
            refusals[i // LANES], is_open = apart & closed, apart & ~closed
            compress(offset(open_firsts, n_open), a, is_open)
            compress(offset(open_seconds, n_open), b, is_open)
            n_open += compress(offset(places, n_open), i, is_open)
        for i in range(n_open):
            a, b = _root(parents, open_firsts[i]), _root(parents, open_seconds[i])
            if a == b:
                continue
            place = places[i]
            weight = raw(weights)[start + place]
            size_a, heaviest_a = _measures_of(measures, a, first_pixel)
            size_b, heaviest_b = _measures_of(measures, b, first_pixel)
            # The paper's test, weight ≤ heaviest + k / size, without the division.
            excess_a, excess_b = (weight - heaviest_a) * size_a, (weight - heaviest_b) * size_b
            if max(excess_a, excess_b) <= tolerance:
                root = min(a, b, next_open)
                next_open += root == next_open
                parents[a] = parents[b] = parents[root] = root
                measures[2 * root], measures[2 * root + 1] = size_a + size_b, weight
                continue
            refusals[place // LANES] |= 1 << place % LANES
            if min(a, b) >= first_open:
                root, next_closed = next_closed, next_closed + 1
                parents[choose(excess_a > excess_b, a, b)] = parents[root] = root
                measures[2 * root] = choose(excess_a > excess_b, size_a, size_b)
                measures[2 * root + 1] = -1 - tolerance  # With this it fails every test.
        for i in range(0, n_edges, LANES):
            target, mask = offset(raw(refused), n_refused), refusals[i // LANES]
            compress(target, offset(firsts, i), mask)
            n_refused += compress(offset(target, refused.shape[1]), offset(seconds, i), mask)
    return next_closed, next_open, n_refused


@kernel
def _merge_small(
    refused: Array, n_refused: int, min_region: int,
    parent_array: Array, measure_array: Array, block: Array,
) -> None:  # fmt: skip
    """Merge along each refused edge, lightest first, that has a region under `min_region`."""
    parents, measures, first_pixel = raw(parent_array), raw(measure_array), len(measure_array) - 1
    sizes, places = raw(block[0]), raw(block[1])
    for start in range(0, n_refused, _BLOCK):
        n_edges, n_small = min(_BLOCK, n_refused - start), 0
        firsts = offset(raw(refused), start)
        seconds = offset(firsts, refused.shape[1])
        _climb(parents, firsts, seconds, n_edges)
        for i in range(n_edges):
            size_a, _ = _measures_of(measures, firsts[i], first_pixel)
            sizes[i] = min(size_a, _measures_of(measures, seconds[i], first_pixel)[0])
        for i in range(0, n_edges, LANES):
            apart = differ(offset(firsts, i), offset(seconds, i)) & first_lanes(n_edges - i)
            small = below(offset(sizes, i), min_region)
            n_small += compress(offset(places, n_small), i, apart & small)
        for i in range(n_small):
            a, b = _root(parents, firsts[places[i]]), _root(parents, seconds[places[i]])
            size_a, _ = _measures_of(measures, a, first_pixel)
            size_b, _ = _measures_of(measures, b, first_pixel)
            merges, root, other = (
                (a != b) & (min(size_a, size_b) < min_region),
                min(a, b),
                max(a, b),
            )
            parents[other] = choose(merges, root, other)
            measures[2 * root] += choose(merges, choose(a < b, size_b, size_a), 0)


@kernel
def _label(parent_array: Array, starts: tuple[int, ...], ends: tuple[int, ...]) -> int:
    """Replace the parents in these ranges by the numbers of their components, and count those."""
    parents, n_regions = raw(parent_array), 0
    for i in range(len(starts)):
        for node in range(starts[i], ends[i]):
            if parents[node] == node:
                parents[node] = n_regions
                n_regions += 1
            else:
                parents[node] = parents[parents[node]]
    return n_regions


@step
def _climb(parents: Any, firsts: Any, seconds: Any, n_edges: int) -> None:
    """Replace the ends by their third ancestors, which are nearly always their roots."""
    for i in range(n_edges):
        a, b = firsts[i], seconds[i]
        top_a, top_b = parents[parents[parents[a]]], parents[parents[parents[b]]]
        parents[a] = firsts[i] = top_a
        parents[b] = seconds[i] = top_b


@step
def _root(parents: Any, start: int) -> int:
    node = wide(start)
    while parents[node] != node:  # path halving
        parents[node] = parents[parents[node]]
        node = wide(parents[node])
    return node


@step
def _measures_of(measures: Any, root: int, first_pixel: int) -> tuple[int, int]:
    row = offset(measures, 2 * min(root, first_pixel))
    return wide(row[0]), wide(row[1])
