"""Detection and localisation over repeated half splits. All figures are percentages."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.text import table
from selsearch_cli.boxes import overlaps
from selsearch_cli.parallel.pool import map_each
from selsearch_cli.parts.features import Features
from selsearch_cli.parts.model import Findings, Recipe, closest_box, train
from selsearch_cli.parts.truth import Truth

LABELS = {
    "accuracy": "Accuracy at equal error",
    "found": "Object images above the threshold",
    "false_alarms": "Background images above the threshold",
    "centre_sd_vertical": "Centre's standard deviation, vertical",
    "baseline_sd_vertical": "  the image's centre instead",
    "centre_sd_horizontal": "Centre's standard deviation, horizontal",
    "baseline_sd_horizontal": "  the image's centre instead",
    "box_sd_vertical": "Box's standard deviation, vertical",
    "box_sd_horizontal": "Box's standard deviation, horizontal",
    "hits_parts": "IoU of 0.5 or more: the parts' box",
    "hits_search": "  the closest Selective Search box",
    "hits_whole_image": "  the whole image",
    "hits_mean_box": "  the training half's mean true box",
}


class Split(NamedTuple):
    """Masks of the object and background images to learn from. The others are tested."""

    objects: Array
    background: Array


def half_splits(
    n_objects: int, n_background: int, count: int, seed: int, shuffle: bool = False
) -> list[Split]:
    """Neighbouring files are often near-duplicates. So, unless `shuffle`, the object images to
    learn from are one run in name order, which starts further on for each split."""
    rng = np.random.default_rng(seed)
    splits = []
    for number in range(count):
        in_order = np.roll(np.arange(n_objects), number * n_objects // count)
        objects = rng.permutation(n_objects) if shuffle else in_order
        background = rng.permutation(n_background)
        splits.append(Split(objects < n_objects // 2, background < n_background // 2))
    return splits


def evaluate(
    objects: Features,
    background: Features,
    recipe: Recipe,
    splits: Sequence[Split],
    truth: Truth | None = None,
    jobs: int | None = None,
) -> dict[str, dict[str, Any]]:
    """For each key of `LABELS` that applies: its `median`, `min`, `max` and value `by_split`."""
    measure = partial(_measure, objects, background, recipe, truth)
    results = list(map_each(measure, splits, jobs=jobs, label="Splits", unit="split"))
    summary = {}
    for key in LABELS:
        if values := [round(100 * float(one[key]), 2) for one in results if key in one]:
            median = round(float(np.median(values)), 2)
            summary[key] = {
                "median": median, "min": min(values), "max": max(values), "by_split": values,
            }  # fmt: skip
    return summary


def as_table(summary: dict[str, dict[str, Any]]) -> str:
    rows = [
        [LABELS[key], f"{one['median']:.1f}", f"{one['min']:.1f} to {one['max']:.1f}"]
        for key, one in summary.items()
    ]
    return table([["Per cent", "Median", "Range"], *rows])


def equal_error_accuracy(object_scores: Array, background_scores: Array) -> float:
    """The share right where the ROC curve, linear between its points, has equal errors."""
    from sklearn.metrics import roc_curve

    labels = np.repeat([1, 0], [len(object_scores), len(background_scores)])
    false_alarms, found, _ = roc_curve(labels, np.r_[object_scores, background_scores])
    return float(np.interp(1, false_alarms + found, found))


def _measure(
    objects: Features, background: Features, recipe: Recipe, truth: Truth | None, split: Split
) -> dict[str, float]:
    model = train(objects.take(split.objects), background.take(split.background), recipe)
    found = model.find(objects.take(~split.objects))
    others = model.find(background.take(~split.background)).scores
    detection = {
        "accuracy": equal_error_accuracy(found.scores, others),
        "found": float(np.mean(found.scores > model.threshold)),
        "false_alarms": float(np.mean(others > model.threshold)),
    }
    if truth is None:
        return detection
    return detection | localisation(found, truth, objects.full_sizes, split.objects)


def localisation(found: Findings, truth: Truth, sizes: Array, trained: Array) -> dict[str, float]:
    """The figures for the images that are not `trained`, whose findings these are."""
    known = ~np.isnan(truth.boxes[:, 0])
    tested, judged = np.flatnonzero(known & ~trained), known[~trained]
    if not len(tested):
        return {}
    true, boxes, whole = truth.boxes[tested], found.boxes[judged], np.c_[0 * sizes, sizes]

    def deviations(points: Array) -> Array:
        """Across and down, where each true box is the unit square; of corners, their mean."""
        points = points.reshape(len(true), -1, 2)
        return ((points - true[:, None, :2]) / (true[:, 2:] - true[:, :2])[:, None]).std(0).mean(0)

    def hits(guesses: Any) -> float:
        return float(np.mean([overlaps(*pair) >= 0.5 for pair in zip(guesses, true, strict=True)]))

    figures = {
        "hits_parts": hits(boxes),
        "hits_search": hits(map(closest_box, [truth.candidates[i] for i in tested], boxes)),
        "hits_whole_image": hits(whole[tested]),
    }
    if (known & trained).any():
        scale = np.tile(sizes, 2)
        mean_box = (truth.boxes / scale)[known & trained].mean(0)
        figures["hits_mean_box"] = hits(mean_box * scale[tested])
    guesses = {"centre": found.centres[judged], "baseline": sizes[tested] / 2, "box": boxes}
    for name, points in guesses.items():
        figures[f"{name}_sd_horizontal"], figures[f"{name}_sd_vertical"] = deviations(points)
    return figures
