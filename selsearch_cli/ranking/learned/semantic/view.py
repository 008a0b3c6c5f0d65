"""What the semantic order knows of an image or a tile, and so of any box in it."""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from selsearch_cli._support.arrays import Array
from selsearch_cli.ranking.cover import greedy_cover, index_boxes
from selsearch_cli.ranking.learned.features import N_FEATURES, N_SCALARS, offsets, with_zones
from selsearch_cli.ranking.learned.network import ACTIVATION_STEPS
from selsearch_cli.ranking.learned.semantic.encoder import N_SAMPLED, sample
from selsearch_cli.ranking.learned.semantic.patches import PHOTO_PATCHES, patch_features
from selsearch_cli.ranking.learned.shortlist import Shortlist
from selsearch_cli.search.forest import Forest

N_INPUTS = N_FEATURES + 4 + N_SAMPLED
_BOXES_PER_PHOTO = 1000
_IOU_FLOOR = 0.5


class View(NamedTuple):
    """An image's `patch_features`, `evidence_maps` and (2,) `size`, and n of its shortlist's boxes:
    their `rows` there, their sides, and those of their features that do not come from the maps.
    """

    patches: Array
    evidence: Array
    size: Array
    rows: Array
    boxes: Array
    scalars: Array


def view_of(forest: Forest, listed: Shortlist) -> View:
    """Regression can reach a box's neighbours, so the boxes are those that cover the votes best."""
    patches = patch_features(forest)
    n_boxes = round(_BOXES_PER_PHOTO * max(patches[..., 0].size / PHOTO_PATCHES, 1))
    rows = greedy_cover(index_boxes(listed.boxes, _IOU_FLOOR), np.sqrt(listed.votes), n_boxes).picks
    scalars = listed.features[rows, :N_SCALARS]
    return View(patches, listed.evidence, np.array(forest.size), rows, listed.boxes[rows], scalars)


class Describer:
    """The network's inputs for boxes of one view, whose `encoded` map it is given."""

    def __init__(self, view: View, encoded: torch.Tensor) -> None:
        self._view, self._encoded, self._integral = view, encoded, cv2.integral(view.evidence)

    def __call__(self, sources: Array, boxes: Array) -> torch.Tensor:
        """(n, N_INPUTS), in the network's steps, for boxes regressed from those of the view.

        A box has the scalars of its source, and knows how far it has moved from there.
        """
        view = self._view
        learned = with_zones(view.scalars[sources], boxes, self._integral, view.size)
        moves = offsets(view.boxes[sources], boxes).clip(-1, 1) * 4 * ACTIVATION_STEPS
        known = torch.from_numpy(np.hstack([learned, moves], dtype=np.float32))
        sampled = sample(self._encoded, boxes / np.tile(view.size, 2))
        return torch.cat([known, sampled.mul_(ACTIVATION_STEPS)], dim=1)
