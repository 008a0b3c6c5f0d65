"""The measures of proposals. All start from each object's best overlap with any proposal."""

from collections.abc import Sequence

import numpy as np

from selsearch_cli._support.arrays import Array

AR_THRESHOLDS = np.arange(50, 100, 5) / 100  # not linspace, whose 0.85 exceeds 17 / 20

type Classes = Sequence[str] | Array


def abo(best: Array, classes: Classes) -> dict[str, float]:
    """Average best overlap by class (the paper's equation 7), from (n,) best overlaps."""
    names, members = np.unique(classes, return_inverse=True)
    means = np.bincount(members, best) / np.bincount(members)
    return dict(zip(names.tolist(), means.tolist(), strict=True))


def mabo(best: Array, classes: Classes) -> float:
    """The mean of ABO over the classes that occur."""
    return float(np.mean(list(abo(best, classes).values())))


def recall(best: Array, threshold: float = 0.5) -> float:
    return float(np.mean(best >= threshold))


def average_recall(best: Array) -> float:
    """Recall averaged over IoU 0.50, 0.55 ... 0.95."""
    return float(np.searchsorted(AR_THRESHOLDS, best, side="right").mean() / len(AR_THRESHOLDS))
