"""From an SVM's score to the chance that a detection is right: Platt scaling (Platt 1999).

Two things differ. The log odds bend once, as they do not rise at one rate among poor detections and
among good ones. And the classes share that curve, each with an offset that a Gaussian prior holds
near 0, so that a rare class borrows from the others.
"""

from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.ranking.learned.network import logistic

FEWEST = 5  # right detections, and wrong ones
_REACH = 10  # beyond any score
# The standard deviations of the priors.
_SHARED_SPREAD, _OFFSET_SPREAD = 10, 1


class Calibration(NamedTuple):
    """Class c's log odds are `offsets[c]` plus `log_odds`, interpolated between `scores`."""

    scores: Array
    log_odds: Array
    offsets: Array

    def confidence(self, labels: Array, scores: Array) -> Array:
        log_odds = np.interp(scores, self.scores, self.log_odds) + self.offsets[labels]
        return logistic(log_odds)


def calibrate(labels: Array, scores: Array, is_hit: Array, n_classes: int) -> Calibration | None:
    """From detections in images that the SVMs did not learn from. None if they are too few."""
    from scipy.optimize import minimize  # slow to import, and detection does without

    n_hits, n_misses = is_hit.sum(), (~is_hit).sum()
    if min(n_hits, n_misses) < FEWEST:
        return None
    # Platt's target keeps the curve finite where the scores part right from wrong perfectly.
    targets = np.where(is_hit, (n_hits + 1) / (n_hits + 2), 0)
    bend = np.median(scores[is_hit])

    def terms(values: Array) -> Array:
        """Rows for the constant, the slope below the bend, and that above."""
        return np.stack([np.ones(len(values)), *(f(values - bend, 0) for f in (np.fmin, np.fmax))])

    basis = terms(scores)
    spreads = np.array([_SHARED_SPREAD] * len(basis) + [_OFFSET_SPREAD] * n_classes)

    def loss(weights: Array) -> tuple[float, Array]:
        shared, offsets = np.split(weights, [len(basis)])
        log_odds = shared @ basis + offsets[labels]
        errors = logistic(log_odds) - targets
        value = np.sum(np.logaddexp(0, log_odds) - targets * log_odds)
        slope = np.concatenate([basis @ errors, np.bincount(labels, errors, n_classes)])
        return value + np.sum((weights / spreads) ** 2) / 2, slope + weights / spreads**2

    rising = [(None, None), (1, None), (1, None)] + [(None, None)] * n_classes
    fitted = minimize(loss, np.zeros(len(spreads)), jac=True, bounds=rising).x
    shared, offsets = np.split(fitted, [len(basis)])
    knots = bend + np.array([-_REACH, 0, _REACH])
    return Calibration(knots, shared @ terms(knots), offsets)
