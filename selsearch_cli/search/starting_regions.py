"""What grouping needs to know of the starting regions: their sizes, boxes and neighbours."""

from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import hashed, raw, wide
from selsearch_cli.search.workspace import Workspace

_EMPTY = -1


class StartingRegions(NamedTuple):
    """`labels` (h, w), `sizes` (n,), `boxes` (n, 4) and neighbouring `pairs` (m, 2), all int32."""

    labels: Array
    sizes: Array
    boxes: Array
    pairs: Array


def describe(cells: Array, n_regions: int, workspace: Workspace) -> StartingRegions:
    """Renumber an (h, w) map of regions in the order of a row-by-row scan, and measure them."""
    run_starts = workspace.take("run starts", np.int32, cells.size + 1)
    labels = np.empty_like(cells)
    sizes, boxes = np.zeros(n_regions, np.int32), np.empty((n_regions, 4), np.int32)
    n_runs = _measure(cells, run_starts, np.full(n_regions, -1, np.int32), labels, sizes, boxes)
    # 4-connected regions form a planar graph, with under 3n pairs. 8-connected ones can exceed it.
    capacity, n_pairs = 4 * n_regions, -1
    while n_pairs < 0:
        capacity *= 2
        table = np.full(2 << capacity.bit_length(), _EMPTY, np.int64)
        pairs = np.empty((capacity, 2), np.int32)
        n_pairs = _neighbours(labels, run_starts[:n_runs], table, pairs)
    return StartingRegions(labels, sizes, boxes, pairs[:n_pairs])


@kernel
def _measure(
    cell_array: Array, run_array: Array, numbers: Array, labels: Array, sizes: Array, boxes: Array
) -> int:
    """Works on runs, stretches of one region along a row: there are ten times fewer than pixels."""
    height, width = cell_array.shape
    cells, run_starts = raw(cell_array), raw(run_array)
    number_of, label_of = raw(numbers), raw(labels)
    n_runs = n_regions = 0
    for y in range(height):
        row, first_run, previous = y * width, n_runs, -1
        for pixel in range(row, row + width):
            run_starts[n_runs] = pixel
            n_runs += cells[pixel] != previous
            previous = cells[pixel]
        run_starts[n_runs] = row + width
        for run in range(first_run, n_runs):
            x0, x1 = run_starts[run] - row, run_starts[run + 1] - row
            label = number_of[cells[row + x0]]
            if label < 0:
                label = number_of[cells[row + x0]] = n_regions
                n_regions += 1
                boxes[label, 0], boxes[label, 1], boxes[label, 2] = x0, y, x1
            box = raw(boxes[np.uint32(label)])
            box[0], box[2], box[3] = min(box[0], x0), max(box[2], x1), y + 1
            raw(sizes)[label] += x1 - x0
        for pixel in range(row, row + width):
            label_of[pixel] = number_of[cells[pixel]]
    return n_runs


@kernel
def _neighbours(labels: Array, run_starts: Array, table: Array, pairs: Array) -> int:
    """Fill `pairs` and return their number, or -1 if they do not fit.

    Wherever two regions meet, their border begins at the start of a run of one of them.
    """
    label_of, width = raw(labels), labels.shape[1]
    n_pairs = row = 0
    for pixel in run_starts:
        if n_pairs + 3 > len(pairs):
            return -1
        row += width * (pixel >= row + width)
        label = label_of[pixel]
        if pixel > row:
            n_pairs = _note_pair(label, label_of[pixel - 1], table, pairs, n_pairs)
        if row > 0:
            n_pairs = _note_pair(label, label_of[pixel - width], table, pairs, n_pairs)
        if row + width < labels.size:
            n_pairs = _note_pair(label, label_of[pixel + width], table, pairs, n_pairs)
    return n_pairs


@step
def _note_pair(a: Any, b: Any, table: Array, pairs: Array, n_pairs: int) -> int:
    """List a pair unless the hash set `table` has it, and return the new number of pairs.

    A region paired with itself enters the table too: that is cheaper than a test for it.
    """
    low, high = wide(min(a, b)), wide(max(a, b))
    key, keys = low << 32 | high, raw(table)
    slot = hashed(key) & (len(table) - 1)
    while keys[slot] != key:
        if keys[slot] == _EMPTY:
            keys[slot] = key
            pairs[n_pairs, 0], pairs[n_pairs, 1] = low, high
            return n_pairs + (low != high)
        slot = (slot + 1) & (len(table) - 1)
    return n_pairs
