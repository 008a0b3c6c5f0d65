"""Compiling the detector's kernels once, and not in each worker."""

from dataclasses import replace

import numpy as np

from selsearch_cli import api, boxes
from selsearch_cli._support.jit import compile_lock
from selsearch_cli.detector import svm, words
from selsearch_cli.detector.config import DetectorConfig
from selsearch_cli.detector.model import Classifiers
from selsearch_cli.detector.spatial_pyramid import SpatialPyramid


def warm_up(config: DetectorConfig, search: bool, training: bool = False) -> None:
    """Call each kernel on a tiny input: those of detection and, if asked, the others."""
    if search:
        api.warm_up(config.proposals)
    with compile_lock():
        rng, pyramid = np.random.default_rng(0), SpatialPyramid(replace(config, words=2))
        words.sample_descriptors(np.zeros((8, 8, 3), np.uint8), config, 1, rng)
        maps = np.zeros((len(config.descriptors), 1, 1), np.uint16)
        box, one = np.array([[0, 0, 1, 1]], np.int32), np.ones(1)
        table = np.zeros((pyramid.n_functions, len(config.knots)), np.float32)
        pyramid.sums(
            maps, box, *Classifiers.rounded([table], [0], pyramid)[:2], pyramid.first_stage
        )
        boxes.overlaps(box, box[boxes.suppress(box, 0)])
        if training:
            rows = pyramid.rows([maps], box)
            svm.solve(lambda _: rows, one, pyramid.n_functions, pyramid.knots, 1, rng, one)
