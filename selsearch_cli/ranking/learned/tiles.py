"""The learned order's weights for the boxes of one tile."""

import numpy as np

from selsearch_cli.ranking.candidates import Candidates
from selsearch_cli.ranking.confidence import clarity_of
from selsearch_cli.ranking.contrast import box_contrasts
from selsearch_cli.ranking.cover import by_weight
from selsearch_cli.ranking.learned.features import N_FEATURES, box_features
from selsearch_cli.ranking.learned.model_file import load_ranker
from selsearch_cli.ranking.learned.network import split_outputs
from selsearch_cli.ranking.learned.order import SHORTLIST, Shortlist, logistic, regress, shortlist
from selsearch_cli.ranking.tile_weights import Weighed, tile_votes
from selsearch_cli.search.forest import Forest
from selsearch_cli.search.tiles import Tile

_UNSCORED = 1e-12  # This puts the candidates that the network did not see behind all others.


def tile_shortlist(forest: Forest, candidates: Candidates, tile: Tile) -> Shortlist:
    """As `shortlist`, but with no liking for the middle of a tile."""
    if tile.core is None:
        return shortlist(forest, tile.config, candidates)
    votes = tile_votes(forest, candidates, tile)
    order = by_weight(votes.weights)
    chosen = order[tile.owns(candidates.boxes)[order]][:SHORTLIST]
    described = np.empty((0, N_FEATURES), np.int8), np.empty(0)
    if len(chosen):
        described = box_features(forest, candidates, votes.weights, votes.nodes, chosen)
    ranked = candidates.ranked(
        votes.nodes[np.concatenate([chosen, order[~np.isin(order, chosen)]])]
    )
    return Shortlist(ranked, ranked.boxes[: len(chosen)], votes.weights[chosen] ** 2, *described)


def learned_weights(forest: Forest, candidates: Candidates, tile: Tile) -> Weighed:
    """Regressed boxes, by the geometric mean of the model's weight and the vote; then the rest."""
    assert tile.config.model_path
    listed = tile_shortlist(forest, candidates, tile)
    predictions = split_outputs(load_ranker(tile.config.model_path)(listed.features))
    sources, regressed, shares = regress(listed, predictions, forest.size, tile.config)
    # The shares add up alike in every tile, so they are scaled by how much the model sees in it.
    seen = logistic(predictions.score) / np.exp(listed.log_neighbours / 2)
    weights = np.sqrt(shares * seen.sum() * np.sqrt(listed.votes[sources]))
    others = listed.by_votes
    by_place = _UNSCORED * len(others.boxes) / np.arange(1, len(others.boxes) + 1)
    boxes = np.concatenate([regressed, others.boxes])
    return Weighed(
        boxes,
        np.concatenate([others.nodes[sources], others.nodes]),
        np.concatenate([weights, by_place]),
        clarity_of(forest, boxes, box_contrasts(forest, boxes)[0]),
    )
