"""The paper's order (section 3.3): a node's position in its hierarchy times a random number."""

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.ranking.candidates import Candidates, Ranked, lowest_of_each_box


def paper_order(candidates: Candidates, config: Config, pixel_hash: int) -> Ranked:
    """The lowest product comes first, and a box with several nodes takes the best of them."""
    chosen, values = paper_values(candidates, config.seed, pixel_hash)
    return candidates.ranked(chosen[np.argsort(values)][: config.top])


def paper_values(candidates: Candidates, seed: int, pixel_hash: int) -> tuple[Array, Array]:
    """For each box, the index of its node with the lowest product, and that product."""
    # NumPy promises that a bit generator's raw stream never changes; not so its distributions.
    bits = np.random.PCG64([seed, pixel_hash]).random_raw(len(candidates.positions))
    values = (bits >> 11).astype(np.float64) * candidates.positions
    chosen = lowest_of_each_box(candidates.box_of, values, len(candidates.boxes))
    return chosen, values[chosen]
