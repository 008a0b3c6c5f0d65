"""Ranked boxes against objects, in one pass and without a table of all pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli.boxes import box_at, overlap

MIN_OVERLAP = 0.5
# What became of a box. It misses, finds an object, repeats one that a better box has found, or
# lies on an ignored object and so counts neither way.
MISS, HIT, REPEAT, IGNORED = OUTCOMES = range(4)
_N_OUTCOMES = len(OUTCOMES)
_FEW_OBJECTS = 16  # up to here, trying them all is quicker than a binary search


class Matches(NamedTuple):
    """How m ranked boxes cover n objects.

    `best`, (n,), is each object's best IoU, and `best_boxes`, (n, 4), the first box that has it,
    or zeros if none touches the object. `best_of_first`, (n, counts), is the best IoU among the
    first boxes. `tally`, (counts + 1, 4), is how many of those boxes, and in its last row of all
    boxes, had each of the `OUTCOMES`.
    """

    best: Array
    best_boxes: Array
    best_of_first: Array
    tally: Array


def match_boxes(
    objects: Array, boxes: Array, counts: Sequence[int] | Array = (), ignored: Array | None = None
) -> Matches:
    """Match (m, 4) ranked `boxes` to (n, 4) `objects`. Memory grows with n + m.

    `counts` are rising numbers of boxes, and `ignored`, (n,) bool, marks objects that no box hits.
    For the outcomes, each box in turn takes the free object that it overlaps most, as in COCO.
    """
    order = objects[:, 0].argsort(kind="stable")
    ignored = np.zeros(len(order), bool) if ignored is None else ignored
    objects, boxes = (np.array(one.T, np.float64, order="C") for one in (objects, boxes))
    best, best_boxes, tally = _sweep(objects, boxes, ignored, order, np.asarray(counts, np.int64))
    return Matches(best[:, -1], best_boxes, best[:, :-1], tally)


@kernel
def _sweep(
    unsorted: Array, boxes: Array, ignored: Array, order: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Sweep and prune: in `order` the objects' left edges rise, so a box can touch only a run of
    them. The best overlaps and the tally end with those of all boxes."""
    n_objects, n_boxes, n_stages = len(order), boxes.shape[1], len(counts) + 1
    objects, reach = np.empty((4, n_objects)), np.empty(n_objects)
    for i in range(n_objects):
        objects[0, i], objects[1, i], objects[2, i], objects[3, i] = box_at(unsorted, order[i])
        reach[i] = max(objects[2, i], reach[i - 1]) if i else objects[2, i]
    best, taken = np.zeros(n_objects), np.zeros(n_objects, np.bool_)
    best_of_first, best_boxes = np.zeros((n_objects, n_stages)), np.zeros((n_objects, 4))
    tally, start = np.zeros((n_stages, _N_OUTCOMES), np.int64), 0
    for stage in range(n_stages):
        stop = min(counts[stage], n_boxes) if stage < len(counts) else n_boxes
        for row in range(start, stop):
            box, first, end = box_at(boxes, row), 0, n_objects
            if n_objects > _FEW_OBJECTS:
                first, end = _count_below(reach, box[0]), _count_below(objects[0], box[2])
            outcome, chosen, most = MISS, -1, 0.0
            for i in range(first, end):
                if n_objects > _FEW_OBJECTS and not (
                    (objects[1, i] < box[3]) & (objects[3, i] > box[1])
                ):
                    continue
                iou = overlap(box_at(objects, i), box)
                if iou > best[i]:
                    best[i] = iou
                    for side in range(4):
                        best_boxes[order[i], side] = boxes[side, row]
                if iou >= MIN_OVERLAP:
                    if ignored[order[i]] or taken[i]:
                        outcome = max(outcome, IGNORED if ignored[order[i]] else REPEAT)
                    elif iou > most:
                        chosen, most = i, iou
            if chosen >= 0:
                outcome, taken[chosen] = HIT, True
            tally[stage, outcome] += 1
        start = stop
        for i in range(n_objects):
            best_of_first[order[i], stage] = best[i]
        if stage:
            for outcome in range(_N_OUTCOMES):
                tally[stage, outcome] += tally[stage - 1, outcome]
    return best_of_first, best_boxes, tally


@step
def _count_below(rising: Array, limit: float) -> int:
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) // 2
        if rising[middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low
