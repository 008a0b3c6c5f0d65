"""Starting regions by Felzenszwalb and Huttenlocher's graph segmentation (IJCV 2004).

The union-find keeps one int32 cell per pixel, so that a photo's cells fit the second-level cache.
A cell that is not negative is its pixel's parent. A root's cell is negative, and packs the
component's threshold (its heaviest edge + k / size) above its size.

Whether an edge merges cannot be predicted, and a mispredicted branch costs as much as the work.
So the passes have almost no branches: they always store, and advance a cursor by 0 or 1.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import choose, offset, prefetch, raw, wide
from selsearch_cli.search.edges import N_WEIGHTS, PADDING, STEPS_PER_LEVEL, Edges
from selsearch_cli.search.workspace import Workspace

_ROOT = -(1 << 31)
_SIZE_BITS = 16  # sizes stop where they no longer matter; the config keeps min_region within
_SIZE_MASK = (1 << _SIZE_BITS) - 1
_BLOCK = 256  # edges looked up at a time


def segment(edges: Edges, k: float, min_region: int, workspace: Workspace) -> tuple[Array, int]:
    """An (h, w) int32 map of regions numbered in no special order, and their number."""
    # Past k = 1023 the merge test counts in coarser steps, so that a root still fits its cell.
    coarseness = (int(k * STEPS_PER_LEVEL) + 1 >> _SIZE_BITS).bit_length()
    roots = _root_cells(int(k * STEPS_PER_LEVEL) >> coarseness, min_region)
    cells = workspace.take("cells", np.int32, *edges.shape)
    cells.fill(roots[1])
    absorbed = workspace.take("absorbed", np.int32, cells.size)
    refused = workspace.take("refused", np.int32, len(edges.codes) + 1, 2)
    block = workspace.take("block", np.int32, _BLOCK, 2)
    n_absorbed, n_refused = _merge_similar(
        edges, coarseness, roots, cells, absorbed, refused, block
    )
    n_absorbed = _merge_small(refused, n_refused, min_region, cells, absorbed, n_absorbed, block)
    return cells, _label(cells, absorbed[:n_absorbed])


@lru_cache(64)
def _root_cells(tolerance: int, min_region: int) -> Array:
    """By size, the cell of a root whose heaviest edge weighs 0.

    Sizes stop at the last entry: from there on k / size is 0 steps and no region is small.
    """
    sizes = np.arange(min(max(tolerance + 1, min_region), _SIZE_MASK) + 1)
    slack = np.minimum(tolerance // np.maximum(sizes, 1), N_WEIGHTS)
    return (_ROOT | slack << _SIZE_BITS | sizes).astype(np.int32)


@kernel
def _merge_similar(
    edges: Edges, coarseness: int, roots: Array,
    cell_array: Array, absorbed: Array, refused: Array, block_array: Array,
) -> tuple[int, int]:  # fmt: skip
    """Merge along each edge that is within both thresholds, and list the other edges' ends."""
    cells, block, largest = raw(cell_array), raw(block_array), len(roots) - 1
    codes, weights, starts, strides = edges.codes, edges.weights, edges.starts, edges.strides
    n_absorbed = n_refused = 0
    for run in range(len(weights)):
        heaviest = weights[run] >> coarseness << _SIZE_BITS
        for first in range(starts[run], starts[run + 1], _BLOCK):
            n_edges = min(_BLOCK, starts[run + 1] - first)
            n_open = _open_edges(cells, offset(raw(codes), first), n_edges, raw(strides), block)
            for i in range(n_open):
                a, b = _root(cells, block[2 * i]), _root(cells, block[2 * i + 1])
                cell_a, cell_b = cells[a], cells[b]
                accepts = min(cell_a, cell_b) >= _ROOT + heaviest
                merges = accepts & (a != b)
                size = min((cell_a & _SIZE_MASK) + (cell_b & _SIZE_MASK), largest)
                united = raw(roots)[size] + heaviest
                united = min(united, size - (1 << _SIZE_BITS))  # above every weight is enough
                # The lower threshold, nearly always the larger component's, stays the root.
                # Choosing values, not addresses, lets the next edge's loads start at once.
                a_stays = cell_a < cell_b
                cells[a] = choose(merges, choose(a_stays, united, b), cell_a)
                cells[b] = choose(merges, choose(a_stays, a, united), cell_b)
                raw(absorbed)[n_absorbed] = choose(a_stays, b, a)
                n_absorbed += merges
                raw(refused)[2 * n_refused], raw(refused)[2 * n_refused + 1] = a, b
                n_refused += not accepts
    return n_absorbed, n_refused


