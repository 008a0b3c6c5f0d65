"""What grouping needs to know of the starting regions: their sizes, boxes and neighbours."""

from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lanes import LANES, compress, differ, first_lanes
from selsearch_cli._support.lowlevel import hashed, offset, raw, wide
from selsearch_cli.search.workspace import Workspace

_EMPTY = 0


class StartingRegions(NamedTuple):
    """`labels` (h, w), `sizes` (n,), `boxes` (n, 4) and neighbouring `pairs` (m, 2), all int32."""

    labels: Array
    sizes: Array
    boxes: Array
    pairs: Array


def describe(cells: Array, n_regions: int, workspace: Workspace) -> StartingRegions:
    """Renumber an (h, w) map of regions in the order of a row-by-row scan, and measure them."""
    row = workspace.take("padded row", np.int32, 1 + cells.shape[1] + LANES)
    run_starts = workspace.take("run starts", np.int32, cells.size + LANES)
    labels, boxes = np.empty_like(cells), np.empty((n_regions, 4), np.int32)
    sizes, numbers = np.zeros(n_regions, np.int32), np.zeros(n_regions, np.int32)
    n_runs = _measure(cells, row, run_starts, numbers, labels, sizes, boxes)
    # 4-connected regions form a planar graph, with under 3n pairs. 8-connected ones can exceed it.
    capacity, n_pairs = 2 * n_regions + 2, -1
    while n_pairs < 0:
        capacity *= 2
        table = np.zeros(4 << capacity.bit_length(), np.int64)
        pairs = np.empty((capacity, 2), np.int32)
        n_pairs = _neighbours(labels, run_starts[:n_runs], table, pairs)
    return StartingRegions(labels, sizes, boxes, pairs[:n_pairs])


@kernel
def _measure(
    cell_array: Array, row_array: Array, run_array: Array, numbers: Array,
    labels: Array, sizes: Array, boxes: Array,
) -> int:  # fmt: skip
    """Works on runs, stretches of one region along a row: there are ten times fewer than pixels."""
    height, width = cell_array.shape
    cells, run_starts, label_of = raw(cell_array), raw(run_array), raw(labels)
    ordinal_of, padded = (
        raw(numbers),
        offset(raw(row_array), 1),
    )  # a label + 1, and 0 until it is met
    padded[-1] = -1
    n_runs = n_regions = 0
    for y in range(height):
        row, first_run = y * width, n_runs
        for x in range(width):
            padded[x] = cells[row + x]
        for x in range(0, width, LANES):
            starts = differ(offset(padded, x), offset(padded, x - 1)) & first_lanes(width - x)
            n_runs += compress(offset(run_starts, n_runs), row + x, starts)
        run_starts[n_runs] = row + width
        for run in range(first_run, n_runs):
            x0, x1 = run_starts[run] - row, run_starts[run + 1] - row
            label = ordinal_of[padded[x0]] - 1
            if label < 0:
                label, n_regions = n_regions, n_regions + 1
                ordinal_of[padded[x0]] = n_regions
                box = offset(raw(boxes), 4 * label)
                box[0], box[1], box[2] = x0, y, x1
            box = offset(raw(boxes), 4 * label)
            box[0], box[2], box[3] = min(box[0], x0), max(box[2], x1), y + 1
            raw(sizes)[label] += x1 - x0
        for x in range(width):
            label_of[row + x] = ordinal_of[padded[x]] - 1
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
    key, keys = ~(low << 32 | high), raw(table)
    slot = hashed(key) & (len(table) - 1)
    while keys[slot] != key:
        if keys[slot] == _EMPTY:
            keys[slot] = key
            pairs[n_pairs, 0], pairs[n_pairs, 1] = low, high
            return n_pairs + (low != high)
        slot = (slot + 1) & (len(table) - 1)
    return n_pairs
