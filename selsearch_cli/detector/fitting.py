"""An SVM for each class, from its examples in the word store."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.detector import svm
from selsearch_cli.detector.config import DetectorConfig
from selsearch_cli.detector.mining import WordStore
from selsearch_cli.detector.model import Classifiers
from selsearch_cli.detector.spatial_pyramid import SpatialPyramid
from selsearch_cli.parallel.pool import map_each


def sweeps(config: DetectorConfig, is_final: bool) -> int:
    """SVMs that only choose hard negatives, or are refitted for the confidence, get half."""
    if config.sweeps is None:
        return 1000
    return config.sweeps if is_final else math.ceil(config.sweeps / 2)


def fit_classes(
    store: WordStore,
    config: DetectorConfig,
    examples: Sequence[Array],
    earlier: dict[str, Array],
    max_sweeps: int,
    jobs: int | None,
    label: str,
) -> dict[str, Array]:
    """The fields of Classifiers, and each class's alphas, from which the next round starts."""
    tasks = [
        (own, earlier[f"alphas {i}"], earlier["biases"][i]) if earlier else (own, np.empty(0), 0)
        for i, own in enumerate(examples)
    ]
    fits = map_each(
        partial(_fit, store, config, max_sweeps), tasks, jobs=jobs, label=label, unit="SVM"
    )
    tables, biases, alphas = zip(*fits, strict=True)
    classifiers = Classifiers.rounded(tables, biases, SpatialPyramid(config))
    return classifiers._asdict() | {f"alphas {i}": own for i, own in enumerate(alphas)}


def _fit(
    store: WordStore, config: DetectorConfig, max_sweeps: int, task: tuple[Array, Array, float]
) -> svm.Solution:
    examples, alphas, bias = task
    pyramid = SpatialPyramid(config)

    def rows(chosen: Array) -> svm.Rows:
        return pyramid.rows(list(map(store.maps, examples[chosen, 1])), examples[chosen, 2:])

    return svm.solve(
        rows,
        examples[:, 0].astype(np.float64),
        pyramid.n_functions,
        pyramid.knots,
        # As if the kernel were divided by a box's similarity to itself.
        config.cost / (len(config.descriptors) * len(config.pyramid)),
        np.random.default_rng([config.seed, len(examples)]),
        np.pad(alphas, (0, len(examples) - len(alphas))),
        float(bias),
        max_sweeps=max_sweeps,
    )


def classifiers_of(fit: dict[str, Array]) -> Classifiers:
    return Classifiers(*(fit[field] for field in Classifiers._fields))
