"""The candidates: the distinct boxes of an image's hierarchies that pass the size filters."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import hashed, offset, raw
from selsearch_cli.config import Config
from selsearch_cli.search.trees import Tree


class Ranked(NamedTuple):
    """What an order returns: (n, 4) int32 `boxes`, and each one's hierarchy and node, (n, 2).

    `confidence`, (n,) from 0 to 1, is None if the order has none.
    """

    boxes: Array
    nodes: Array
    confidence: Array | None = None

    @property
    def scores(self) -> Array:
        """(n,) float32: 1, 1/2, 1/3 and so on. They carry the order and nothing else."""
        return (1 / np.arange(1, len(self.boxes) + 1)).astype(np.float32)


class Candidates(NamedTuple):
    """m distinct `boxes`, (m, 4), and the n nodes that propose them. All arrays are int32.

    Row i of `nodes`, (n, 2), is a hierarchy and a node of it; `rows[i]` is its index once the
    nodes of all hierarchies are concatenated. That node proposes box `box_of[i]`, and stands at
    `positions[i]`: the root is 1, the merge before it 2, and the starting regions share the last.
    """

    boxes: Array
    nodes: Array
    rows: Array
    box_of: Array
    positions: Array

    def ranked(self, chosen: Array) -> Ranked:
        """The nodes with these indices and their boxes, in that order."""
        return Ranked(self.boxes.take(self.box_of[chosen], axis=0), self.nodes.take(chosen, axis=0))


def gather(trees: Sequence[Tree], width: int, height: int, config: Config) -> Candidates:
    """The candidates of an image of this size. Of a flat hierarchy, only leaves and root count."""
    all_boxes = np.concatenate([tree.boxes for tree in trees])
    shapes = np.array(
        [[len(tree.boxes) for tree in trees], [tree.hierarchy.flat for tree in trees]]
    )
    boxes, nodes = np.empty_like(all_boxes), np.empty((len(all_boxes), 2), np.int32)
    columns = np.empty((3, len(all_boxes)), np.int32)
    limits, table = _limits(width, height, config), _hash_table(len(all_boxes))
    n_boxes, n_nodes = _gather(all_boxes, shapes, limits, table, boxes, nodes, columns)
    return Candidates(boxes[:n_boxes], nodes[:n_nodes], *columns[:, :n_nodes])


def allowed(boxes: Array, width: int, height: int, config: Config) -> Array:
    """(n,) bool: which of (n, 4) int32 boxes pass the size filters."""
    passes = np.empty(len(boxes), bool)
    _filter(np.ascontiguousarray(boxes), _limits(width, height, config), passes)
    return passes


def distinct(boxes: Array) -> tuple[Array, Array]:
    """The distinct ones of (n, 4) int32 boxes as they first appear, and each box's index there."""
    kept, box_of = np.empty(boxes.shape, np.int32), np.empty(len(boxes), np.int32)
    n_kept = _distinct(np.ascontiguousarray(boxes), _hash_table(len(boxes)), kept, box_of)
    return kept[:n_kept], box_of


def is_first(box_of: Array) -> Array:
    """Which rows show their box for the first time, given `distinct`'s numbering."""
    return np.diff(np.maximum.accumulate(box_of), prepend=-1) > 0


class _Limits(NamedTuple):
    width: int
    height: int
    min_side: int
    min_long_side: int
    max_side: float
    max_aspect: float


def _limits(width: int, height: int, config: Config) -> _Limits:
    shortest, longest = config.object_size or (0, math.inf)
    max_side, max_aspect = min(config.max_side or math.inf, longest), config.max_aspect or math.inf
    min_side = max(config.min_side, 1)
    return _Limits(int(width), int(height), min_side, shortest, float(max_side), float(max_aspect))


def _hash_table(n_boxes: int) -> Array:
    return np.zeros(1 << (3 * n_boxes // 2).bit_length(), np.int32)


@kernel
def _gather(
    all_boxes: Array, shapes: Array, limits: _Limits, table: Array,
    boxes: Array, nodes: Array, columns: Array,
) -> tuple[int, int]:  # fmt: skip
    """`shapes` has each tree's number of nodes, and below that whether it is flat."""
    rows, box_of, positions = raw(columns[0]), raw(columns[1]), raw(columns[2])
    n_boxes = n_kept = row = 0
    for tree in range(shapes.shape[1]):
        root, n_leaves, flat = shapes[0, tree] - 1, shapes[0, tree] // 2 + 1, shapes[1, tree]
        for node in range(root + 1):
            raw(nodes)[2 * n_kept], raw(nodes)[2 * n_kept + 1] = tree, node
            rows[n_kept], positions[n_kept] = row, min(root + 1 - node, n_leaves)
            proposed = (flat == 0) | (node < n_leaves) | (node == root)
            n_kept += _passes(offset(raw(all_boxes), 4 * row), limits) & proposed
            row += 1
    for i in range(n_kept):
        box_of[i] = _index_of(offset(raw(all_boxes), 4 * rows[i]), table, boxes, n_boxes)
        n_boxes += box_of[i] == n_boxes
    return n_boxes, n_kept


@kernel
def _filter(boxes: Array, limits: _Limits, passes: Array) -> None:
    for i in range(len(boxes)):
        passes[i] = _passes(offset(raw(boxes), 4 * i), limits)


@kernel
def _distinct(boxes: Array, table: Array, kept: Array, box_of: Array) -> int:
    n_kept = 0
    for i in range(len(boxes)):
        box_of[i] = _index_of(offset(raw(boxes), 4 * i), table, kept, n_kept)
        n_kept += box_of[i] == n_kept
    return n_kept


@step
def _passes(box: Any, limits: _Limits) -> Any:
    across, down = box[2] - box[0], box[3] - box[1]
    short, long = min(across, down), max(across, down)
    is_whole = (across == limits.width) & (down == limits.height)
    large_enough = ((short >= limits.min_side) | is_whole) & (long >= limits.min_long_side)
    return large_enough & (long <= limits.max_side) & (long <= limits.max_aspect * short)


@step
def _index_of(box: Any, table: Array, kept: Array, n_kept: int) -> int:
    """A box's row in `kept`, which is `n_kept` if it had to be added.

    This is hashing with linear probing. A slot holds a row plus 1, or else 0.
    """
    x0, y0, x1, y1 = box[0], box[1], box[2], box[3]
    slots, slot = raw(table), hashed(hashed(y0 << 32 | x0) ^ (y1 << 32 | x1))
    while slots[slot & len(table) - 1]:
        row = slots[slot & len(table) - 1] - 1
        other = offset(raw(kept), 4 * row)
        if (other[0] ^ x0) | (other[1] ^ y0) | (other[2] ^ x1) | (other[3] ^ y1) == 0:
            return int(row)
        slot += 1
    added, slots[slot & len(table) - 1] = offset(raw(kept), 4 * n_kept), n_kept + 1
    added[0], added[1], added[2], added[3] = x0, y0, x1, y1
    return n_kept


def lowest_of_each_box(box_of: Array, values: Array, n_boxes: int) -> Array:
    """For each box, the index of the first of its nodes with the lowest of the float64 `values`."""
    chosen = np.empty(n_boxes, np.int64)
    _find_lowest(box_of, values, np.full(n_boxes, np.inf), chosen)
    return chosen


@kernel
def _find_lowest(box_of: Array, values: Array, lowest: Array, chosen: Array) -> None:
    for i in range(len(values)):
        box = np.uint32(box_of[i])
        if values[i] < lowest[box]:
            lowest[box], chosen[box] = values[i], i
