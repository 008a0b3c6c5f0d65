"""What a model makes of a shortlist, and how the plain learned order arrives at it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.ranking.cover import greedy_cover, index_boxes
from selsearch_cli.ranking.learned.network import Network, logistic, split_outputs
from selsearch_cli.ranking.learned.regression import Versions, regress
from selsearch_cli.ranking.learned.shortlist import Shortlist
from selsearch_cli.search.forest import Forest

NEAR_IOU = 0.4  # A box that is this near to a likely one adds to its confidence.
_ORIGINAL_WEIGHT = 0.3  # A box's regressed versions weigh 1 together.
_UNSEEN_WEIGHT = 1.35  # Objects of annotated classes weigh 1 together.


class Judgement(NamedTuple):
    """The `versions` of a shortlist's boxes, and `how_much` of the annotated kinds the model sees.

    `odds` gives the odds of a hit for each version, and then for each box of the shortlist.
    """

    versions: Versions
    how_much: float
    odds: Callable[[], Array]


def judge_once(network: Network, forest: Forest, listed: Shortlist, config: Config) -> Judgement:
    predictions = split_outputs(network(listed.features))
    scores = logistic(predictions.score)
    # A cluster of similar boxes would otherwise count one object many times.
    redundancy = np.exp(listed.log_neighbours / 2)
    seen, how_much = scores / redundancy, (scores / redundancy).sum()
    # Regression pulls a box towards the annotated classes, so other objects keep the original.
    unseen = logistic(predictions.fit) * np.sqrt(np.sqrt(listed.votes) / redundancy)
    seen, unseen = seen / how_much, unseen / unseen.sum()
    original = _ORIGINAL_WEIGHT * seen + _UNSEEN_WEIGHT * unseen
    versions = regress(listed.boxes, predictions, seen, original, forest.size, config)

    def odds() -> Array:  # The constants are logistic fits.
        nearby = support(versions.boxes, versions.weights * scores[versions.sources], NEAR_IOU)
        return np.r_[9 * nearby**0.62, np.exp(0.84 * predictions.score.clip(-50, 50) - 0.15)]

    return Judgement(versions, how_much, odds)


def support(boxes: Array, weights: Array, floor: float) -> Array:
    """For each box, the sum of all boxes' weights, each times its IoU with it above the floor."""
    return greedy_cover(index_boxes(boxes, floor), weights, 1).support * weights.sum()
