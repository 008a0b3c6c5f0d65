"""The semantic order's set cover, in two stages.

The first picks must find objects of every kind, and the model passes over small ones of kinds that
it was not taught. So there the candidates keep a share of the weight by their votes alone, and a
loose fit counts. The later picks then fit the model's boxes closely.

The constants were chosen on the same images as those of `rounds`, and on five kinds of scene.
"""

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.boxes import areas
from selsearch_cli.ranking.learned.regression import Versions, merged
from selsearch_cli.ranking.learned.shortlist import Shortlist

_FIRST_PICKS = 100
_FIRST_FLOOR, _LATER_FLOOR = 0.5, 0.7  # the IoU from which a box covers another
_N_VOTED = 6000
_VOTED_WEIGHT = 0.25  # The model's boxes weigh 1 together.
_AREA_POWER = -0.3


def semantic_picks(versions: Versions, listed: Shortlist, n_picks: int) -> Array:
    """Rows of the versions, and past those of `listed.by_votes`. A box can come twice."""
    voted = listed.by_votes.boxes[:_N_VOTED]
    weights = np.sqrt(listed.all_votes[:_N_VOTED]) * areas(voted) ** _AREA_POWER
    shares = _shares(versions.weights), _VOTED_WEIGHT * _shares(weights)
    boxes = np.concatenate([versions.boxes, voted])
    both = merged(np.arange(len(boxes)), boxes, np.concatenate(shares))
    first = both.sources[both.cover(min(n_picks, _FIRST_PICKS), _FIRST_FLOOR)]
    if n_picks <= _FIRST_PICKS:
        return first
    return np.concatenate([first, versions.cover(n_picks, _LATER_FLOOR)])


def with_voted(versions: Versions, listed: Shortlist) -> Versions:
    """For a tile: also the shortlist, most of which the model did not see.

    Its lightest regressed boxes would otherwise push objects that the search found past the cap.
    """
    shares = _VOTED_WEIGHT * _shares(np.sqrt(listed.votes))
    voted = np.arange(len(listed.boxes)), listed.boxes, shares
    return merged(*map(np.concatenate, zip(versions, voted, strict=True)))


def _shares(weights: Array) -> Array:
    return weights / (weights.sum() or 1)
