"""Spatial pyramids of word counts: as sparse examples, or scored for all classes as they are made.

A box is x0, y0, x1, y1 on the grid of the word maps. Its value in dimension
`(descriptor * n_cells + cell) * n_words + word` is the share of its points that lie in that cell
and have that word. Cells are numbered level by level, then row by row.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import element_address, offset, raw
from selsearch_cli.detector.config import DetectorConfig
from selsearch_cli.detector.svm import CODE_SHIFT, Knots, Rows

LANES = 32  # classes scored at once
_ONE = 1 << 32  # positions on the grid are fixed-point numbers


class SpatialPyramid:
    def __init__(self, config: DetectorConfig) -> None:
        self._config = config
        self._max_points = config.max_points or 2**31
        self.knots = Knots.at(config.knots)
        # A row for each cell: the level's side, the cell's row and column, its mirror image.
        cells: list[tuple[int, int, int, int]] = []
        for side in config.pyramid:
            for row, column in np.ndindex(side, side):
                cells.append((side, row, column, len(cells) + side - 1 - 2 * column))
        self._cells = np.array(cells)
        self._own_words = config.words // (1 + config.mirror)
        self.n_functions = len(config.descriptors) * len(cells) * self._own_words

    def rows(self, maps: Sequence[Array], boxes: Array) -> Rows:
        """The examples of (n, 4) boxes, each on its own word maps.

        With `config.mirror`, a word of the codebook's second half is counted as its mirror image in
        the mirrored cell. That equals training on every example and on its mirror image.
        """
        config = self._config
        points = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1).clip(max=self._max_points)
        most = len(config.descriptors) * len(config.pyramid) * points.astype(np.int64)
        room = most.clip(max=config.dimensions).sum()
        rows = Rows(
            np.zeros(len(boxes) + 1, np.int64), np.empty(room, np.uint32), np.empty(room, np.uint16)
        )
        sizes = self._max_points, config.words, self._own_words
        for row, (words, box) in enumerate(zip(maps, boxes, strict=True)):
            _write_row(rows, row, _read_only(words), box, self._cells, *sizes)
        end = rows.starts[-1]
        return Rows(rows.starts, rows.dimensions[:end], rows.codes[:end])

    def unfolded(self, table: Array) -> Array:
        """A row for each dimension, from a table with one for each of the functions of `rows`."""
        if not self._config.mirror:
            return table
        by_cell = table.reshape(-1, len(self._cells), self._own_words, *table.shape[1:])
        both = np.concatenate([by_cell, by_cell[:, self._cells[:, 3]]], axis=2)
        return both.reshape(-1, *table.shape[1:])

    def sums(self, maps: Array, boxes: Array, table: Array, knot_scales: Array) -> Array:
        """(n_boxes, n_classes) float32: Σ_d f_d(value), where f_d at knot k is, for class c,
        `table[d, k, c] * knot_scales[k]`.

        The int8 table ends with LANES spare rows, as LANES classes are read however few there are.
        """
        if table.shape[:2] != (self._config.dimensions + LANES, len(self._config.knots)):
            raise ValueError(f"a table of shape {table.shape} does not fit the config")
        lower = self.knots.lower
        weights = self.knots.weights * knot_scales[lower[:, None] + [0, 1]]
        sizes = self._max_points, self._config.words
        return _sums(_read_only(maps), boxes, self._cells, *sizes, table, lower, weights)


def _read_only(array: Array) -> Array:
    """Maps from disk are read-only, and numba would compile again for writable ones."""
    view = array.view()
    view.flags.writeable = False
    return view


@step
def _lattice(box: Array, max_points: int) -> tuple[int, int]:
    """Columns and rows of the points to count: all of the box's, or fewer, evenly spread."""
    width, height = box[2] - box[0], box[3] - box[1]
    columns = min(width, max_points, max(1, round(np.sqrt(max_points * width / height))))
    return columns, min(height, max_points // columns)


@step
def _span(start: int, end: int, n_points: int, side: int, cell: int) -> tuple[int, int, int]:
    """First position, pitch and number of the points, along one axis, whose centre is in a cell."""
    pitch = (end - start) * _ONE // n_points
    first = (2 * cell * n_points + side - 1) // (2 * side)
    beyond = (2 * (cell + 1) * n_points + side - 1) // (2 * side)
    return start * _ONE + pitch // 2 + first * pitch, pitch, beyond - first


@step
def _count_cell(
    words: Array, box: Array, lattice: tuple[int, int], cell: Array, counts: Array, seen: Array
) -> int:
    """Add one cell's words to `counts`, and list the distinct ones in `seen`."""
    left, pitch_x, n_columns = _span(box[0], box[2], lattice[0], cell[0], cell[2])
    top, pitch_y, n_rows = _span(box[1], box[3], lattice[1], cell[0], cell[1])
    n_seen = np.uint64(0)  # unsigned indices skip the check for negative ones
    for row in range(n_rows):
        y = np.uint64((top + row * pitch_y) >> 32)
        for column in range(n_columns):
            word = words[y, np.uint64((left + column * pitch_x) >> 32)]
            count = counts[word]
            counts[word] = count + 1
            seen[n_seen] = word  # always written, so that there is no branch to mispredict
            n_seen += np.uint64(count == 0)
    return np.int64(n_seen)  # type: ignore[return-value]


@step
def _take_code(counts: Array, word: int, n_points: int) -> Any:
    """The code of a word's share of the box. Its count goes back to zero."""
    share = np.float32(np.float32(counts[word]) * np.float32(1 / n_points))
    counts[word] = 0
    return (share.view(np.uint32) + np.uint32(1 << CODE_SHIFT - 1)) >> np.uint32(CODE_SHIFT)


@kernel
def _write_row(
    rows: Rows,
    row: int,
    maps: Array,
    box: Array,
    cells: Array,
    max_points: int,
    n_words: int,
    own_words: int,
) -> None:
    counts, seen = np.zeros(n_words, np.int32), np.empty(n_words + 1, np.uint16)
    dimensions, codes, end = rows.dimensions, rows.codes, np.uint64(rows.starts[row])
    lattice = _lattice(box, max_points)
    for descriptor in range(len(maps)):
        for cell in range(len(cells)):
            straight = (descriptor * len(cells) + cell) * own_words
            mirrored = (descriptor * len(cells) + cells[cell, 3] - 1) * own_words
            for i in range(_count_cell(maps[descriptor], box, lattice, cells[cell], counts, seen)):
                word = seen[i]
                dimensions[end] = word + (straight if word < own_words else mirrored)
                codes[end] = _take_code(counts, word, lattice[0] * lattice[1])
                end += np.uint64(1)
    rows.starts[row + 1] = end


@intrinsic  # type: ignore[untyped-decorator]
def _add_pairs(
    typing: Any, total: Any, table: Any, gap: Any, offsets: Any, weights: Any, n_pairs: Any
) -> Any:
    """For each i < n_pairs, on runs of LANES numbers from `raw` pointers:

        total += weights[2i] * table[offsets[i]] + weights[2i + 1] * table[offsets[i] + gap]

    Numba vectorises only long loops, and would keep this total in memory, not in registers.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        # Each argument is its numba type and its LLVM value.
        total, table, (_, gap), offsets, weights, (_, n) = zip(signature.args, values, strict=True)
        address = partial(element_address, context, builder)
        floats, octets = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(8)))
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

        def term(start: Any, index: Any) -> Any:
            run = builder.bitcast(address(*table, start, LANES), octets.as_pointer())
            weight = builder.load(address(*weights, index))
            weight = builder.insert_element(floats(None), weight, ir.IntType(32)(0))
            weight = builder.shuffle_vector(weight, weight, zeros)
            return builder.fmul(builder.sitofp(builder.load(run, align=1), floats), weight)

        totals = builder.bitcast(address(*total, n.type(0), LANES), floats.as_pointer())
        running = cgutils.alloca_once_value(builder, builder.load(totals, align=4))
        with cgutils.for_range(builder, n) as loop:
            start = builder.load(address(*offsets, loop.index))
            index = builder.add(loop.index, loop.index)
            second = term(builder.add(start, gap), builder.add(index, index.type(1)))
            pair = builder.fadd(term(start, index), second)
            builder.store(builder.fadd(builder.load(running), pair), running)
        builder.store(builder.load(running), totals, align=4)

    return types.void(total, table, types.int64, offsets, weights, types.int64), generate


@kernel
def _sums(
    maps: Array,
    boxes: Array,
    cells: Array,
    max_points: int,
    n_words: int,
    table: Array,
    lower: Array,
    weights: Array,
) -> Array:
    _, n_knots, n_classes = table.shape
    totals = np.zeros((len(boxes), (n_classes + LANES - 1) // LANES * LANES), np.float32)
    counts, seen = np.zeros(n_words, np.int32), np.empty(n_words + 1, np.uint16)
    offsets, pairs = np.empty(n_words, np.int64), np.empty((n_words, 2), np.float32)
    # Boxes are the inner loop, so that one cell's part of the table stays in the cache.
    for block in range(len(maps) * len(cells)):
        words, cell = maps[block // len(cells)], cells[block % len(cells)]
        for index in range(len(boxes)):
            box = boxes[index]
            lattice = _lattice(box, max_points)
            n_seen = _count_cell(words, box, lattice, cell, counts, seen)
            for i in range(n_seen):
                word = seen[i]
                code = _take_code(counts, word, lattice[0] * lattice[1])
                offsets[i] = ((block * n_words + word) * n_knots + lower[code]) * n_classes
                pairs[i, 0], pairs[i, 1] = weights[code, 0], weights[code, 1]
            for first in range(0, n_classes, LANES):
                total, columns = raw(totals[index, first:]), offset(raw(table), first)
                _add_pairs(total, columns, n_classes, raw(offsets), raw(pairs), n_seen)
    return totals[:, :n_classes]
