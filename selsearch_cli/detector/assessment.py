"""A file of detections against annotations, and mAP against the number of proposals."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.text import table
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.annotations.examples import Example
from selsearch_cli.annotations.omissions import LeftOut
from selsearch_cli.annotations.pairing import Pairing, pair_all, pair_chosen, pair_own
from selsearch_cli.detector.detections import holds_coco_results, read_detections
from selsearch_cli.detector.model import Detections, Detector
from selsearch_cli.detector.precision import (
    Curve,
    Judged,
    count_objects,
    curves,
    judge,
    mean_precision,
)
from selsearch_cli.detector.proposer import Proposer
from selsearch_cli.errors import SelsearchError
from selsearch_cli.evaluation.results import read_results
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper

log = logging.getLogger(__name__)

COUNTS = (0, 10, 30, 100, 300, 500, 1000, 2000, 3000, 5000, 10_000)
_RULES = (False, True)  # 11 points, then all points
_NOTHING = Detections(np.empty((0, 4)), np.empty(0, np.int32), np.empty(0))


class Assessment(NamedTuple):
    """`found` and `judged` have an entry for each annotated image; labels index `classes`."""

    classes: list[str]
    found: list[Detections]
    judged: list[Judged]
    curves: dict[str, Curve]
    n_images: int
    left_out: LeftOut

    def summary(self) -> dict[str, Any]:
        return {
            "images": self.n_images,
            "left_out": self.left_out.figures(),
            "map": mean_precision(self.curves),
            "map_all_points": mean_precision(self.curves, all_points=True),
            "ap": {name: curve.average() for name, curve in self.curves.items()},
            "ap_all_points": {name: curve.average(True) for name, curve in self.curves.items()},
            "objects": {name: curve.n_objects for name, curve in self.curves.items()},
        }

    def text(self) -> str:
        rows = [["", "objects", "AP (11 points)", "AP (all points)"]]
        for name, curve in self.curves.items():
            rows.append(
                [name, f"{curve.n_objects:,}", *(f"{curve.average(rule):.3f}" for rule in _RULES)]
            )
        rows.append(["mean", "", *(f"{mean_precision(self.curves, rule):.3f}" for rule in _RULES)])
        return self.left_out.above(table(rows))


def assess(
    path: Path,
    annotations: Annotations,
    wanted: Sequence[str] = (),
    listing: Listing | None = None,
) -> Assessment:
    """Score the classes `wanted` (default: all annotated ones) on every annotated image.

    The images in `listing`, or else the annotations' own, give the objects their sizes and frame.
    """
    pairing = pair_all(listing, annotations) if listing else pair_own(annotations)
    images = list(pairing)
    left_out = LeftOut(annotations, images).checked()
    n_objects = count_objects(images)
    classes = _scored_classes(n_objects, wanted or sorted(+n_objects), strict=True)
    labels, by_index = (_coco_results if holds_coco_results(path) else _own_list)(path, pairing)
    relabel = _class_of_each_label(path, labels, classes, n_objects)
    classes.append("")  # for detections of other classes
    if len(by_index) < len(images):
        log.warning(
            "%d of %d annotated images have no detection, so their objects count as missed.",
            len(images) - len(by_index), len(images),
        )  # fmt: skip
    usable = {image.index for image in images if not image.problem}
    scored = usable.intersection(by_index)
    found = [by_index[i] if i in scored else _NOTHING for i in range(len(images))]
    found = [one._replace(labels=relabel[one.labels]) for one in found]
    judged = [judge(image, one, classes) for image, one in zip(images, found, strict=True)]
    return Assessment(
        classes, found, judged, curves(judged, classes, n_objects), len(usable), left_out
    )


def _own_list(path: Path, pairing: Pairing) -> tuple[list[str], dict[int, Detections]]:
    """The file's labels, and the detections of each annotated image that has any."""
    file = read_detections(path)
    positions = pair_chosen(file, pairing.annotations).positions
    return file.classes, {index: file.found[place] for index, place in positions.items()}


