"""The distinct boxes of an image's hierarchies that pass the size filters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.jit import kernel
from selsearch_cli.search.forest import Tree
from selsearch_cli.search.lowlevel import raw


class Pool(NamedTuple):
    """m distinct `boxes`, (m, 4), and the n nodes that propose them. All are int32.

    Row i of `nodes`, (n, 2), is a hierarchy and a node of it. That node proposes box `box_of[i]`,
    and stands at `positions[i]` in its hierarchy: the root is 1, the merge before it 2, and the
    starting regions share the last place.
    """

    boxes: Array
    nodes: Array
    box_of: Array
    positions: Array


def gather(trees: Sequence[Tree], width: int, height: int, config: Config) -> Pool:
    all_boxes = np.concatenate([tree.boxes for tree in trees])
    shapes = np.array([(tree.hierarchy.n_leaves, tree.hierarchy.flat) for tree in trees])
    limits = (config.min_side, config.max_side or np.inf, config.max_aspect or np.inf)
    n_nodes = len(all_boxes)
    pool = Pool(
        *(np.empty(shape, np.int32) for shape in ((n_nodes, 4), (n_nodes, 2), n_nodes, n_nodes))
    )
    table = np.full(2 << n_nodes.bit_length(), -1, np.int32)
    n_boxes, n_kept = _gather(all_boxes, shapes, np.array(limits), width, height, table, *pool)
    return Pool(pool.boxes[:n_boxes], *(array[:n_kept] for array in pool[1:]))


@kernel
def _gather(
    all_boxes: Array, shapes: Array, limits: Array, width: int, height: int, table: Array,
    boxes: Array, nodes: Array, box_of: Array, positions: Array,
) -> tuple[int, int]:  # fmt: skip
    min_side, max_side, max_aspect = limits[0], limits[1], limits[2]
    slots, last_slot = raw(table), len(table) - 1
    n_boxes = n_kept = first = 0
    for tree in range(len(shapes)):
        n_leaves, flat = shapes[tree, 0], shapes[tree, 1]
        root = 2 * n_leaves - 2
        for node in range(root + 1):
            box = raw(all_boxes[np.uint64(first + node)])
            x0, y0, x1, y1 = box[0], box[1], box[2], box[3]
            short, long = min(x1 - x0, y1 - y0), max(x1 - x0, y1 - y0)
            is_whole = (x1 - x0 == width) & (y1 - y0 == height)
            fits = (
                ((short >= min_side) | is_whole) & (long <= max_side) & (long <= max_aspect * short)
            )
            if not fits or (flat and n_leaves <= node < root):
                continue
            slot = (((x0 * 40503 + y0) * 48271 + x1) * 69621 + y1) * -0x61C8864680B583EB >> 32
            while True:
                slot &= last_slot
                found = slots[slot]
                if found < 0:
                    found = slots[slot] = n_boxes
                    for side in range(4):
                        raw(boxes)[4 * found + side] = box[side]
                    n_boxes += 1
                    break
                known = raw(boxes[np.uint32(found)])
                if (known[0] == x0) & (known[1] == y0) & (known[2] == x1) & (known[3] == y1):
                    break
                slot += 1
            raw(nodes)[2 * n_kept], raw(nodes)[2 * n_kept + 1] = tree, node
            raw(box_of)[n_kept], raw(positions)[n_kept] = found, min(root + 1 - node, n_leaves)
            n_kept += 1
        first += root + 1
    return n_boxes, n_kept


@kernel
def lowest_of_each_box(box_of: Array, values: Array, n_boxes: int) -> Array:
    """For each box, the index of the first of its nodes with the lowest of the float64 `values`."""
    lowest, chosen = np.full(n_boxes, np.inf), np.empty(n_boxes, np.int64)
    for i in range(len(values)):
        box = np.uint32(box_of[i])
        if values[i] < lowest[box]:
            lowest[box], chosen[box] = values[i], i
    return chosen
