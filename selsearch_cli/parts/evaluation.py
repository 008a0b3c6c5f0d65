"""Detection and localisation over repeated half splits. All figures are percentages."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.text import table
from selsearch_cli.boxes import overlaps
from selsearch_cli.parallel.pool import map_each
from selsearch_cli.parts.examples import Examples, Shapes, in_shape
from selsearch_cli.parts.features import Features
from selsearch_cli.parts.model import PartModel, Recipe, closest_proposals, warm_up
from selsearch_cli.parts.pyramid import Pyramid
from selsearch_cli.parts.training import calibrated, train
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper

_LONGEST = 1600  # pixels; a search sees no more of an image, unless it is a long strip
# A model's best guess in an image. `proposal` is the Selective Search box closest to its box.
GUESS = np.dtype(
    [("score", float), ("centre", float, 2), ("box", float, 4), ("proposal", float, 4)]
)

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


def train_on_each(
    examples: Examples, recipe: Recipe, splits: Sequence[Split], jobs: int | None = None
) -> list[PartModel]:
    on_split = partial(_train, examples.objects, examples.background, recipe)
    return list(map_each(on_split, splits, jobs=jobs, label="Splits", unit="split"))


def evaluate(
    examples: Examples,
    models: Sequence[PartModel],
    splits: Sequence[Split],
    true_boxes: Array,
    mapper: ImageMapper,
    single_view: bool = False,
) -> dict[str, dict[str, Any]]:
    """For each key of `LABELS` that applies: its `median`, `min`, `max` and value `by_split`.

    `true_boxes` (N, 4) are NaN where unknown. All splits' models share one pass over the images.
    """
    guess = partial(_guess_all, models, single_view, mapper)
    tested = ~np.transpose([split.objects for split in splits])
    objects = guess(examples.object_images, {}, tested, "Testing object images")
    # A search takes its threshold from the background images that it was trained on.
    wanted = np.transpose([~split.background | (not single_view) for split in splits])
    background = guess(examples.background_images, examples.shapes, wanted, "Testing background")
    results = []
    for model, split, found, others in zip(models, splits, objects.T, background.T, strict=True):
        threshold = model.threshold
        if not single_view:
            threshold = calibrated(model, _scores(others[split.background])).search.threshold
        positives, negatives = _scores(found), _scores(others[~split.background])
        detection = {
            "accuracy": equal_error_accuracy(positives, negatives),
            "found": float(np.mean(positives > threshold)),
            "false_alarms": float(np.mean(negatives > threshold)),
        }
        sizes = examples.objects.full_sizes
        results.append(detection | localisation(found, true_boxes, sizes, split.objects))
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


def _train(objects: Features, background: Features, recipe: Recipe, split: Split) -> PartModel:
    return train(objects.take(split.objects), background.take(split.background), recipe)


def _scores(guesses: Array) -> Array:
    return guesses["score"][~np.isnan(guesses["score"])]


def _guess_all(
    models: Sequence[PartModel],
    single_view: bool,
    mapper: ImageMapper,
    images: Listing,
    shapes: Shapes,
    wanted: Array,
    label: str,
) -> Array:
    """(N, models) of `GUESS`: NaN for an image that fails, and where it is not `wanted`."""
    rows = {name: row for row, name in enumerate(images.names)}
    job = partial(_guess, models, single_view, shapes, dict(zip(rows, wanted, strict=True)))
    guesses = np.full(wanted.shape, np.nan, GUESS)
    needed = images.only([name for name, row in rows.items() if wanted[row].any()])
    for image, found in mapper.map(job, needed, label, prepare=partial(warm_up, models[0])):
        guesses[rows[image.name]] = found
    return guesses


def _guess(
    models: Sequence[PartModel],
    single_view: bool,
    shapes: Shapes,
    wanted: dict[str, Array],
    image: SourceImage,
) -> Array:
    pyramid = Pyramid(in_shape(image, shapes, _LONGEST))
    guesses, whole = np.full(len(models), np.nan, GUESS), np.r_[0, 0, pyramid.size]
    for index in np.flatnonzero(wanted[image.name]).tolist():
        found = models[index].find(pyramid, top=1, single=single_view)
        guesses[index] = 0, whole[2:] / 2, whole, whole
        if len(found.scores):
            proposal = closest_proposals(pyramid, found.boxes)[0]
            guesses[index] = found.scores[0], found.centres[0], found.boxes[0], proposal
    return guesses


def localisation(found: Array, true_boxes: Array, sizes: Array, trained: Array) -> dict[str, float]:
    """The figures for those of N images that have both a guess and a true box."""
    known = ~np.isnan(true_boxes[:, 0])
    tested = known & ~np.isnan(found["score"])
    if not tested.any():
        return {}
    true, found, whole = true_boxes[tested], found[tested], np.c_[0 * sizes, sizes]

    def deviations(points: Array) -> Array:
        """Across and down, where each true box is the unit square; of corners, their mean."""
        points = points.reshape(len(true), -1, 2)
        return ((points - true[:, None, :2]) / (true[:, 2:] - true[:, :2])[:, None]).std(0).mean(0)

    def hits(guesses: Any) -> float:
        return float(np.mean([overlaps(*pair) >= 0.5 for pair in zip(guesses, true, strict=True)]))

    figures = {
        "hits_parts": hits(found["box"]),
        "hits_search": hits(found["proposal"]),
        "hits_whole_image": hits(whole[tested]),
    }
    if (known & trained).any():
        scale = np.tile(sizes, 2)
        mean_box = (true_boxes / scale)[known & trained].mean(0)
        figures["hits_mean_box"] = hits(mean_box * scale[tested])
    guesses = {"centre": found["centre"], "baseline": sizes[tested] / 2, "box": found["box"]}
    for name, points in guesses.items():
        figures[f"{name}_sd_horizontal"], figures[f"{name}_sd_vertical"] = deviations(points)
    return figures
