"""Starting regions by Felzenszwalb and Huttenlocher's graph segmentation (IJCV 2004).

The union-find keeps one int32 cell a pixel, so that a photo's cells fit the second-level cache.
A cell that is not negative is its pixel's parent. A root's cell is negative, and packs the
weight of the component's heaviest edge above the component's size.

Whether an edge merges cannot be predicted, and a wrong guess costs as much as the work itself.
So the passes have almost no branches: they always store, and advance a cursor by 0 or 1.
"""

from typing import Any

import numpy as np

from selsearch_cli.arrays import Array
from selsearch_cli.jit import kernel, step
from selsearch_cli.search.edges import N_WEIGHTS, STEPS_PER_LEVEL, Edges
from selsearch_cli.search.lowlevel import choose, offset, prefetch, raw
from selsearch_cli.search.workspace import Workspace

_ROOT = -(1 << 31)
_SIZE_BITS = 18
# Sizes stop here. The config keeps k × STEPS_PER_LEVEL and min_region lower, so no test changes.
_SIZE_MASK = (1 << _SIZE_BITS) - 1
_WEIGHT_MASK = (1 << 13) - 1
_BLOCK = 256  # edges looked up at a time
_AHEAD = 24  # edges between a prefetch and its use


def segment(edges: Edges, k: float, min_region: int, workspace: Workspace) -> tuple[Array, int]:
    """An (h, w) int32 map of regions numbered in no special order, and their number."""
    cells = workspace.take("cells", np.int32, *edges.shape)
    cells.fill(_ROOT | 1)
    absorbed = workspace.take("absorbed", np.int32, cells.size)
    refused = workspace.take("refused", np.int32, len(edges.codes) + 1, 2)
    block = workspace.take("block", np.int32, _BLOCK, 2)
    tolerance = int(k * STEPS_PER_LEVEL)
    n_regions = _segment(
        edges.codes, edges.starts, edges.strides, tolerance, min_region,
        cells, absorbed, refused, block,
    )  # fmt: skip
    return cells, n_regions


@kernel
def _segment(
    codes: Array, starts: Array, strides: Array, tolerance: int, min_region: int,
    cell_array: Array, absorbed_array: Array, refused_array: Array, block_array: Array,
) -> int:  # fmt: skip
    cells, absorbed = raw(cell_array), raw(absorbed_array)
    refused, block = raw(refused_array), raw(block_array)
    n_absorbed = n_refused = 0

    for weight in range(N_WEIGHTS):
        for first in range(starts[weight], starts[weight + 1], _BLOCK):
            n_edges = min(_BLOCK, starts[weight + 1] - first)
            n_open = _open_edges(cells, offset(raw(codes), first), n_edges, raw(strides), block)
            for i in range(n_open):
                a, b = _root(cells, block[2 * i]), _root(cells, block[2 * i + 1])
                accepts = _accepts(cells[a], weight, tolerance) & _accepts(
                    cells[b], weight, tolerance
                )
                absorbed[n_absorbed] = _unite_if(accepts & (a != b), cells, a, b, weight)
                n_absorbed += accepts & (a != b)
                refused[2 * n_refused], refused[2 * n_refused + 1] = a, b
                n_refused += (not accepts) & (a != b)

    for first in range(0, n_refused, _BLOCK):
        n_edges = min(_BLOCK, n_refused - first)
        n_open = _small_edges(cells, offset(refused, 2 * first), n_edges, min_region, block)
        for i in range(n_open):
            a, b = _root(cells, block[2 * i]), _root(cells, block[2 * i + 1])
            merges = (a != b) & (min(cells[a] & _SIZE_MASK, cells[b] & _SIZE_MASK) < min_region)
            absorbed[n_absorbed] = _unite_if(merges, cells, a, b, 0)
            n_absorbed += merges

    n_regions = 0
    for pixel in range(cell_array.size):
        if cells[pixel] < 0:
            cells[pixel] = n_regions
            n_regions += 1
    # A parent is absorbed after its children, so in reverse it already holds its label.
    for i in range(n_absorbed - 1, -1, -1):
        cells[absorbed[i]] = cells[cells[absorbed[i]]]
    return n_regions


@step
def _open_edges(cells: Any, codes: Any, n_edges: int, strides: Any, block: Any) -> int:
    """Put in `block` ancestors of the ends of each edge that may still join two components."""
    n_open = 0
    for i in range(n_edges):
        first = np.int64(codes[i] >> 2)
        a, b = _climb(cells, first), _climb(cells, first + strides[codes[i] & 3])
        block[2 * n_open], block[2 * n_open + 1] = a, b
        n_open += a != b
    return n_open


@step
def _small_edges(cells: Any, ends: Any, n_edges: int, min_region: int, block: Any) -> int:
    n_open = 0
    for i in range(n_edges):
        a, b = _climb(cells, ends[2 * i]), _climb(cells, ends[2 * i + 1])
        block[2 * n_open], block[2 * n_open + 1] = a, b
        may_be_small = (
            ((cells[a] | 0) >= 0)
            | (cells[b] >= 0)
            | (min(cells[a] & _SIZE_MASK, cells[b] & _SIZE_MASK) < min_region)
        )
        n_open += (a != b) & may_be_small
    return n_open


@step
def _up(cells: Any, pixel: int) -> int:
    return choose(cells[pixel] < 0, pixel, cells[pixel])


@step
def _climb(cells: Any, pixel: int) -> int:
    """A fixed number of steps up: nearly always the root."""
    return _up(cells, _up(cells, _up(cells, pixel)))


@step
def _root(cells: Any, pixel: int) -> int:
    root = _up(cells, pixel)
    while cells[root] >= 0:
        root = cells[root]
        cells[pixel] = root
    return root


@step
def _accepts(cell: int, weight: int, tolerance: int) -> bool:
    """weight ≤ heaviest edge + k / size, without the division."""
    return (weight - ((cell >> _SIZE_BITS) & _WEIGHT_MASK)) * (cell & _SIZE_MASK) <= tolerance


@step
def _unite_if(merges: bool, cells: Any, a: int, b: int, weight: int) -> int:
    """Hang the smaller of two roots under the larger if `merges`. Returns the smaller."""
    size_a, size_b = cells[a] & _SIZE_MASK, cells[b] & _SIZE_MASK
    larger, smaller = choose(size_a >= size_b, a, b), choose(size_a >= size_b, b, a)
    united = _ROOT | weight << _SIZE_BITS | min(size_a + size_b, _SIZE_MASK)
    cells[smaller] = choose(merges, larger, cells[smaller])
    cells[larger] = choose(merges, united, cells[larger])
    return smaller
