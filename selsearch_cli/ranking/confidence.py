"""The chance that a box overlaps an object by half or more, from how the votes gather about it.

It is a logistic model with two terms, fitted to photos and other scenes together.
"""

import math
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli.boxes import areas
from selsearch_cli.ranking.votes import FLAT_COLOUR, subject_prior
from selsearch_cli.search.forest import Forest

_SUBJECT_ODDS = 3
_COMPACT_ODDS = 175
_FAINT_COLOUR = 4  # At this colour contrast, a box in a clean image keeps half of its odds.
_NOISE_MARGIN = 32  # In noise, the best of many small boxes stands out by chance.


def confidence_of(forest: Forest, boxes: Array, odds: Array, contrasts: Array) -> Array:
    """(n,) chances from odds, lowered where a box's contrast is faint or could be noise.

    An order shares its weight out among an image's boxes, so even a blank image has a best one.
    """
    odds = odds * clarity_of(forest, boxes, contrasts)
    return odds / (1 + odds)


def clarity_of(forest: Forest, boxes: Array, contrasts: Array) -> Array:
    """(n,) from 0 to 1: the part of each box's odds that its contrast leaves."""
    noise = _median_step(forest.finest[::8, :, 1].copy(), np.zeros(256, np.int64))
    pixels = areas(boxes) * (forest.finest[..., 0].size / math.prod(forest.size))
    squares = np.square(contrasts)
    return squares / (squares + _FAINT_COLOUR**2 + (_NOISE_MARGIN * noise) ** 2 / pixels)


@kernel
def _median_step(rows: Array, counts: Array) -> float:
    """The median of the absolute differences along uint8 rows, each of which wraps around."""
    for y in range(len(rows)):
        for x in range(rows.shape[1]):
            counts[abs(np.int64(rows[y, x]) - np.int64(rows[y, x - 1]))] += 1
    below = lower = upper = 0
    for count in counts:
        below += count
        lower, upper = lower + (below <= (rows.size - 1) // 2), upper + (below <= rows.size // 2)
    return (lower + upper) / 2


def vote_odds(boxes: Array, support: Array, contrasts: Array, width: int, height: int) -> Array:
    """(n,) odds for (n, 4) boxes, from their support in the votes' cover and their contrasts."""
    odds = np.empty(len(boxes))
    _fill_odds(boxes, support, contrasts, width, height, odds)
    return odds


@kernel
def _fill_odds(
    boxes: Array, support: Array, contrasts: Array, width: int, height: int, odds: Array
) -> None:
    for i in range(len(boxes)):
        box = offset(raw(boxes), 4 * i)
        area = np.float64(box[2] - box[0]) * (box[3] - box[1]) / (width * height)
        # A box is likely if it holds much of the votes and is framed like a subject, or if it
        # holds much of them for its size. Contrast raises votes more than it does chances.
        subject = _three_quarters(support[i] * subject_prior(box, width, height))
        compact = _three_quarters(support[i] / _three_quarters(area)) ** 2
        odds[i] = _SUBJECT_ODDS * subject + _COMPACT_ODDS * compact / (contrasts[i] + FLAT_COLOUR)


@step
def _three_quarters(value: float) -> Any:
    """The value to the power of 3/4. Every CPU rounds square roots alike."""
    root = np.sqrt(value)
    return root * np.sqrt(root)
