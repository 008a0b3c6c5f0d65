"""The order of the boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.search.forest import Tree
from selsearch_cli.search.pool import Pool, gather, lowest_of_each_box


class Ranked(NamedTuple):
    """`boxes` (n, 4) int32, `scores` (n,) float32, and each box's hierarchy and node (n, 2)."""

    boxes: Array
    scores: Array
    nodes: Array


def rank(trees: Sequence[Tree], width: int, height: int, config: Config, pixel_hash: int) -> Ranked:
    pool = gather(trees, width, height, config)
    chosen = paper_order(pool, config.seed, pixel_hash)[: config.top]
    boxes = pool.boxes.take(pool.box_of[chosen], axis=0)
    return Ranked(boxes, falling_scores(len(chosen)), pool.nodes.take(chosen, axis=0))


def paper_order(pool: Pool, seed: int, pixel_hash: int) -> Array:
    """Indices of nodes by random × position (section 3.3), each box at its best place only."""
    # NumPy promises that a bit generator's raw stream never changes; not so its distributions.
    bits = np.random.PCG64([seed, pixel_hash]).random_raw(len(pool.positions))
    values = (bits >> 11).astype(np.float64) * pool.positions
    chosen = lowest_of_each_box(pool.box_of, values, len(pool.boxes))
    return chosen[np.argsort(values[chosen])]


def falling_scores(n_boxes: int) -> Array:
    """1, 1/2, 1/3 and so on."""
    return (1 / np.arange(1, n_boxes + 1)).astype(np.float32)
