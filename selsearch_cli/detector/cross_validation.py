"""Detections in images that the SVMs did not learn from, to fit the confidence on."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage
from selsearch_cli.detector import words
from selsearch_cli.detector.calibration import Calibration, calibrate
from selsearch_cli.detector.fitting import classifiers_of, fit_classes, sweeps
from selsearch_cli.detector.mining import WordStore
from selsearch_cli.detector.model import Detector
from selsearch_cli.detector.precision import HIT, IGNORED, Judged, count_objects, judge
from selsearch_cli.detector.stages import Stages
from selsearch_cli.parallel.limits import core_count
from selsearch_cli.parallel.pool import map_each

log = logging.getLogger(__name__)

FOLDS = 5
MOST_IN_FOLD = 400  # images
WORTH_A_WORKER = 2000  # examples in a fold's SVMs; fewer are solved sooner than one starts
ENOUGH_HELD_OUT = 250  # objects, after which no further fold is tried


def cross_validated(
    stages: Stages,
    detector: Detector,
    store: WordStore,
    images: Sequence[AnnotatedImage],
    examples: Sequence[Array],
    fit: dict[str, Array],
    jobs: int | None,
) -> Calibration | None:
    """The SVMs are solved again without a fold of the images, and detect there.

    So the model itself learns from every image.
    """
    order = np.random.default_rng([detector.config.seed, FOLDS]).permutation(len(images))
    judged, n_objects = [], 0
    jobs = min(core_count(jobs), math.ceil(sum(map(len, examples)) / WORTH_A_WORKER))
    for number in range(min(FOLDS, len(images))):
        fold = [images[index] for index in order[number::FOLDS][:MOST_IN_FOLD]]
        work = partial(_held_out, detector, store, fold, examples, fit, jobs)
        judged.append(Judged(**stages.run(f"Confidence {number + 1}", work)))
        n_objects += sum(map(count_objects(fold).__getitem__, detector.classes))
        if n_objects >= ENOUGH_HELD_OUT:
            break
    labels, scores, outcomes = map(np.concatenate, zip(*judged, strict=True))
    counted = outcomes != IGNORED
    is_hit = outcomes[counted] == HIT
    calibration = calibrate(labels[counted], scores[counted], is_hit, len(detector.classes))
    if calibration is None:
        log.warning("Too few held-out objects were found to fit a confidence. Add images.")
    return calibration


def _held_out(
    detector: Detector,
    store: WordStore,
    fold: Sequence[AnnotatedImage],
    examples: Sequence[Array],
    fit: dict[str, Array],
    jobs: int | None,
    label: str,
) -> dict[str, Array]:
    """The fields of Judged, for the detections in `fold` of SVMs without its examples."""
    indices = [image.index for image in fold]
    # Examples that were not support vectors seldom become so.
    others = [
        ~np.isin(own[:, 1], indices) & (fit[f"alphas {i}"] > 0) for i, own in enumerate(examples)
    ]
    start = fit | {f"alphas {i}": fit[f"alphas {i}"][kept] for i, kept in enumerate(others)}
    fewer = [own[kept] for own, kept in zip(examples, others, strict=True)]
    refit = fit_classes(
        store, detector.config, fewer, start, sweeps(detector.config, False), jobs, label
    )
    classifiers = classifiers_of(refit)
    detect = partial(_judged, replace(detector, classifiers=classifiers), store)
    columns = zip(*map_each(detect, fold, jobs=jobs, label=label), strict=True)
    return Judged(*map(np.concatenate, columns))._asdict()


def _judged(detector: Detector, store: WordStore, image: AnnotatedImage) -> Judged:
    boxes, config = store.boxes(image.index), detector.config
    on_grid = words.to_grid(boxes, *store.size(image.index), config)
    scores = detector.grid_scores(store.maps(image.index), on_grid, config.shortlist)
    return judge(image, detector.select(boxes, scores), detector.classes)
