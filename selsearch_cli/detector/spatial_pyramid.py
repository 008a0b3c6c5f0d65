"""Spatial pyramids of word counts: as sparse examples, or scored for all classes as they are made.

A box is x0, y0, x1, y1 on the grid of the word maps. A block is one descriptor in one cell, and the
box's value in dimension `block * n_words + word` is the number of that word's points in that cell,
as a share of the points in the box. Blocks run by descriptor, then by cell: the pyramid's, level by
level and row by row, and then the surround's, which lie above, left, right and below.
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
from selsearch_cli._support.lowlevel import element_address, offset, prefetch, raw, wide
from selsearch_cli.detector.config import DetectorConfig
from selsearch_cli.detector.svm import CODE_SHIFT, Knots, Rows

LANES = 24  # classes scored at once
_ONE = 1 << 32  # positions on the grid are fixed-point numbers
_SURROUND = 4  # a strip of the surround is as deep as a cell of this level
# A cell's edges count in parts of the box, `side` to each way. `mirror` is another cell's number.
_CELL = np.dtype([(name, np.int64) for name in ("side", "x0", "y0", "x1", "y1", "mirror")])


class SpatialPyramid:
    def __init__(self, config: DetectorConfig) -> None:
        self._config = config
        self._max_points = config.max_points or 2**31
        self.knots = Knots.at(config.knots)
        self._cells = _cells_of(config)
        self._own_words = config.words // (1 + config.mirror)
        self.n_functions = len(config.descriptors) * len(self._cells) * self._own_words
        # One level of each descriptor tells most about a score: the second, if there is one.
        level = config.pyramid[:2][-1]
        inside = np.arange(len(self._cells)) < sum(side**2 for side in config.pyramid)
        is_first = np.tile(inside & (self._cells["side"] == level), len(config.descriptors))
        self.first_stage = np.flatnonzero(is_first)
        self.second_stage = np.flatnonzero(~is_first)

    def rows(self, maps: Sequence[Array], boxes: Array) -> Rows:
        """The examples of (n, 4) boxes, each on its own word maps.

        With `config.mirror`, a word of the codebook's second half is counted as its mirror image in
        the mirrored cell. That equals training on every example and on its mirror image.
        """
        config = self._config
        room = len(boxes) * config.dimensions // config.words * min(config.words, self._max_points)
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
        both = np.concatenate([by_cell, by_cell[:, self._cells["mirror"]]], axis=2)
        return both.reshape(-1, *table.shape[1:])

    def sums(
        self,
        maps: Array,
        boxes: Array,
        table: Array,
        knot_scales: Array,
        blocks: Array,
    ) -> Array:
        """(n_boxes, n_classes) float32: Σ_d f_d(value), where f_d at knot k is, for class c,
        `table[d, k, c] * knot_scales[k]`.

        The int8 table ends with LANES spare rows, as LANES classes are read however few there are.
        Only the dimensions of `blocks` are summed.
        """
        config = self._config
        if table.shape[:2] != (config.dimensions + LANES, len(config.knots)):
            raise ValueError(f"a table of shape {table.shape} does not fit the config")
        lower = self.knots.lower
        weights = self.knots.weights * knot_scales[lower[:, None] + [0, 1]]
        sizes = self._max_points, config.words
        return _sums(_read_only(maps), boxes, self._cells, blocks, *sizes, table, lower, weights)


def _cells_of(config: DetectorConfig) -> Array:
    cells = [(n, x, y, x + 1, y + 1) for n in config.pyramid for y, x in np.ndindex(n, n)]
    if config.surround:
        n = _SURROUND
        cells += [(n, 0, -1, n, 0), (n, -1, 0, 0, n), (n, n, 0, n + 1, n), (n, 0, n, n, n + 1)]
    mirrors = [cells.index((n, n - x1, y0, n - x0, y1)) for n, x0, y0, x1, y1 in cells]
    return np.array([(*cell, mirror) for cell, mirror in zip(cells, mirrors, strict=True)], _CELL)


def _read_only(array: Array) -> Array:
    """Maps from disk are read-only, and numba would compile again for writable ones."""
    view = array.view()
    view.flags.writeable = False
    return view


@step
def _lattice(width: int, height: int, max_points: int) -> tuple[int, int]:
    """Columns and rows of the points to count: all of the box's, or fewer, evenly spread."""
    columns = min(width, max_points, max(1, round(np.sqrt(max_points * width / height))))
    return columns, min(height, max_points // columns)


@step
def _span(
    start: int, end: int, n_points: int, side: int, low: int, high: int, limit: int
) -> tuple[int, int, int]:
    """First position, pitch and number of the points, along one axis, whose centre is in a cell
    and on the map. The lattice goes on beyond the box."""
    pitch = (end - start) * _ONE // n_points
    origin = start * _ONE + pitch // 2
    first = (2 * low * n_points + side - 1) // (2 * side)
    beyond = (2 * high * n_points + side - 1) // (2 * side)
    if low < 0:
        first = max(first, -(origin // pitch))
    if high > side:
        beyond = min(beyond, -((origin - limit * _ONE) // pitch))
    return origin + first * pitch, pitch, beyond - first


@step
def _count_cell(
    words: Array, box: Array, cell: Any, max_points: int, counts: Array, seen: Array
) -> tuple[int, float]:
    """Add one cell's words to `counts`, and list the distinct ones in `seen`.

    Returns their number, and the share that one point has.
    """
    height, width = words.shape
    x0, y0, x1, y1 = wide(box[0]), wide(box[1]), wide(box[2]), wide(box[3])
    across, down = _lattice(x1 - x0, y1 - y0, max_points)
    left, pitch_x, n_columns = _span(x0, x1, across, cell.side, cell.x0, cell.x1, width)
    top, pitch_y, n_rows = _span(y0, y1, down, cell.side, cell.y0, cell.y1, height)
    n_seen = np.uint64(0)  # unsigned indices skip the check for negative ones
    for row in range(n_rows):
        y = np.uint64((top + row * pitch_y) >> 32)
        for column in range(n_columns):
            word = words[y, np.uint64((left + column * pitch_x) >> 32)]
            count = counts[word]
            counts[word] = count + 1
            seen[n_seen] = word  # always written, so that there is no branch to mispredict
            n_seen += np.uint64(count == 0)
    return np.int64(n_seen), np.float32(1 / (across * down))  # type: ignore[return-value]


@step
def _take_code(counts: Array, word: int, share: float) -> Any:
    """The code of a word's share of the box. Its count goes back to zero."""
    bits = np.float32(np.float32(counts[word]) * share).view(np.uint32)
    counts[word] = 0
    return (bits + np.uint32(1 << CODE_SHIFT - 1)) >> np.uint32(CODE_SHIFT)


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
    for descriptor in range(len(maps)):
        for cell in range(len(cells)):
            straight = (descriptor * len(cells) + cell) * own_words
            mirrored = (descriptor * len(cells) + cells[cell].mirror - 1) * own_words
            n_seen, share = _count_cell(
                maps[descriptor], box, cells[cell], max_points, counts, seen
            )
            for i in range(n_seen):
                word = seen[i]
                dimensions[end] = word + (straight if word < own_words else mirrored)
                codes[end] = _take_code(counts, word, share)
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
        fused = ("contract",)

        def term(start: Any, index: Any) -> Any:
            run = builder.bitcast(address(*table, start, LANES), octets.as_pointer())
            weight = builder.load(address(*weights, index))
            weight = builder.insert_element(floats(None), weight, ir.IntType(32)(0))
            weight = builder.shuffle_vector(weight, weight, zeros)
            numbers = builder.sitofp(builder.load(run, align=1), floats)
            return builder.fmul(numbers, weight, flags=fused)

        totals = builder.bitcast(address(*total, n.type(0), LANES), floats.as_pointer())
        running = cgutils.alloca_once_value(builder, builder.load(totals, align=4))
        with cgutils.for_range(builder, n) as loop:
            start = builder.load(address(*offsets, loop.index))
            index = builder.add(loop.index, loop.index)
            second = term(builder.add(start, gap), builder.add(index, index.type(1)))
            pair = builder.fadd(term(start, index), second, flags=fused)
            builder.store(builder.fadd(builder.load(running), pair), running)
        builder.store(builder.load(running), totals, align=4)

    return types.void(total, table, types.int64, offsets, weights, types.int64), generate


@kernel
def _sums(
    maps: Array,
    boxes: Array,
    cells: Array,
    blocks: Array,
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
    for block in blocks:
        words, cell = maps[block // len(cells)], cells[block % len(cells)]
        for index in range(len(boxes)):
            n_seen, share = _count_cell(words, boxes[index], cell, max_points, counts, seen)
            for i in range(n_seen):
                word = seen[i]
                code = _take_code(counts, word, share)
                start = ((block * n_words + word) * n_knots + lower[code]) * n_classes
                prefetch(raw(table), start)
                offsets[i] = start
                pairs[i, 0], pairs[i, 1] = weights[code, 0], weights[code, 1]
            for first in range(0, n_classes, LANES):
                total, columns = raw(totals[index, first:]), offset(raw(table), first)
                _add_pairs(total, columns, n_classes, raw(offsets), raw(pairs), n_seen)
    return totals[:, :n_classes]
