"""Training the model of the learned order on annotated images."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import Dataset
from selsearch_cli.annotations.examples import Example
from selsearch_cli.api import warm_up
from selsearch_cli.boxes import overlaps
from selsearch_cli.config import Config
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.pool import map_each
from selsearch_cli.ranking.learned.features import offsets
from selsearch_cli.ranking.learned.network import Network
from selsearch_cli.ranking.learned.order import shortlist
from selsearch_cli.ranking.learned.perceptron import NEAR, fit
from selsearch_cli.ranking.order import forest_of

_NEAR_BOXES = 40  # for each object, so that small ones weigh as much as large ones
_FAR_BOXES = 160  # for each image
_MOST_OBJECTS = 10  # of one image


def train_ranker(
    config: Config, examples: Sequence[Example], dataset: Dataset, seed: int, jobs: int | None
) -> Network:
    features, shifts, best = collect_samples(config, examples, dataset, seed, jobs)
    if not (best >= NEAR).any():
        raise SelsearchError(
            f"No proposal comes near an object of {dataset.source}, so there is nothing to learn. "
            "Check the annotations with `selsearch show`, or lower the config's min_side."
        )
    return fit(features, shifts, best, seed)


def collect_samples(
    config: Config, examples: Sequence[Example], dataset: Dataset, seed: int, jobs: int | None
) -> list[Array]:
    """Features, and offsets to and overlaps with the nearest object, of boxes of all images."""
    views = [(example, mirrored) for example in examples for mirrored in (False, True)]
    sample = partial(_samples, config, dataset, seed)
    samples = map_each(
        sample, views, jobs=jobs, label="Searching", prepare=partial(warm_up, config)
    )
    return [np.concatenate(column) for column in zip(*samples, strict=True)]


def _samples(
    config: Config, dataset: Dataset, seed: int, view: tuple[Example, bool]
) -> tuple[Array, Array, Array]:
    example, mirrored = view
    rgb, objects = example.pixels(dataset), example.boxes
    if mirrored:
        rgb, objects = rgb[:, ::-1].copy(), objects[:, [2, 1, 0, 3]] * [-1, 1, -1, 1]
        objects[:, ::2] += rgb.shape[1]
    listed = shortlist(forest_of(rgb, config), config)
    table = overlaps(objects, listed.boxes)
    nearest, best = table.argmax(axis=0), table.max(axis=0)

    random = np.random.default_rng([seed, example.annotated.index, mirrored])
    shuffled = random.permutation(len(best))
    owner = np.where(best >= NEAR, nearest, -1)[shuffled]
    chosen = [shuffled[owner == -1][:_FAR_BOXES]]
    chosen += [
        shuffled[owner == i][:_NEAR_BOXES] for i in random.permutation(len(objects))[:_MOST_OBJECTS]
    ]
    rows = np.concatenate(chosen)
    shifts = offsets(listed.boxes[rows], objects[nearest[rows]])
    return listed.features[rows], shifts.astype(np.float32), best[rows].astype(np.float32)
