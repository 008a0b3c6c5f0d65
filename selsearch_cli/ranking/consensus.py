"""The consensus order: agreement between hierarchies, then diversity. It uses no labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli.ranking.candidates import Pool, lowest_of_each_box
from selsearch_cli.ranking.cover import by_area, covering_order
from selsearch_cli.search.trees import Tree

# Covering compares boxes in pairs, so it is kept to the boxes and the places that matter most.
_SHORTLIST = 3500
_COVERED_PLACES = 1500
_FLOOR = 0.55


class Votes(NamedTuple):
    """For each box of a pool, its `weights` and the index of its strongest node."""

    weights: Array
    nodes: Array


def count_votes(pool: Pool, trees: Sequence[Tree], width: int, height: int) -> Votes:
    shares = np.concatenate([tree.shares for tree in trees])
    n_leaves = np.array([tree.hierarchy.n_leaves for tree in trees])
    of_nodes, weights = np.empty(len(pool.nodes)), np.zeros(len(pool.boxes))
    _vote(pool, shares, n_leaves, width, height, of_nodes, weights, np.zeros(len(pool.boxes)))
    return Votes(weights, lowest_of_each_box(pool.box_of, -of_nodes, len(pool.boxes)))


def by_weight(weights: Array) -> Array:
    """Indices from the heaviest down. Ties keep their order, whatever sort this CPU gets."""
    keys = weights.astype(np.float32).view(np.int32).astype(np.int64) * -(1 << 32) + np.arange(
        len(weights)
    )
    return np.sort(keys) & (1 << 32) - 1


def consensus_order(boxes: Array, weights: Array, top: int | None) -> Array:
    """Indices of boxes: first those that cover the votes best, then the others by weight."""
    order = by_weight(weights)
    shortlist, n_covering = order[:_SHORTLIST], min(top or _COVERED_PLACES, _COVERED_PLACES)
    guesses = by_area(boxes.take(shortlist, axis=0), _FLOOR)
    first = covering_order(guesses, np.sqrt(weights[shortlist]), n_covering)  # hedges the votes
    return np.concatenate([shortlist[first], np.delete(order, first)])[:top]


@kernel
def _vote(
    pool: Pool, shares: Array, n_leaves: Array, width: int, height: int,
    of_nodes: Array, weights: Array, counts: Array,
) -> None:  # fmt: skip
    for i in range(len(of_nodes)):
        tree, node = pool.nodes[i, 0], pool.nodes[i, 1]
        # Late merges of coarse hierarchies count most, and starting regions little.
        vote = raw(shares)[pool.rows[i]] / (pool.positions[i] * raw(n_leaves)[tree])
        of_nodes[i] = vote * (0.2 if node < raw(n_leaves)[tree] else 1.0)
        raw(weights)[pool.box_of[i]] += of_nodes[i]
        raw(counts)[pool.box_of[i]] += 1
    for i in range(len(weights)):
        box = offset(raw(pool.boxes), 4 * i)
        wide, high = box[2] - box[0], box[3] - box[1]
        # Over the box's area, a region's share becomes how well it fills its box.
        weight = weights[i] * width * height / (wide * high)
        # Equal boxes mostly come from one segmentation, so they are not independent votes.
        weight /= np.sqrt(counts[i])
        # Background lies along the border (the top most of all), off-centre, and in slivers.
        n_borders = (box[0] == 0) + (box[1] == 0) + (box[2] == width) + (box[3] == height)
        weight /= (4 if n_borders == 4 else 1 << n_borders) * (3 if box[1] == 0 else 1)
        off_centre = ((box[0] + box[2]) / width - 1) ** 2 + ((box[1] + box[3]) / height - 1) ** 2
        stoutness = min(3 * min(wide, high) / max(wide, high), 1.0)
        weights[i] = weight * stoutness**2 / (1 + off_centre)
