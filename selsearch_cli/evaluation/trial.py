"""How a config does on annotated images."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.text import table
from selsearch_cli.annotations.examples import Example
from selsearch_cli.api import decoding_for, propose, warm_up
from selsearch_cli.config import Config
from selsearch_cli.evaluation.matches import match_boxes
from selsearch_cli.evaluation.metrics import average_recall, mabo
from selsearch_cli.sources.mapping import ImageMapper


class Trial(NamedTuple):
    """Means per image. `ar` counts all boxes; `milliseconds` is CPU time on one core."""

    boxes: float
    milliseconds: float
    mabo: float
    ar: float
    ar_100: float
    ar_1000: float


def try_config(config: Config, examples: Sequence[Example], mapper: ImageMapper) -> Trial:
    tried = list(
        mapper.map(partial(_try_on, config), examples, "", prepare=partial(warm_up, config))
    )
    n_boxes, seconds, best_by_image = zip(*(result for _, result in tried), strict=True)
    first_100, first_1000, best = np.concatenate(best_by_image).T
    classes = np.concatenate([example.objects.classes for example, _ in tried])
    return Trial(
        float(np.mean(n_boxes)),
        1000 * robust_mean(np.array(seconds)).item(),
        mabo(best, classes),
        *map(average_recall, (best, first_100, first_1000)),
    )


def comparison(
    rivals: Mapping[str, Config], held_out: Sequence[Example], mapper: ImageMapper
) -> str:
    """A table of two configs, and of the second's gain."""
    trials = {name: try_config(config, held_out, mapper) for name, config in rivals.items()}
    before, after = trials.values()
    trials["gain"] = Trial(*np.subtract(after, before))
    rows = [["", "boxes", "ms", "MABO", "AR", "AR@100", "AR@1000"]]
    for name, trial in trials.items():
        sign = "+" * (name == "gain")
        rows.append(
            [name, *(f"{x:{sign}.{n}f}" for x, n in zip(trial, (0, 1, 3, 3, 3, 3), strict=True))]
        )
    n_tried = sum(str(example) not in mapper.failures for example in held_out)
    return f"On {n_tried} held-out images:\n{table(rows)}"


def robust_mean(seconds: Array) -> Array:
    """The mean over images (axis 0) without the pauses in which a worker loads its kernels."""
    return np.minimum(seconds, 4 * np.median(seconds, axis=0)).mean(axis=0)


def _try_on(config: Config, example: Example) -> tuple[int, float, Array]:
    image = example.decoded(**decoding_for(config))
    started = time.thread_time()
    boxes = propose(image, config).boxes
    seconds = time.thread_time() - started
    matches = match_boxes(example.objects.boxes, boxes, (100, 1000))
    return len(boxes), seconds, np.column_stack([matches.best_of_first, matches.best])
