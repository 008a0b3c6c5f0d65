"""The weights of one tile's boxes in each order, on a scale that all tiles of an image share."""

import math
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.ranking.candidates import Candidates
from selsearch_cli.ranking.confidence import clarity_of
from selsearch_cli.ranking.contrast import edge_shapes
from selsearch_cli.ranking.paper import paper_values
from selsearch_cli.ranking.votes import Votes, count_votes
from selsearch_cli.search.forest import Forest
from selsearch_cli.search.tiles import Tile

_ON_BORDER = 0.5  # A box on the image's border is seldom a whole object.


class Weighed(NamedTuple):
    """(n, 4) int32 `boxes`, their (n, 2) int32 hierarchies and nodes, and (n,) `weights`.

    `clarity`, (n,) from 0 to 1, is low where a box's contrast is faint or could be noise.
    """

    boxes: Array
    nodes: Array
    weights: Array
    clarity: Array

    def take(self, rows: Array) -> Weighed:
        return Weighed(*(column.take(rows, axis=0) for column in self))


def paper_weights(candidates: Candidates, tile: Tile, pixel_hash: int) -> Weighed:
    """Among the nodes of the whole image, a position would be larger as the tile is smaller."""
    chosen, values = paper_values(candidates, tile.config.seed, pixel_hash)
    ranked = candidates.ranked(chosen)
    weights = math.prod(tile.full_size) / (values + 1)
    return Weighed(ranked.boxes, ranked.nodes, weights, np.ones(len(weights)))


def consensus_weights(forest: Forest, candidates: Candidates, tile: Tile) -> Weighed:
    votes = tile_votes(forest, candidates, tile)
    ranked = candidates.ranked(votes.nodes)
    clarity = clarity_of(forest, ranked.boxes, votes.contrasts)
    return Weighed(ranked.boxes, ranked.nodes, votes.weights, clarity)


def tile_votes(forest: Forest, candidates: Candidates, tile: Tile) -> Votes:
    """The consensus votes, flattened for the cover, with more weight on a box's edges.

    A small object stands out by its edges more than a photo's subject does, and they are spread
    evenly about its centre.
    """
    votes = count_votes(forest, candidates, tile.config, upright=tile.core is None)
    fourth_root = np.sqrt(np.sqrt(votes.weights))  # Every CPU rounds square roots alike.
    weights = fourth_root * np.sqrt(fourth_root)
    if tile.core is None:
        return votes._replace(weights=weights)
    density, imbalance = edge_shapes(forest, candidates.boxes)
    x0, y0, x1, y1 = candidates.boxes.T
    on_border = (x0 == 0) | (y0 == 0) | (x1 == forest.size[0]) | (y1 == forest.size[1])
    weights *= density / np.square(1 + imbalance) * np.where(on_border, _ON_BORDER, 1)
    return votes._replace(weights=weights)
