"""A file of detections against annotations, and mAP against the number of proposals."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import Dataset
from selsearch_cli.detector.detections import DetectionFile
from selsearch_cli.detector.kernels import warm_up
from selsearch_cli.detector.model import Detections, Detector
from selsearch_cli.detector.precision import (
    Curve,
    Judged,
    count_objects,
    curves,
    judge,
    mean_precision,
)
from selsearch_cli.detector.samples import Loader, Sample
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.pool import IMAGE_TIMEOUT, map_each
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)

COUNTS = (0, 10, 30, 100, 300, 500, 1000, 2000, 3000, 5000, 10_000)
_NOTHING = Detections(np.empty((0, 4)), np.empty(0, np.int32), np.empty(0))


class Assessment(NamedTuple):
    """`found` and `judged` have an entry for each annotated image; labels index `classes`."""

    classes: list[str]
    found: list[Detections]
    judged: list[Judged]
    curves: dict[str, Curve]

    def summary(self) -> dict[str, Any]:
        return {
            "images": len(self.found),
            "map": mean_precision(self.curves),
            "map_all_points": mean_precision(self.curves, all_points=True),
            "ap": {name: curve.average() for name, curve in self.curves.items()},
            "ap_all_points": {name: curve.average(True) for name, curve in self.curves.items()},
            "objects": {name: curve.n_objects for name, curve in self.curves.items()},
        }

    def table(self) -> str:
        rows = [("", "objects", "AP (11 points)", "AP (all points)")]
        for name, curve in self.curves.items():
            shown = name if name.isprintable() else ascii(name)
            figures = curve.average(), curve.average(all_points=True)
            rows.append((shown, f"{curve.n_objects:,}", f"{figures[0]:.3f}", f"{figures[1]:.3f}"))
        means = mean_precision(self.curves), mean_precision(self.curves, all_points=True)
        rows.append(("mean", "", f"{means[0]:.3f}", f"{means[1]:.3f}"))
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{a:{width}}  {b:>7}  {c:>14}  {d:>15}" for a, b, c, d in rows)


def assess(file: DetectionFile, dataset: Dataset, wanted: Sequence[str] = ()) -> Assessment:
    """Score the classes `wanted` (default: all annotated ones) on every image of the dataset."""
    images = list(dataset)
    n_objects = count_objects(images)
    classes = _scored_classes(n_objects, wanted or sorted(+n_objects), strict=True)
    relabel = _class_of_each_label(file, classes, n_objects)
    classes.append("")  # for detections of other classes
    found = [one._replace(labels=relabel[one.labels]) for one in _by_annotated_image(file, dataset)]
    judged = [judge(image, one, classes) for image, one in zip(images, found, strict=True)]
    return Assessment(classes, found, judged, curves(judged, classes, n_objects))


def by_proposal_count(
    detector: Detector, samples: Sequence[Sample], stored: ProposalFile | None, jobs: int | None
) -> list[dict[str, float]]:
    """Section 5.5: 11-point mAP with each image's first n proposals, and its true boxes too."""
    n_objects = count_objects(sample.objects for sample in samples if sample.objects)
    _scored_classes(n_objects, detector.classes, strict=False)
    results = map_each(
        partial(_judge_counts, detector, Loader(detector.config, stored)),
        samples,
        jobs=jobs,
        label="Detecting",
        timeout=IMAGE_TIMEOUT,
        prepare=partial(warm_up, detector.config, stored is None),
    )
    n_boxes, *by_count = zip(*results, strict=True)
    points = []
    for count, pairs in zip((*COUNTS, max(n_boxes)), by_count, strict=True):
        alone, with_truth = (
            mean_precision(curves(judged, detector.classes, n_objects))
            for judged in zip(*pairs, strict=True)
        )
        mean = float(np.minimum(n_boxes, count).mean())
        points.append({"proposals": mean, "map": alone, "map_with_truth": with_truth})
        if count >= max(n_boxes):
            break
    return points


def _judge_counts(detector: Detector, load: Loader, sample: Sample) -> list[Any]:
    """The number of proposals; then, for each count and for all, results without and with truth."""
    assert sample.objects
    pixels, proposals = load(sample)
    n_true = len(sample.objects.boxes)
    boxes = np.vstack([np.rint(sample.objects.boxes).astype(np.int32), proposals])
    scores = detector.scores(pixels, boxes)
    counts = [min(count, len(proposals)) for count in (*COUNTS, len(proposals))]
    pairs = {
        count: [
            judge(sample.objects, detector.select(boxes[rows], scores[rows]), detector.classes)
            for rows in (slice(n_true, n_true + count), slice(n_true + count))
        ]
        for count in set(counts)
    }
    return [len(proposals), *(pairs[count] for count in counts)]


def _scored_classes(n_objects: Counter[str], names: Sequence[str], strict: bool) -> list[str]:
    lacking = [name for name in names if not n_objects[name]]
    if len(lacking) == len(names) or (strict and lacking):
        what = f"of the class {lacking[0]!r}" if lacking else "to find"
        raise SelsearchError(f"The annotations have no object {what}. Give some that do.")
    return list(dict.fromkeys(names))


def _class_of_each_label(
    file: DetectionFile, classes: Sequence[str], annotated: Counter[str]
) -> Array:
    """Indices into `classes`, or `len(classes)`. A label may differ from its class in case."""

    def plain(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold()

    spellings = {plain(name): name for name in annotated}
    names = [one if one in annotated else spellings.get(plain(one), one) for one in file.classes]
    unknown = [name for name in names if name not in annotated]
    if unknown and unknown == names:
        raise SelsearchError(
            f"{file.path} has labels like {unknown[0]!r}, but the annotations have "
            f"{classes[0]!r}. Give annotations with the detector's classes."
        )
    if unknown:
        log.warning("%d labels, such as %r, match no annotated object.", len(unknown), unknown[0])
    if absent := sorted(set(classes).difference(names)):
        log.warning(
            "%d of %d classes, such as %r, have no detection and score 0. --classes chooses some.",
            len(absent), len(classes), absent[0],
        )  # fmt: skip
    places = {name: place for place, name in enumerate(classes)}
    return np.array([places.get(name, len(classes)) for name in names], np.int32)


def _by_annotated_image(file: DetectionFile, dataset: Dataset) -> list[Detections]:
    names = list(file.by_image)
    matches = dataset.match(names)
    found = {
        i: file.by_image[name] for name, i in zip(names, matches, strict=True) if i is not None
    }
    if names and not found:
        raise SelsearchError(
            f"{file.path} has images like {names[0]!r}, but the annotations have "
            f"{dataset.names[0]!r}. Give the annotations, and the --split, of those images."
        )
    if len(found) < len(names):
        log.warning(
            "%d images, such as %s, are not in the annotations or the split, and are left out.",
            len(names) - len(found), names[matches.index(None)],
        )  # fmt: skip
    if len(found) < len(dataset):
        log.warning(
            "%d of %d annotated images have no detection, so their objects count as missed.",
            len(dataset) - len(found), len(dataset),
        )  # fmt: skip
    return [found.get(index, _NOTHING) for index in range(len(dataset))]
