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
from selsearch_cli._support.jit import stage, step
from selsearch_cli._support.lanes import LANES, below, compress, differ, first_lanes
from selsearch_cli._support.lowlevel import choose, offset, prefetch, raw, wide
from selsearch_cli._support.workspace import Workspace, mark, release, take
from selsearch_cli.search.edges import Edges, ends_of

_BLOCK = 128  # edges looked up at a time
_CACHED_NODES = 700_000  # With more than these, prefetching repays its instructions.


@stage
def segment(
    workspace: Workspace, edges: Edges, tolerance: int, min_region: int
) -> tuple[Array, int]:
    """An (h, w) int32 map of regions numbered in no special order, and their number.

    `tolerance` is the paper's k, in steps of weight.
    """
    height, width = edges.shape
    n_pixels = height * width
    first_pixel = n_pixels + n_pixels // 2 + 1
    cells = take(workspace, np.int32, height, width)
    top = mark(workspace)
    parents = take(workspace, np.int32, first_pixel + n_pixels)
    # Each component's size and heaviest edge. The last row serves all lone pixels.
    measures = take(workspace, np.int32, first_pixel + 1, 2)
    refused = take(workspace, np.int32, 2, edges.n_edges + LANES)
    n_closed, end_of_open, n_refused = _merge_similar(
        workspace, edges, tolerance, parents, measures, refused
    )
    _merge_small(workspace, refused, n_refused, min_region, parents, measures)
    labels = raw(parents)
    n_regions = _label(labels, wide(0), n_closed, labels, wide(0))
    n_regions = _label(labels, n_pixels, end_of_open, offset(labels, n_pixels), n_regions)
    n_regions = _label(labels, first_pixel, len(parents), raw(cells), n_regions)
    release(workspace, top)
    return cells, n_regions


@stage
def _merge_similar(
    workspace: Workspace, edges: Edges, tolerance: int,
    parent_array: Array, measure_array: Array, refused: Array,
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
    codes, weights, width = edges.codes, edges.weights, edges.shape[1]
    firsts, seconds, refusals = _row(workspace), _row(workspace), _row(workspace)
    open_firsts, open_seconds, places = _row(workspace), _row(workspace), _row(workspace)
    next_closed, next_open, n_refused = 0, first_open, 0
    for start in range(0, edges.n_edges, _BLOCK):
        n_edges, n_open = min(_BLOCK, edges.n_edges - start), 0
        for i in range(n_edges):
            first, second = ends_of(raw(codes)[start + i], np.int32(width))
            firsts[i], seconds[i] = first_pixel + first, first_pixel + second
        _climb(parent_array, firsts, seconds, n_edges)
        for i in range(0, n_edges, LANES):
            a, b = offset(firsts, i), offset(seconds, i)
            apart = differ(a, b) & first_lanes(n_edges - i)
            closed = below(a, first_open) | below(b, first_open)
            refusals[i // LANES], is_open = apart & closed, apart & ~closed
            compress(offset(open_firsts, n_open), a, is_open)
            compress(offset(open_seconds, n_open), b, is_open)
            n_open += compress(offset(places, n_open), i, is_open)
        for i in range(n_open if len(parent_array) > _CACHED_NODES else 0):
            prefetch(measures, 2 * min(open_firsts[i], first_pixel))
            prefetch(measures, 2 * min(open_seconds[i], first_pixel))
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


@stage
def _merge_small(
    workspace: Workspace, refused: Array, n_refused: int, min_region: int,
    parent_array: Array, measure_array: Array,
) -> None:  # fmt: skip
    """Merge along each refused edge, lightest first, that has a region under `min_region`."""
    parents, measures, first_pixel = raw(parent_array), raw(measure_array), len(measure_array) - 1
    sizes, places = _row(workspace), _row(workspace)
    for start in range(0, n_refused, _BLOCK):
        n_edges, n_small = min(_BLOCK, n_refused - start), 0
        firsts = offset(raw(refused), start)
        seconds = offset(firsts, refused.shape[1])
        _climb(parent_array, firsts, seconds, n_edges)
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


@step
def _label(parents: Any, first: int, end: int, labels: Any, n_regions: int) -> int:
    """Number the components of a range of nodes. Lower nodes hold their numbers in `parents`."""
    for node in range(first, end):
        if parents[node] == node:
            labels[node - first] = n_regions
            n_regions += 1
        else:
            labels[node - first] = parents[parents[node]]
    return n_regions


@step
def _row(workspace: Workspace) -> Any:
    return raw(take(workspace, np.int32, _BLOCK + LANES))


@step
def _climb(parent_array: Array, firsts: Any, seconds: Any, n_edges: int) -> None:
    """Replace the ends by their third ancestors, which are nearly always their roots."""
    parents = raw(parent_array)
    for i in range(n_edges if len(parent_array) > _CACHED_NODES else 0):
        prefetch(parents, parents[firsts[i]])
        prefetch(parents, parents[seconds[i]])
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