@kernel
def _merge_small(
    refused: Array, n_refused: int, min_region: int,
    cell_array: Array, absorbed: Array, n_absorbed: int, block_array: Array,
) -> int:  # fmt: skip
    """Merge along each refused edge, lightest first, that has a region under `min_region`."""
    cells, block = raw(cell_array), raw(block_array)
    for first in range(0, n_refused, _BLOCK):
        ends, n_open = offset(raw(refused), 2 * first), 0
        for i in range(min(_BLOCK, n_refused - first)):
            prefetch(cells, ends[2 * i + PADDING])
            prefetch(cells, ends[2 * i + PADDING + 1])
            a, b = _up(cells, _up(cells, ends[2 * i])), _up(cells, _up(cells, ends[2 * i + 1]))
            block[2 * n_open], block[2 * n_open + 1] = a, b
            unsure = max(cells[a], cells[b]) >= 0
            small = min(cells[a] & _SIZE_MASK, cells[b] & _SIZE_MASK) < min_region
            n_open += (a != b) & (unsure | small)
        for i in range(n_open):
            a, b = _root(cells, block[2 * i]), _root(cells, block[2 * i + 1])
            size_a, size_b = cells[a] & _SIZE_MASK, cells[b] & _SIZE_MASK
            if (a != b) & (min(size_a, size_b) < min_region):
                larger, smaller = choose(size_a < size_b, b, a), choose(size_a < size_b, a, b)
                cells[larger], cells[smaller] = _ROOT | min(size_a + size_b, _SIZE_MASK), larger
                raw(absorbed)[n_absorbed] = smaller
                n_absorbed += 1
    return n_absorbed


@kernel
def _label(cell_array: Array, absorbed: Array) -> int:
    """Replace each cell by the number of its component, and return how many there are."""
    cells, n_regions = raw(cell_array), 0
    for pixel in range(cell_array.size):
        if cells[pixel] < 0:
            cells[pixel] = n_regions
            n_regions += 1
    # A parent is absorbed after its children, so in reverse it already holds its label.
    for i in range(len(absorbed) - 1, -1, -1):
        prefetch(cells, raw(absorbed)[max(i - PADDING, 0)])
        pixel = raw(absorbed)[i]
        cells[pixel] = cells[cells[pixel]]
    return n_regions


@step
def _open_edges(cells: Any, codes: Any, n_edges: int, strides: Any, block: Any) -> int:
    """Put in `block` ancestors of the ends of each edge that may still join two components.

    These look-ups do not depend on each other, so their cache misses overlap.
    """
    n_open = 0
    for i in range(n_edges):
        coming = codes[i + PADDING] >> 2
        prefetch(cells, coming)
        prefetch(cells, coming + strides[1])
        prefetch(cells, max(cells[codes[i + PADDING // 3] >> 2], 0))  # by now, its parent
        first = wide(codes[i] >> 2)
        a, b = _climb(cells, first), _climb(cells, first + strides[codes[i] & 3])
        block[2 * n_open], block[2 * n_open + 1] = a, b
        n_open += a != b
    return n_open


@step
def _up(cells: Any, pixel: int) -> int:
    """The pixel's parent, or itself if it is a root."""
    return choose(cells[pixel] < 0, pixel, cells[pixel])


@step
def _climb(cells: Any, pixel: int) -> int:
    """The grandparent, which is nearly always the root, with path compression."""
    ancestor = _up(cells, _up(cells, pixel))
    cells[pixel] = choose(ancestor == pixel, cells[pixel], ancestor)
    return ancestor


@step
def _root(cells: Any, pixel: int) -> int:
    root = wide(pixel)
    while cells[root] >= 0:
        root = cells[root]
        cells[pixel] = root
    return root
