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
    objects: Array, boxes: Array, counts: Sequence[int] = (), ignored: Array | None = None
) -> Matches:
    """Match (m, 4) ranked `boxes` to (n, 4) `objects`. Memory grows with n + m.

    `counts` are rising numbers of boxes, and `ignored`, (n,) bool, marks objects that no box hits.
    For the outcomes, each box in turn takes the free object that it overlaps most, as in COCO.
    """
    order = np.argsort(objects[:, 0], kind="stable")
    columns = np.array(objects[order].T, np.float64, order="C")
    is_ignored = np.zeros(len(order), bool) if ignored is None else ignored[order]
    ends = np.minimum([*counts, len(boxes)], len(boxes)).astype(np.int64)
    best, rows = np.zeros((len(order), len(ends))), np.zeros(len(order), np.int64)
    tally = np.zeros((len(ends), len(OUTCOMES)), np.int64)
    box_columns = np.array(boxes.T, np.float64, order="C")
    _sweep(columns, is_ignored, order, box_columns, ends, best, rows, tally)
    best_boxes = np.zeros((len(order), 4), boxes.dtype)
    touched = best[:, -1] > 0
    best_boxes[touched] = boxes[rows[touched]]
    return Matches(best[:, -1], best_boxes, best[:, :-1], tally.cumsum(axis=0))


@kernel
def _sweep(
    objects: Array,
    ignored: Array,
    order: Array,
    boxes: Array,
    ends: Array,
    best_of_first: Array,
    rows: Array,
    tally: Array,
) -> None:
    """Sweep and prune: the objects are sorted by their left edges, so a box can touch only a run
    of them. The results for the i-th of them go to row `order[i]`."""
    n_objects = objects.shape[1]
    lefts, reach = objects[0], objects[2].copy()
    for i in range(1, n_objects):
        reach[i] = max(reach[i], reach[i - 1])
    best, taken = np.zeros(n_objects), np.zeros(n_objects, np.bool_)
    for stage in range(len(ends)):
        for row in range(ends[stage - 1] if stage else 0, ends[stage]):
            box = box_at(boxes, row)
            first, end = 0, n_objects
            if n_objects > _FEW_OBJECTS:
                first, end = _count_below(reach, box[0]), _count_below(lefts, box[2])
            outcome, chosen, most = MISS, -1, 0.0
            for i in range(first, end):
                if n_objects > _FEW_OBJECTS and not (
                    (objects[1, i] < box[3]) & (objects[3, i] > box[1])
                ):
                    continue
                iou = overlap(box_at(objects, i), box)
                if iou > best[i]:
                    best[i], rows[order[i]] = iou, row
                if iou >= MIN_OVERLAP:
                    if ignored[i] or taken[i]:
                        outcome = max(outcome, IGNORED if ignored[i] else REPEAT)
                    elif iou > most:
                        chosen, most = i, iou
            if chosen >= 0:
                outcome, taken[chosen] = HIT, True
            tally[stage, outcome] += 1
        for i in range(n_objects):
            best_of_first[order[i], stage] = best[i]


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