def _coco_results(path: Path, pairing: Pairing) -> tuple[list[str], dict[int, Detections]]:
    """As `_own_list`. The boxes are in the annotations' frame, and are turned as those are."""
    annotations = pairing.annotations
    places: dict[str, int] = {}
    by_index = {}
    for index, (boxes, scores, categories) in read_results(path, annotations).items():
        labels = np.array([places.setdefault(one, len(places)) for one in categories])
        displayed = pairing.geometry(index).displayed_boxes(boxes, pairing.frame(index))
        by_index[index] = Detections(displayed, labels, scores)
    if "" in places:
        raise SelsearchError(
            f"{path} has results without a 'category_id'. Score plain boxes with `selsearch eval`."
        )
    known = set(map(str, annotations.category_ids))
    for shift in (1, -1):
        shifted = {str(int(one) + shift) for one in known if one.isdecimal()}
        if places.keys() <= shifted and (strangers := places.keys() - known):
            raise SelsearchError(
                f"{path} has the category id {min(strangers)}, which {annotations} lacks. All its "
                f"ids seem to be off by {shift:+}. Correct them, or give the right annotations."
            )
    return list(map(annotations.class_of, places)), by_index


def by_proposal_count(
    detector: Detector, examples: Sequence[Example], proposer: Proposer, mapper: ImageMapper
) -> list[dict[str, float]]:
    """Section 5.5: 11-point mAP with each image's first n proposals, and its true boxes too.

    Every box is scored in full, as a shortlist would hide what more proposals do.
    """
    _scored_classes(count_objects(one.objects for one in examples), detector.classes, strict=False)
    judge_counts = partial(_judge_counts, detector, proposer)
    judged = list(mapper.map(judge_counts, examples, "Detecting", prepare=proposer.warm_up))
    n_objects = count_objects(example.objects for example, _ in judged)
    n_boxes, *by_count = zip(*(result for _, result in judged), strict=True)
    points = []
    for count, pairs in zip((*COUNTS, max(n_boxes)), by_count, strict=True):
        alone, with_truth = (
            mean_precision(curves(by_image, detector.classes, n_objects))
            for by_image in zip(*pairs, strict=True)
        )
        mean = float(np.minimum(n_boxes, count).mean())
        points.append({"proposals": mean, "map": alone, "map_with_truth": with_truth})
        if count >= max(n_boxes):
            break
    return points


def _judge_counts(detector: Detector, proposer: Proposer, example: Example) -> list[Any]:
    """The number of proposals; then, for each count and for all, results without and with truth."""
    pixels, proposals = proposer(example.image)
    n_true = len(example.objects.boxes)
    boxes = np.vstack([np.rint(example.objects.boxes).astype(np.int32), proposals])
    scores = detector.scores(example.checked(pixels), boxes)
    counts = [min(count, len(proposals)) for count in (*COUNTS, len(proposals))]
    pairs = {
        count: [
            judge(example.objects, detector.select(boxes[rows], scores[rows]), detector.classes)
            for rows in (slice(n_true, n_true + count), slice(n_true + count))
        ]
        for count in set(counts)
    }
    return [len(proposals), *(pairs[count] for count in counts)]


def _scored_classes(n_objects: Counter[str], names: Sequence[str], strict: bool) -> list[str]:
    lacking = [name for name in names if not n_objects[name]]
    if len(lacking) == len(names) or (strict and lacking):
        what = f"of the class {lacking[0]!r}" if lacking else "to find"
        raise SelsearchError(
            f"The annotations have no object {what}. Give some that do. "
            "Difficult and crowd objects count only with --crowd."
        )
    return list(dict.fromkeys(names))


def _class_of_each_label(
    path: Path, labels: Sequence[str], classes: Sequence[str], annotated: Counter[str]
) -> Array:
    """Indices into `classes`, or `len(classes)`. A label may differ from its class in case."""

    def plain(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold()

    spellings = {plain(name): name for name in annotated}
    names = [one if one in annotated else spellings.get(plain(one), one) for one in labels]
    unknown = [name for name in names if name not in annotated]
    if unknown and unknown == names:
        raise SelsearchError(
            f"{path} has labels like {unknown[0]!r}, but the annotations have "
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
