"""The candidates that the network sees, with their features."""

from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.ranking.candidates import Candidates, Ranked
from selsearch_cli.ranking.cover import by_weight
from selsearch_cli.ranking.learned.features import N_FEATURES, box_features
from selsearch_cli.ranking.learned.position_votes import position_votes
from selsearch_cli.ranking.tile_weights import tile_votes
from selsearch_cli.ranking.votes import count_votes
from selsearch_cli.search.forest import Forest
from selsearch_cli.search.tiles import Tile

_LENGTH = 3000
_NOTHING = np.empty((0, N_FEATURES), np.int8), np.empty(0), np.empty(0)


class Shortlist(NamedTuple):
    """All candidates `by_votes` with `all_votes`. The first ones, with features, are the list."""

    by_votes: Ranked
    all_votes: Array
    features: Array
    log_neighbours: Array
    evidence: Array

    @property
    def boxes(self) -> Array:
        return self.by_votes.boxes[: len(self.features)]

    @property
    def votes(self) -> Array:
        return self.all_votes[: len(self.features)]


def shortlist(forest: Forest, candidates: Candidates, config: Config) -> Shortlist:
    votes = count_votes(forest, candidates, config)
    order = by_weight(votes.weights)
    ranked, chosen = candidates.ranked(votes.nodes[order]), order[:_LENGTH]
    described = _NOTHING
    if len(chosen):
        described = box_features(forest, candidates, *position_votes(forest, candidates), chosen)
    return Shortlist(ranked, votes.weights[order], *described)


def tile_shortlist(forest: Forest, candidates: Candidates, tile: Tile) -> Shortlist:
    """As `shortlist`, but with no liking for the middle of a tile."""
    if tile.core is None:
        return shortlist(forest, candidates, tile.config)
    votes = tile_votes(forest, candidates, tile)
    order = by_weight(votes.weights)
    chosen = order[tile.owns(candidates.boxes)[order]][:_LENGTH]
    described = _NOTHING
    if len(chosen):
        described = box_features(forest, candidates, votes.weights, votes.nodes, chosen)
    order = np.concatenate([chosen, order[~np.isin(order, chosen)]])
    return Shortlist(candidates.ranked(votes.nodes[order]), votes.weights[order] ** 2, *described)
