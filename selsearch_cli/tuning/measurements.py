"""Runs each candidate strategy once on each image, and notes what it finds and what it costs."""

import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.examples import Example
from selsearch_cli.api import warm_up
from selsearch_cli.boxes import overlaps
from selsearch_cli.config import Config, Strategy
from selsearch_cli.evaluation.trial import robust_mean
from selsearch_cli.ranking.candidates import gather
from selsearch_cli.search.forest import grow_forest, stages_of
from selsearch_cli.search.pyramid import ImagePyramid
from selsearch_cli.search.scaling import working_size
from selsearch_cli.sources.mapping import ImageMapper

COUNTED_IMAGES = 40  # which boxes strategies have in common is kept for this many images


class Measurements(NamedTuple):
    """c strategies on images with o objects of `classes`.

    `best`, (c, o) float32, is each object's best overlap. `needs`, (c, w) bool, marks the stages
    of work that a strategy needs, and `milliseconds`, (w,), is what each takes. `proposes`, sparse
    (c, b), marks a strategy's boxes among the distinct boxes of some images; each of them adds
    `box_share` to the mean number of boxes per image.
    """

    strategies: Sequence[Strategy]
    classes: Array
    best: Array
    needs: Array
    milliseconds: Array
    proposes: sparse.csr_array
    box_share: float


def measure_strategies(
    grid: Config, examples: Sequence[Example], mapper: ImageMapper
) -> Measurements:
    strategies = grid.hierarchies
    stages = list(dict.fromkeys(stage for one in strategies for stage in stages_of(one)))
    columns = {stage: column for column, stage in enumerate(stages)}
    needs = np.zeros((len(strategies), len(stages)), bool)
    for row, strategy in zip(needs, strategies, strict=True):
        row[[columns[stage] for stage in stages_of(strategy)]] = True

    best, seconds, n_proposed = [], [], []
    classes: list[str] = []
    proposes: list[sparse.csr_array] = []
    measure, prepare = partial(_measure_image, grid), partial(warm_up, grid)
    for example, (overlap, spent, boxes) in mapper.map(
        measure, examples, "Trying strategies", prepare=prepare
    ):
        classes += example.objects.classes
        best.append(overlap)
        seconds.append([spent[stage] for stage in stages])
        n_proposed.append(boxes.nnz)
        if len(proposes) < COUNTED_IMAGES:
            proposes.append(boxes)
    counted = sparse.hstack(proposes, "csr")
    return Measurements(
        strategies,
        np.array(classes),
        np.hstack(best),
        needs,
        1000 * robust_mean(np.array(seconds)),
        counted,
        float(np.mean(n_proposed) / max(counted.nnz, 1)),
    )


def _measure_image(
    grid: Config, example: Example
) -> tuple[Array, dict[Hashable, float], sparse.csr_array]:
    rgb = example.pixels(grid.bands)
    size = rgb.shape[1], rgb.shape[0]
    working = ImagePyramid(rgb).resized(working_size(*size, grid.max_megapixels))
    spent: dict[Hashable, float] = {}

    @contextmanager
    def timed(stage: Hashable) -> Iterator[None]:
        started = time.thread_time()
        yield
        spent[stage] = time.thread_time() - started

    trees = grow_forest(working, size, grid.hierarchies, timed=timed).trees
    candidates = gather(trees, *size, grid)
    proposes = sparse.csr_array(
        (np.ones(len(candidates.nodes), bool), (candidates.nodes[:, 0], candidates.box_of)),
        (len(trees), len(candidates.boxes)),
    )
    best = np.zeros((len(trees), len(example.objects.boxes)), np.float32)
    has_boxes = np.diff(proposes.indptr) > 0
    for column, box in enumerate(example.objects.boxes):
        by_entry = overlaps(box, candidates.boxes)[0].take(proposes.indices)
        best[has_boxes, column] = np.maximum.reduceat(by_entry, proposes.indptr[:-1][has_boxes])
    return best, spent, proposes
