"""The learned order: objectness and box regression by a small network, then set cover.

Unlike in R-CNN, a box has several regressed versions. They compete with each other and with the
original in the set cover, which takes the place of non-maximum suppression.
"""

from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.ranking.candidates import Candidates, Ranked, allowed, distinct, gather
from selsearch_cli.ranking.confidence import confidence_of
from selsearch_cli.ranking.contrast import box_contrasts
from selsearch_cli.ranking.cover import by_weight, greedy_cover, index_boxes
from selsearch_cli.ranking.learned.features import N_FEATURES, box_features
from selsearch_cli.ranking.learned.model_file import load_ranker
from selsearch_cli.ranking.learned.network import N_COMPONENTS, Predictions, split_outputs
from selsearch_cli.ranking.learned.position_votes import position_votes
from selsearch_cli.ranking.votes import count_votes
from selsearch_cli.search.forest import Forest

SHORTLIST = 3000  # The network sees this many candidates.
_MAX_REGRESSED = 4500  # This many of their versions enter the set cover,
_MAX_PICKS = 1200  # which picks this many.
_IOU_FLOOR = 0.6
_NEAR_IOU = 0.4  # A box that is this near to a likely one adds to its confidence.
_UNSCORED_ODDS = 0.02
_ORIGINAL_WEIGHT = 0.3  # A box's regressed versions weigh 1 together.
_UNSEEN_WEIGHT = 1.35  # Objects of annotated classes weigh 1 together.


class Shortlist(NamedTuple):
    """All candidates `by_votes`, and the first ones' `boxes` with what is known of them."""

    by_votes: Ranked
    boxes: Array
    votes: Array
    features: Array
    log_neighbours: Array


def shortlist(forest: Forest, config: Config, candidates: Candidates | None = None) -> Shortlist:
    candidates = candidates or gather(forest.trees, *forest.size, config)
    votes = count_votes(forest, candidates, config)
    order = by_weight(votes.weights)
    ranked, chosen = candidates.ranked(votes.nodes[order]), order[:SHORTLIST]
    described = np.empty((0, N_FEATURES), np.int8), np.empty(0)
    if len(chosen):
        described = box_features(forest, candidates, *position_votes(forest, candidates), chosen)
    return Shortlist(ranked, ranked.boxes[:SHORTLIST], votes.weights[chosen], *described)


def learned_order(forest: Forest, candidates: Candidates, config: Config) -> Ranked:
    """First the boxes, regressed or not, that cover the scores best; then the other candidates."""
    assert config.model_path
    network, listed = load_ranker(config.model_path), shortlist(forest, config, candidates)
    predictions = split_outputs(network(listed.features))
    sources, regressed, weights = regress(listed, predictions, forest.size, config)
    n_picks = min(config.top or _MAX_PICKS, _MAX_PICKS)
    first = greedy_cover(index_boxes(regressed, _IOU_FLOOR), weights, n_picks).picks
    boxes, box_of = distinct(np.concatenate([regressed[first], listed.by_votes.boxes]))
    kept = np.flatnonzero(_is_first(box_of))[: config.top]
    boxes, rows = boxes[: config.top], np.r_[sources[first], : len(listed.by_votes.boxes)][kept]
    believed = weights * logistic(predictions.score)[sources]
    odds = np.r_[_cluster_odds(regressed, believed)[first], _own_odds(listed, predictions)][kept]
    confidence = confidence_of(forest, boxes, odds, box_contrasts(forest, boxes)[0])
    return Ranked(boxes, listed.by_votes.nodes[rows], confidence)


def _cluster_odds(boxes: Array, weights: Array) -> Array:
    """The odds of a hit, from the weight of all boxes nearby. The constants are a logistic fit."""
    support = greedy_cover(index_boxes(boxes, _NEAR_IOU), weights, 1).support * weights.sum()
    return 9 * support**0.62


def _own_odds(listed: Shortlist, predictions: Predictions) -> Array:
    """The odds for each of `listed.by_votes`, from its own score if it has one, by a like fit."""
    odds = np.full(len(listed.by_votes.boxes), _UNSCORED_ODDS)
    odds[: len(listed.boxes)] = np.exp(0.84 * predictions.score.clip(-50, 50) - 0.15)
    return odds


def regress(
    listed: Shortlist, predictions: Predictions, size: tuple[int, int], config: Config
) -> tuple[Array, Array, Array]:
    """The heaviest distinct boxes, regressed or not: their shortlist rows, sides and weights."""
    weights = _weights(listed, predictions).ravel()
    heaviest = by_weight(weights)[:_MAX_REGRESSED]
    sources, version = np.divmod(heaviest, N_COMPONENTS + 1)
    boxes = listed.boxes.take(sources, axis=0)
    offsets = predictions.offsets[sources, version % N_COMPONENTS]
    offsets[version == N_COMPONENTS] = 0
    boxes = np.rint(boxes + offsets * np.tile(boxes[:, 2:] - boxes[:, :2], 2))
    boxes = boxes.clip(0, size * 2).astype(np.int32)
    kept = allowed(boxes, *size, config)
    boxes, box_of = distinct(boxes[kept])
    return sources[kept][_is_first(box_of)], boxes, np.bincount(box_of, weights[heaviest[kept]])


def _weights(listed: Shortlist, predictions: Predictions) -> Array:
    """(n, components + 1): the weight of each regressed version of a box, then of the original."""
    # A cluster of similar boxes would otherwise count one object many times.
    redundancy = np.exp(listed.log_neighbours / 2)
    seen = logistic(predictions.score) / redundancy
    # Regression pulls a box towards the annotated classes, so other objects keep the original.
    unseen = logistic(predictions.fit) * np.sqrt(np.sqrt(listed.votes) / redundancy)
    seen, unseen = seen / seen.sum(), unseen / unseen.sum()
    mixture = np.exp(predictions.mixture - predictions.mixture.max(axis=1, keepdims=True))
    mixture /= mixture.sum(axis=1, keepdims=True)
    original = _ORIGINAL_WEIGHT * seen + _UNSEEN_WEIGHT * unseen
    return np.column_stack([mixture * seen[:, None], original])


def logistic(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits.clip(-50, 50).astype(np.float64)))


def _is_first(box_of: Array) -> Array:
    """Which rows show their box for the first time, given `distinct`'s numbering."""
    return np.diff(np.maximum.accumulate(box_of), prepend=-1) > 0
