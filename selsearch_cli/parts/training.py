"""From examples to a model: the parts, then the template that they line up, then thresholds."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parts import single_view
from selsearch_cli.parts.appearance import APPEARANCES, N_WORDS
from selsearch_cli.parts.features import Features
from selsearch_cli.parts.learning import fit_parts
from selsearch_cli.parts.model import PartModel, Recipe
from selsearch_cli.parts.search import Search, score_as_learnt
from selsearch_cli.parts.template import Template
from selsearch_cli.parts.votes import Voter

FALSE_ALARMS = 0.02  # the share of the background images that may pass a threshold
_TAIL = 0.2  # the share of the background's scores from which a search's threshold is reckoned
# A piece of the object, such as one wheel, scores far above ordinary clutter. Few are among the
# background images, but large images hold many. So the background's threshold is raised to a share
# of the training objects' median score. The rise is limited, since near copies score very high.
_TYPICAL_SHARE, _N_TYPICAL, _MOST_RISE = 0.5, 50, 2
_SLACK = 0.1  # of the range of vagueness; keeps parts that are nearly as good as the median
_UNUSED_WEIGHT = 0.002


def train(objects: Features, background: Features, recipe: Recipe) -> PartModel:
    """Learn from images that hold the object somewhere, and images that do not.

    Its search has a threshold from the objects alone, which `calibrated` then corrects.
    """
    kind, rng = APPEARANCES[recipe.appearance], np.random.default_rng(recipe.seed)
    whole, others = (one.most_salient(kind.n_features) for one in (objects, background))
    descriptors = [view.descriptors[view.scenes.valid] for view in (whole, others)]
    for name, found in zip(("object", "background"), descriptors, strict=True):
        if len(found) < N_WORDS:
            raise SelsearchError(
                f"The {name} images to learn from have {len(found)} keypoints, and at least "
                f"{N_WORDS} are needed. Give more images, or ones with more detail."
            )
    with threadpool_limits(1):  # sums then come out the same with any number of cores
        appearance = kind.learn(descriptors[0], descriptors[1], rng)
        codes = appearance.encode(whole.descriptors)
        layout, appearance, energy = fit_parts(
            whole.scenes, codes, appearance, recipe.inference, rng
        )
        is_object = object_parts(layout.weights, appearance.vagueness(layout.areas))
        roots = single_view.find(layout, appearance, is_object, objects).roots
        voter, greys = Voter(layout, appearance), objects.greys
        template, box = Template.learn(greys, roots, background.greys, voter.reach)
        some = greys[:: math.ceil(len(greys) / _N_TYPICAL)]
        typical = float(np.median([score_as_learnt(grey, voter, template) for grey in some]))
        scores = single_view.find(layout, appearance, is_object, background).scores
    threshold = max(0.0, float(np.quantile(scores, 1 - FALSE_ALARMS)))
    search = Search(template, box, max(0.0, _TYPICAL_SHARE * typical))
    return PartModel(recipe, layout, appearance, search, is_object, threshold, energy)


def calibrated(model: PartModel, scores: Sequence[float] | Array) -> PartModel:
    """The model with a threshold for its search, from its best score in each background image.

    A few hundred images pin a 98th percentile down badly. So the highest scores are taken to fall
    off exponentially, and the threshold is read from that curve (peaks over threshold).
    """
    start = np.quantile(scores, 1 - _TAIL)
    mean_excess = np.subtract(scores, start).clip(0).mean() / _TAIL
    least = max(0.0, float(start + mean_excess * math.log(_TAIL / FALSE_ALARMS)))
    threshold = min(max(least, model.search.threshold), _MOST_RISE * least)
    return replace(model, search=replace(model.search, threshold=threshold))


def object_parts(weights: Array, vagueness: Array) -> Array:
    """(P,) bool: the parts under a threshold on vagueness. Its scale differs from class to
    class, so the threshold starts from the weighted median."""
    used = weights >= min(_UNUSED_WEIGHT, weights.max())
    # The weighted median. NumPy's quantile takes weights only from version 2.
    order = np.argsort(vagueness[used])
    totals = np.cumsum(weights[used][order], dtype=np.float64)
    median = vagueness[used][order[np.searchsorted(totals / totals[-1], 0.5)]]
    return used & (vagueness <= median + _SLACK * np.ptp(vagueness[used]))
