"""Whether objects are missed for their size, and the `--object-size` that would fit them."""

import math
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array

COUNTED_BOXES = 1000  # an object that only later boxes find is as good as missed
SMALL_SHARE = 1 / 12  # of the side of a square as large as the image
NOTABLE_SHARE = 0.1
WIDEST_RANGE = 20  # a search for all of COCO's sizes at once ranks worse than the default
OUTLIERS = 0.02  # at each end; a stray box should not set the range, which costs time
FEWEST_FOR_MARGIN = 4  # so the margin is at most a half


class SizeAdvice(NamedTuple):
    """`object_size` is a range of longer sides to search for. `text` is empty if all is well."""

    object_size: tuple[int, int]
    n_missed: int
    text: str

    def figures(self) -> dict[str, Any]:
        return {
            "object_size": list(self.object_size),
            "missed_for_size": self.n_missed,
            "advice": self.text,
        }


def advise(
    boxes: Array, image_areas: Array, missed: Array, searched_for: tuple[int, int] | None
) -> SizeAdvice:
    """From (n, 4) objects, the (n,) areas of their images, and which of them were `missed`.

    The cause is taken to be the size if an object lies outside the range that was searched for or,
    without one, is small in its image. That is said if it explains many objects and most misses.
    """
    sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    fitting = _range_of(sides)
    if searched_for:
        unfit = (sides < searched_for[0]) | (sides > searched_for[1])
        why = "lie outside the sizes that were searched for, {}:{}".format(*searched_for)
    else:
        unfit, why = sides < SMALL_SHARE * np.sqrt(image_areas), "are small for their images"
    n_missed = int((missed & unfit).sum())
    if n_missed < max(NOTABLE_SHARE * len(sides), missed.sum() / 2):
        return SizeAdvice(fitting, n_missed, "")
    way_out = "Search into a new file with --object-size {}:{}, which fits these annotations."
    if fitting[1] > WIDEST_RANGE * fitting[0]:
        fitting = _range_of(sides[missed & unfit])
        way_out = (
            "The sizes vary too much for one range: search for these in a second file with "
            "--object-size {}:{}, and score both files with --pool."
        )
    text = (
        f"Of {len(sides):,} objects, {n_missed:,} are missed by the first {COUNTED_BOXES:,} boxes "
        f"and {why}. {way_out.format(*fitting)}"
    )
    return SizeAdvice(fitting, n_missed, text)


def _range_of(sides: Array) -> tuple[int, int]:
    """The fewer the labels, the less they show of the true range, so the wider the margin."""
    margin = 1 + 1 / math.sqrt(max(len(sides), FEWEST_FOR_MARGIN))
    shortest = np.quantile(sides, OUTLIERS, method="lower") / margin
    longest = np.quantile(sides, 1 - OUTLIERS, method="higher") * margin
    return max(1, math.floor(shortest)), math.ceil(longest)
