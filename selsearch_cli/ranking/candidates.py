"""The candidates: the distinct boxes of an image's hierarchies that pass the size filters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel
from selsearch_cli._support.lowlevel import hashed, raw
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
    shapes = np.array([(tree.hierarchy.n_leaves, tree.hierarchy.flat) for tree in trees])
    nodes = np.empty((len(all_boxes), 2), np.int32)
    rows, positions = np.empty((2, len(all_boxes)), np.int32)
    n_kept = _list_nodes(shapes, allowed(all_boxes, width, height, config), nodes, rows, positions)
    boxes, box_of = distinct(all_boxes.take(rows[:n_kept], axis=0))
    return Candidates(boxes, nodes[:n_kept], rows[:n_kept], box_of, positions[:n_kept])


def allowed(boxes: Array, width: int, height: int, config: Config) -> Array:
    """(n,) bool: which of (n, 4) int32 boxes pass the size filters."""
    passes = np.empty(len(boxes), bool)
    shortest, longest = config.object_size or (0, np.inf)
    max_side, max_aspect = (
        float(min(config.max_side or np.inf, longest)),
        float(config.max_aspect or np.inf),
    )
    _filter(boxes, width, height, config.min_side, shortest, max_side, max_aspect, passes)
    return passes


def distinct(boxes: Array) -> tuple[Array, Array]:
    """The distinct ones of (n, 4) int32 boxes as they first appear, and each box's index there."""
    table = np.full(2 << len(boxes).bit_length(), -1, np.int32)
    kept, box_of = np.empty_like(boxes), np.empty(len(boxes), np.int32)
    return kept[: _distinct(boxes.view(np.int64), table, kept.view(np.int64), box_of)], box_of


@kernel
def _filter(
    boxes: Array, width: int, height: int,
    min_side: int, min_long_side: int, max_side: float, max_aspect: float, passes: Array,
) -> None:  # fmt: skip
    for i in range(len(boxes)):
        wide, high = boxes[i, 2] - boxes[i, 0], boxes[i, 3] - boxes[i, 1]
        short, long, is_whole = min(wide, high), max(wide, high), (wide == width) & (high == height)
        large_enough = ((short >= max(min_side, 1)) | is_whole) & (long >= min_long_side)
        passes[i] = large_enough & (long <= max_side) & (long <= max_aspect * short)


@kernel
def _list_nodes(shapes: Array, passes: Array, nodes: Array, rows: Array, positions: Array) -> int:
    n_kept = row = 0
    for tree in range(len(shapes)):
        n_leaves, flat = shapes[tree]
        root = 2 * n_leaves - 2
        for node in range(root + 1):
            raw(nodes)[2 * n_kept], raw(nodes)[2 * n_kept + 1] = tree, node
            raw(rows)[n_kept], raw(positions)[n_kept] = row, min(root + 1 - node, n_leaves)
            n_kept += passes[row] & ((flat == 0) | (node < n_leaves) | (node == root))
            row += 1
    return n_kept


@kernel
def _distinct(corners: Array, table: Array, kept_corners: Array, box_of: Array) -> int:
    """Hashing with linear probing. Each box is read as two int64, one per corner."""
    slots, kept, n_kept = raw(table), raw(kept_corners), 0
    for i in range(len(corners)):
        near, far = corners[i, 0], corners[i, 1]
        slot = hashed(hashed(near) ^ far) & (len(table) - 1)
        while slots[slot] >= 0:
            if (kept[2 * slots[slot]] == near) & (kept[2 * slots[slot] + 1] == far):
                break
            slot = (slot + 1) & (len(table) - 1)
        else:
            slots[slot], kept[2 * n_kept], kept[2 * n_kept + 1] = n_kept, near, far
            n_kept += 1
        box_of[i] = slots[slot]
    return n_kept


@kernel
def lowest_of_each_box(box_of: Array, values: Array, n_boxes: int) -> Array:
    """For each box, the index of the first of its nodes with the lowest of the float64 `values`."""
    lowest, chosen = np.full(n_boxes, np.inf), np.empty(n_boxes, np.int64)
    for i in range(len(values)):
        box = np.uint32(box_of[i])
        if values[i] < lowest[box]:
            lowest[box], chosen[box] = values[i], i
    return chosen
