"""The orders that need only the hierarchies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.ranking.candidates import Pool, gather, lowest_of_each_box
from selsearch_cli.ranking.consensus import consensus_order, count_votes
from selsearch_cli.search.trees import Tree


class Ranked(NamedTuple):
    """`boxes` (n, 4) int32, `scores` (n,) float32, and each box's hierarchy and node (n, 2)."""

    boxes: Array
    scores: Array
    nodes: Array


def rank(trees: Sequence[Tree], width: int, height: int, config: Config, pixel_hash: int) -> Ranked:
    pool = gather(trees, width, height, config)
    if config.rank == "paper":
        chosen = paper_order(pool, config.seed, pixel_hash)[: config.top]
    else:
        votes = count_votes(pool, trees, width, height)
        chosen = votes.nodes[consensus_order(pool.boxes, votes.weights, config.top)]
    return with_scores(
        pool.boxes.take(pool.box_of[chosen], axis=0), pool.nodes.take(chosen, axis=0)
    )


def paper_order(pool: Pool, seed: int, pixel_hash: int) -> Array:
    """Indices of nodes by random × position (section 3.3), each box at its best place only."""
    # NumPy promises that a bit generator's raw stream never changes; not so its distributions.
    bits = np.random.PCG64([seed, pixel_hash]).random_raw(len(pool.positions))
    values = (bits >> 11).astype(np.float64) * pool.positions
    chosen = lowest_of_each_box(pool.box_of, values, len(pool.boxes))
    return chosen[np.argsort(values[chosen])]


def with_scores(boxes: Array, nodes: Array) -> Ranked:
    """Scores are 1, 1/2, 1/3 and so on: they carry the order and nothing else."""
    return Ranked(boxes, (1 / np.arange(1, len(boxes) + 1)).astype(np.float32), nodes)
