"""The confidence, on detections whose true chances are known."""

import numpy as np
from scipy.special import expit

from selsearch_cli.detector.calibration import calibrate


def test_known_chances_are_recovered():
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(0, 3, 30_000), rng.normal(-0.6, 0.4, 30_000)
    chances = expit(5 * scores + np.array([-1, 0, 1])[labels])
    fitted = calibrate(labels, scores, rng.random(len(scores)) < chances, n_classes=4)
    assert np.abs(fitted.confidence(labels, scores) - chances).max() < 0.04
    unseen = fitted.confidence(np.array([3]), np.array([0.0]))
    assert 0.45 < unseen < 0.55


def test_confidence_rises_with_the_score_whatever_the_data():
    labels, scores = np.zeros(40, int), np.linspace(-1, 1, 40)
    for is_hit in (scores > 0.5, scores < 0):
        confidence = calibrate(labels, scores, is_hit, 1).confidence(labels, scores)
        assert (np.diff(confidence) > 0).all() and 0 < confidence[0] < confidence[-1] < 0.999


def test_a_few_hits_give_no_confidence():
    scores = np.linspace(-1, 1, 40)
    assert calibrate(np.zeros(40, int), scores, scores > 0.85, 1) is None
