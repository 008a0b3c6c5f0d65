"""Two rounds of scoring and regression: the second sees the best boxes that the first one made.

The constants were chosen on VOC images that the shipped model did not learn from, and on the COCO
objects whose labels it was not given.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.batches import batches
from selsearch_cli.config import Config
from selsearch_cli.ranking.learned.judgement import NEAR_IOU, Judgement, support
from selsearch_cli.ranking.learned.network import (
    N_COMPONENTS,
    Network,
    Predictions,
    logistic,
    split_outputs,
)
from selsearch_cli.ranking.learned.regression import Versions, merged, regress
from selsearch_cli.ranking.learned.semantic.encoder import encode
from selsearch_cli.ranking.learned.semantic.patches import one_torch_thread
from selsearch_cli.ranking.learned.semantic.view import Describer, View, view_of
from selsearch_cli.ranking.learned.shortlist import Shortlist
from selsearch_cli.search.forest import Forest

_SECOND_SHARE = 0.5  # The second round sees this share of the first one's number of boxes,
_VERSIONS_PER_BOX = 2.5  # and each round keeps this multiple of it.
_ROWS = 250  # The features of this many boxes are held at a time.
_IOU_FLOOR = 0.5
_SCORE_POWER = 2
_VOTE_POWER = 0.3
_ORIGINAL_WEIGHT = 0.1  # A box's regressed versions weigh 1 together.
_UNSEEN_WEIGHT = 3  # Objects of annotated classes weigh 1 together.
_UNSEEN_MOVED = 0.5  # This share of their weight goes to regressed boxes.


def judge_twice(network: Network, forest: Forest, listed: Shortlist, config: Config) -> Judgement:
    if not len(listed.boxes):
        nothing = Versions(np.empty(0, int), listed.boxes, np.empty(0))
        return Judgement(nothing, 0, lambda: np.empty(0))
    view = view_of(forest, listed)
    n_versions = round(_VERSIONS_PER_BOX * len(view.boxes)) + N_COMPONENTS

    def one_round(sources: Array, boxes: Array) -> tuple[Versions, Array, float]:
        """Versions of boxes made from the view's, their parents' scores, and `how_much`."""
        predictions = predict(sources, boxes)
        scores = logistic(predictions.score)
        seen = _shared(boxes, scores) * scores**_SCORE_POWER
        votes, fits = listed.votes[view.rows[sources]], logistic(predictions.fit)
        unseen = np.sqrt(fits * _shared(boxes, np.ones(len(boxes)))) * votes**_VOTE_POWER
        how_much = seen.sum()
        seen, unseen = seen / how_much, _UNSEEN_WEIGHT * unseen / unseen.sum()
        to_move = seen + _UNSEEN_MOVED * unseen
        to_keep = _ORIGINAL_WEIGHT * seen + (1 - _UNSEEN_MOVED) * unseen
        made = regress(boxes, predictions, to_move, to_keep, forest.size, config, n_versions)
        return made._replace(sources=sources[made.sources]), scores[made.sources], how_much

    with one_torch_thread(), torch.inference_mode():
        predict = _predictor(network, view)
        first, first_scores, how_much = one_round(np.arange(len(view.boxes)), view.boxes)
        picks = first.cover(math.ceil(_SECOND_SHARE * len(view.boxes)))
        second, second_scores, _ = one_round(first.sources[picks], first.boxes[picks])
    sources, boxes, weights = map(np.concatenate, zip(second, first, strict=True))
    versions = merged(view.rows[sources], boxes, weights)

    def odds() -> Array:  # The constants are a logistic fit.
        believed = merged(sources, boxes, weights * np.r_[second_scores, first_scores]).weights
        believed = np.pad(believed, (0, len(listed.boxes)))
        return 22 * support(np.vstack([versions.boxes, listed.boxes]), believed, NEAR_IOU) ** 1.33

    return Judgement(versions, how_much, odds)


def _shared(boxes: Array, weights: Array) -> Array:
    """A factor that keeps a cluster of similar boxes from counting one object many times."""
    # The support is a sum of whole numbers, which can lose a very light box's own part.
    return np.sqrt(weights / (support(boxes, weights, _IOU_FLOOR) + weights / 100))


def _predictor(network: Network, view: View) -> Callable[[Array, Array], Predictions]:
    """The network's outputs for boxes of a view, given their sources' rows and their sides."""
    encoder = {name: torch.from_numpy(array) for name, array in network.encoder.items()}
    describe = Describer(view, encode(encoder, view.patches, view.evidence))

    def predict(sources: Array, boxes: Array) -> Predictions:
        pairs = zip(batches(sources, _ROWS), batches(boxes, _ROWS), strict=True)
        outputs = [network(describe(*pair).numpy()) for pair in pairs]
        return split_outputs(np.vstack(outputs))

    return predict
