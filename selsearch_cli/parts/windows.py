"""Where the part model looks: windows around the proposals, and the regions that they share."""

from typing import NamedTuple

import cv2
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.parts.pyramid import Pyramid, Region
from selsearch_cli.parts.template import CELL

SLACK = 3  # nodes that the centre may lie from where a proposal puts it
_LEAST_FIT = 0.4  # the IoU of a proposal and the learnt box, were their middles the same
_SMALL_FRAMES = 4.6  # a level up to this area is described whole, since a window is much of it
_USUAL_FRAMES, _MOST_FRAMES = 12, 30  # the area to describe, and that for windows that are sure
_SURE = 5.0  # a template's response that background seldom reaches
_NEIGHBOURHOOD = np.ones((2 * SLACK + 1, 2 * SLACK + 1), np.uint8)


class Windows(NamedTuple):
    """Each window's level, facing (1 if mirrored), node (column and row) and proposal's rank."""

    levels: Array
    facings: Array
    nodes: Array
    ranks: Array


def facing_boxes(box: Array) -> Array:
    """(2, 4): a box around the centre, and its mirror image."""
    x0, y0, x1, y1 = box
    return np.array([[x0, y0, x1, y1], [-x1, y0, -x0, y1]])


def windows_for(pyramid: Pyramid, box: Array) -> Windows:
    """A window for each proposal, in both facings, at each level where it is like `box` in size."""
    proposals, learnt, found = pyramid.proposals, box[2:] - box[:2], []
    for level in pyramid.sizes:
        boxes, whole = proposals * np.tile(pyramid.zoom(level), 2), pyramid.whole(level)
        sides = boxes[:, 2:] - boxes[:, :2]
        shared = np.minimum(sides, learnt).prod(1)
        ranks = np.flatnonzero(shared >= _LEAST_FIT * (sides.prod(1) + learnt.prod() - shared))
        for facing, around in enumerate(facing_boxes(box)):
            centres = (boxes[ranks] - around).reshape(-1, 2, 2).mean(1)
            nodes = np.rint(centres / CELL).astype(int).clip(0, (whole.right - 1, whole.bottom - 1))
            found.append((np.full(len(ranks), level), np.full(len(ranks), facing), nodes, ranks))
    return Windows(*map(np.concatenate, zip(*found, strict=True)))


def best_nearby(values: Array) -> Array:
    """(2, rows, columns): for each facing and node, the highest value within the slack."""
    return np.array([cv2.dilate(one, _NEIGHBOURHOOD) for one in values])


def regions_for(pyramid: Pyramid, windows: Windows, promise: Array, reach: Array) -> list[Region]:
    """Regions that hold all of level 0, and the most promising windows that time allows.

    `promise` (n,) is each window's template response, and the proposals' order breaks ties.
    Windows of one level that overlap get one region, so their features are found once.
    """
    regions, margins = [pyramid.whole(0)], reach + SLACK
    order = np.lexsort((windows.ranks, -promise))
    order = order[windows.levels[order] != 0]
    while len(order):
        first = order[0]
        whole = pyramid.whole(int(windows.levels[first]))
        near, far = whole.around(windows.nodes[first], margins)
        window = Region(whole.level, *near.tolist(), *far.tolist())
        region = window if whole.frames > _SMALL_FRAMES else whole
        grown = _joined(regions, region)
        budget = _MOST_FRAMES if promise[first] >= _SURE else _USUAL_FRAMES
        if sum(one.frames for one in grown) > budget:
            break
        regions = grown
        is_done = grown[-1].holds(windows.nodes[order], margins, whole)
        order = order[~is_done | (windows.levels[order] != whole.level)]
    return regions


def _joined(regions: list[Region], new: Region) -> list[Region]:
    """The regions and, last, the new one. It absorbs any with which that saves area."""
    for old in regions:
        hull = Region(
            new.level, min(old.left, new.left), min(old.top, new.top),
            max(old.right, new.right), max(old.bottom, new.bottom),
        )  # fmt: skip
        if old.level == new.level and hull.frames <= old.frames + new.frames:
            return _joined([one for one in regions if one != old], hull)
    return [*regions, new]
