"""Finding objects of any size, anywhere in an image, and facing either way."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.boxes import areas, overlaps
from selsearch_cli.parts.features import describe
from selsearch_cli.parts.pyramid import Pyramid, Region
from selsearch_cli.parts.template import CELL, Template, histograms
from selsearch_cli.parts.votes import Voter
from selsearch_cli.parts.windows import best_nearby, facing_boxes, regions_for, windows_for

_TEMPLATE_NATS = 10.0  # for each standard deviation of the template's response
# A finer level has more places to be wrong in. With this cost in nats for each level from 0, a
# large image raises no more false alarms than a small one, and one threshold serves both.
_LEVEL_COST = 4.0
_SAME_OBJECT = 0.3  # the IoU from which two boxes are of one object
_PART_OF = 0.5  # the share of the smaller box inside the other, from which they are too
_ECHO = 0.5  # a guess that touches an object, with under this share of its score, lives off it
_SOFTNESS = 6.0  # nats; a guess that scores this much less has 1/e of the weight in the box
_LIKE_PROPOSAL = 0.5  # the IoU from which a proposal has a say in a box
_OWN_SAY = 0.05  # the weight of the model's own box; a perfect first proposal has 0.16


class Guesses(NamedTuple):
    """n centres, with their `scores`, `boxes` in full-size pixels, and facings.

    `nodes` (n, 2) count from the corners of their regions, to which `sources` (n,) are indices.
    """

    scores: Array
    boxes: Array
    mirrored: Array
    nodes: Array
    sources: Array


@dataclass(frozen=True)
class Search:
    """`box` is the object's, in working pixels from its centre. It is present above `threshold`.

    A model of format 1 has no `template`, and its parts work alone.
    """

    template: Template | None
    box: Annotated[Array, "4"]
    threshold: Annotated[float, ""]

    def objects(self, pyramid: Pyramid, voter: Voter, top: int) -> tuple[Guesses, list[Region]]:
        """The best `top` objects, and the regions in which the parts looked."""
        windows = windows_for(pyramid, self.box)
        promise = np.full(len(windows.ranks), np.inf)
        priors = {}  # by level: each facing and node's score without the parts, or −∞
        for level in {0, *windows.levels.tolist()}:
            whole, here = pyramid.whole(level), windows.levels == level
            places = windows.facings[here], windows.nodes[here, 1], windows.nodes[here, 0]
            prior = np.full((2, whole.bottom, whole.right), -_LEVEL_COST * abs(level))
            if self.template:
                prior += _TEMPLATE_NATS * self.template.responses(pyramid.histograms(level))
                promise[here] = best_nearby(prior)[places] / _TEMPLATE_NATS
            # As in the paper, the centre may lie anywhere at level 0.
            is_proposed = np.full(prior.shape, level == 0, np.uint8)
            is_proposed[places] = 1
            priors[level] = np.where(best_nearby(is_proposed), prior, -np.inf)
        regions = regions_for(pyramid, windows, promise, voter.reach)
        found = [
            self._guesses(pyramid, voter, region, source, priors[region.level])
            for source, region in enumerate(regions)
        ]
        return _suppressed(Guesses(*map(np.concatenate, zip(*found, strict=True))), top), regions

    def _guesses(
        self, pyramid: Pyramid, voter: Voter, region: Region, source: int, prior: Array
    ) -> Guesses:
        """The proposed centres for which a region holds all the features that count."""
        keypoints, prior = pyramid.keypoints(region), prior[:, region.rows, region.columns]
        shape = prior.shape[1], prior.shape[2]
        scores = prior + [voter.scores(keypoints, mirrored, shape) for mirrored in (False, True)]
        facings, rows, columns = np.nonzero(np.isfinite(scores) & (len(keypoints.radii) > 0))
        nodes = np.c_[columns, rows]
        on_level = nodes + region.corner
        boxes = np.tile(on_level * CELL, 2) + facing_boxes(self.box)[facings]
        boxes /= np.tile(pyramid.zoom(region.level), 2)
        sources = np.full(len(nodes), source)
        fields = scores[facings, rows, columns], boxes, facings > 0, nodes, sources
        seen = region.holds(on_level, voter.reach, pyramid.whole(region.level))
        return Guesses(*(field[seen] for field in fields))


def score_as_learnt(grey: Array, voter: Voter, template: Template) -> float:
    """A search's best score in an image of the working size, at the learnt scale and facing."""
    prior = _TEMPLATE_NATS * template.responses(histograms(grey))[0]
    return float((prior + voter.scores(describe(grey), False, prior.shape)).max())


def fitted_to_proposals(boxes: Array, proposals: Array) -> Array:
    """(n, 4) boxes, each averaged with the proposals like it, which know this object's shape."""
    says = (overlaps(boxes, proposals) - _LIKE_PROPOSAL).clip(0)
    says /= np.sqrt(np.arange(len(proposals)) + 10)
    return (says @ proposals + _OWN_SAY * boxes) / (says.sum(1, keepdims=True) + _OWN_SAY)


def _suppressed(guesses: Guesses, top: int) -> Guesses:
    """Non-maximum suppression with box voting: a kept box is the mean of the guesses near it."""
    order, sizes = np.argsort(-guesses.scores, kind="stable"), areas(guesses.boxes)
    kept: list[int] = []
    voted = []
    while len(order) and len(kept) < top:
        best, boxes = order[0], guesses.boxes[order]
        iou = overlaps(boxes[0], boxes)[0]
        iou[0] = 1  # even if the box is empty
        near = iou > _SAME_OBJECT
        weights = np.exp((guesses.scores[order[near]] - guesses.scores[best]) / _SOFTNESS)
        kept.append(best)
        voted.append(np.average(boxes[near], axis=0, weights=weights))
        shared = iou / (1 + iou) * (sizes[best] + sizes[order])
        is_part = shared >= _PART_OF * np.minimum(sizes[best], sizes[order])
        is_echo = (iou > 0) & (guesses.scores[order] < _ECHO * guesses.scores[best])
        order = order[~(near | is_part | is_echo)]
    return Guesses(*(field[kept] for field in guesses))._replace(boxes=np.reshape(voted, (-1, 4)))
