"""What grouping needs to know of the starting regions: their sizes, boxes and neighbours."""

from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import stage, step
from selsearch_cli._support.lanes import LANES, compress, differ, first_lanes
from selsearch_cli._support.lowlevel import hashed, offset, raw, wide
from selsearch_cli._support.workspace import Workspace, mark, release, take

_EMPTY = -1


class StartingRegions(NamedTuple):
    """`labels` (h, w), `sizes` (n,) and `boxes` (n, 4), all int32.

    A run is a stretch of one region along a row. There are ten times fewer runs than pixels, and
    the first `n_runs` of `run_starts` are their first pixels.
    """

    labels: Array
    sizes: Array
    boxes: Array
    run_starts: Array
    n_runs: int


@stage
def describe(workspace: Workspace, cell_array: Array, count: int) -> StartingRegions:
    """Renumber an (h, w) map of `count` regions as a row-by-row scan meets them, and measure them.

    The labels are a new array, and the others lie in the workspace.
    """
    height, width = cell_array.shape
    labels = np.empty((height, width), np.int32)
    sizes, boxes = take(workspace, np.int32, count), take(workspace, np.int32, count, 4)
    run_array = take(workspace, np.int32, cell_array.size + LANES)
    cells, run_starts, label_of = raw(cell_array), raw(run_array), raw(labels)
    number_of = raw(take(workspace, np.int32, count))
    for region in range(count):
        number_of[region], raw(sizes)[region] = -1, 0
    padded = offset(raw(take(workspace, np.int32, 1 + width + LANES)), 1)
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
            label = number_of[padded[x0]]
            if label < 0:
                label = number_of[padded[x0]] = n_regions
                n_regions += 1
                box = offset(raw(boxes), 4 * label)
                box[0], box[1], box[2] = x0, y, x1
            box = offset(raw(boxes), 4 * label)
            box[0], box[2], box[3] = min(box[0], x0), max(box[2], x1), y + 1
            raw(sizes)[label] += x1 - x0
        for x in range(width):
            label_of[row + x] = number_of[padded[x]]
    return StartingRegions(labels, sizes, boxes, run_array, n_runs)


@stage
def neighbouring_pairs(workspace: Workspace, regions: StartingRegions) -> Array:
    """(m, 2) int32: the regions that touch, the lower first."""
    # 4-connected regions form a planar graph, with under 3n pairs. 8-connected ones can exceed it.
    capacity, top = 32, mark(workspace)
    while True:
        capacity *= 2
        if capacity >= 4 * len(regions.sizes):
            release(workspace, top)
            pairs = take(workspace, np.int32, capacity, 2)
            n_pairs = _list_pairs(regions, take(workspace, np.int64, 4 * capacity), pairs)
            if n_pairs >= 0:
                release(workspace, top)  # The pairs lie first, so taking them again keeps them.
                return take(workspace, np.int32, n_pairs, 2)


@stage
def _list_pairs(regions: StartingRegions, table: Array, pairs: Array) -> int:
    """Fill `pairs` and return their number, or -1 if they do not fit.

    Wherever two regions meet, their border begins at the start of a run of one of them.
    """
    labels = regions.labels
    label_of, run_starts, width = raw(labels), raw(regions.run_starts), labels.shape[1]
    for slot in range(len(table)):
        raw(table)[slot] = _EMPTY
    n_pairs = row = 0
    for run in range(regions.n_runs):
        if n_pairs + 3 > len(pairs):
            return -1
        pixel = run_starts[run]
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
            raw(pairs)[2 * n_pairs], raw(pairs)[2 * n_pairs + 1] = low, high
            return n_pairs + (low != high)
        slot = (slot + 1) & (len(table) - 1)
    return n_pairs
