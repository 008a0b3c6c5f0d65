"""Runs each candidate strategy once on each image, and notes what it finds and what it costs."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.examples import Example
from selsearch_cli.api import decoding_for, warm_up
from selsearch_cli.boxes import overlaps
from selsearch_cli.config import Config, Strategy
from selsearch_cli.evaluation.trial import robust_mean
from selsearch_cli.ranking.candidates import gather
from selsearch_cli.search.forest import Forest
from selsearch_cli.search.graph_search import Spent, stages_of
from selsearch_cli.search.tiles import Tile, area_in_photos, grow_tile, plan_tiles
from selsearch_cli.sources.mapping import ImageMapper

COUNTED_IMAGES = 40  # which boxes strategies have in common is kept for this many images
_COUNTED_ENTRIES = 30_000_000  # or until it has this many entries


class Measurements(NamedTuple):
    """c strategies on images with o objects of `classes`.

    `best`, (c, o) float32, is each object's best overlap. `needs`, (c, w) bool, marks the stages
    of work that a strategy needs, and `milliseconds`, (w,), is what each takes. `proposes`, sparse
    (c, b), marks a strategy's boxes among the distinct boxes of some images; each of them adds
    `box_share` to the mean number of boxes per image. `n_photos` is the mean `area_in_photos`.
    """

    strategies: Sequence[Strategy]
    classes: Array
    best: Array
    needs: Array
    milliseconds: Array
    proposes: sparse.csr_array
    box_share: float
    n_photos: float = 1


class _Measured(NamedTuple):
    """One image's part. `proposes` may cover only some tiles; `n_proposed` counts all entries."""

    best: Array
    spent: Spent
    proposes: sparse.csr_array
    n_proposed: int
    n_photos: float


def measure_strategies(
    grid: Config, examples: Sequence[Example], mapper: ImageMapper
) -> Measurements:
    strategies = grid.hierarchies
    stages = list(dict.fromkeys(stage for one in strategies for stage in stages_of(one)))
    columns = {stage: column for column, stage in enumerate(stages)}
    needs = np.zeros((len(strategies), len(stages)), bool)
    for row, strategy in zip(needs, strategies, strict=True):
        row[[columns[stage] for stage in stages_of(strategy)]] = True

    best, seconds, n_proposed, n_photos = [], [], [], []
    classes: list[str] = []
    proposes: list[sparse.csr_array] = []
    measure, prepare = partial(_measure_image, grid), partial(warm_up, grid)
    for example, measured in mapper.map(measure, examples, "Trying strategies", prepare=prepare):
        classes += example.objects.classes
        best.append(measured.best)
        seconds.append([measured.spent[stage] / 1e9 for stage in stages])
        n_proposed.append(measured.n_proposed)
        n_photos.append(measured.n_photos)
        if len(proposes) < COUNTED_IMAGES and sum(one.nnz for one in proposes) < _COUNTED_ENTRIES:
            proposes.append(measured.proposes)
    counted = sparse.hstack(proposes, "csr")
    return Measurements(
        strategies,
        np.array(classes),
        np.hstack(best),
        needs,
        1000 * robust_mean(np.array(seconds)),
        counted,
        float(np.mean(n_proposed) / max(counted.nnz, 1)),
        float(np.mean(n_photos)),
    )


def _measure_image(grid: Config, example: Example) -> _Measured:
    image, objects = example.decoded(**decoding_for(grid)), example.objects.boxes
    width, height = image.size
    spent = Spent()
    best = np.zeros((len(grid.hierarchies), len(objects)), np.float32)
    n_proposed, counted = 0, []
    # Without an object size, the strategies are those of the first tile, the whole image.
    for tile in plan_tiles(width, height, grid)[: None if grid.object_size else 1]:
        boxes, proposes = _proposals(grow_tile(image.pixels, tile, spent=spent), tile)
        has_boxes = np.diff(proposes.indptr) > 0
        for column in np.flatnonzero(overlaps(np.array(tile.window), objects)[0]):
            by_entry = overlaps(objects[column], boxes)[0].take(proposes.indices)
            here = np.maximum.reduceat(by_entry, proposes.indptr[:-1][has_boxes])
            best[has_boxes, column] = np.maximum(best[has_boxes, column], here)
        if n_proposed < _COUNTED_ENTRIES:
            counted.append(proposes)
        n_proposed += proposes.nnz
    n_photos = area_in_photos(width, height, grid) if grid.object_size else 1
    return _Measured(best, spent, sparse.hstack(counted, "csr"), n_proposed, n_photos)


def _proposals(forest: Forest, tile: Tile) -> tuple[Array, sparse.csr_array]:
    """A tile's distinct boxes in the image's pixels, and which strategy proposes which."""
    candidates = gather(forest.trees, *forest.size, tile.config)
    owned = tile.owns(candidates.boxes)[candidates.box_of]
    entries = candidates.nodes[owned, 0], candidates.box_of[owned]
    shape = len(forest.trees), len(candidates.boxes)
    return candidates.boxes + tile.origin, sparse.csr_array((owned[owned], entries), shape)
