"""A vote for large, central boxes. It is a feature of the learned order, so it must not change."""

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli.ranking.candidates import Candidates, lowest_of_each_box
from selsearch_cli.search.forest import Forest


def position_votes(forest: Forest, candidates: Candidates) -> tuple[Array, Array]:
    """Each candidate box's vote, and the index of its strongest node."""
    shares = np.concatenate([tree.shares for tree in forest.trees])
    n_leaves = np.array([tree.hierarchy.n_leaves for tree in forest.trees])
    of_nodes = np.empty(len(candidates.nodes))
    weights, counts = np.zeros((2, len(candidates.boxes)))
    _vote(candidates, shares, n_leaves, *forest.size, of_nodes, weights, counts)
    return weights, lowest_of_each_box(candidates.box_of, -of_nodes, len(weights))


@kernel
def _vote(
    candidates: Candidates, shares: Array, n_leaves: Array, width: int, height: int,
    of_nodes: Array, weights: Array, counts: Array,
) -> None:  # fmt: skip
    for i in range(len(of_nodes)):
        tree, node = candidates.nodes[i, 0], candidates.nodes[i, 1]
        # Late merges of coarse hierarchies count most, and starting regions little.
        vote = raw(shares)[candidates.rows[i]] / (candidates.positions[i] * raw(n_leaves)[tree])
        of_nodes[i] = vote * (0.2 if node < raw(n_leaves)[tree] else 1.0)
        raw(weights)[candidates.box_of[i]] += of_nodes[i]
        raw(counts)[candidates.box_of[i]] += 1
    for i in range(len(weights)):
        box = offset(raw(candidates.boxes), 4 * i)
        wide, high = box[2] - box[0], box[3] - box[1]
        # Over the box's area, a region's share becomes how well it fills its box.
        weight = weights[i] * width * height / (wide * high)
        # Equal boxes mostly come from one segmentation, so they are not independent votes.
        weight /= np.sqrt(counts[i])
        # Background lies along the border (the top most of all), off-centre, and in slivers.
        n_borders = (box[0] == 0) + (box[1] == 0) + (box[2] == width) + (box[3] == height)
        weight /= (4 if n_borders == 4 else 1 << n_borders) * (3 if box[1] == 0 else 1)
        off_centre = ((box[0] + box[2]) / width - 1) ** 2 + ((box[1] + box[3]) / height - 1) ** 2
        compactness = min(3 * min(wide, high) / max(wide, high), 1.0)
        weights[i] = weight * compactness**2 / (1 + off_centre)
