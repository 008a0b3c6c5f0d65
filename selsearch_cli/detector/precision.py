"""PASCAL VOC's average precision (Everingham et al. 2010, section 4.2)."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage
from selsearch_cli.boxes import overlaps
from selsearch_cli.detector.model import Detections
from selsearch_cli.evaluation.matches import MIN_OVERLAP

HIT, MISS, IGNORED = 1, 0, -1


class Judged(NamedTuple):
    """One image's detections, with their boxes replaced by HIT, MISS or IGNORED."""

    labels: Array
    scores: Array
    outcomes: Array


class Curve(NamedTuple):
    """One class's recall and precision after each of its detections, best first."""

    recall: Array
    precision: Array
    n_objects: int

    def average(self, all_points: bool = False) -> float:
        """The mean, at 11 recalls or at all, of the best precision at that recall or beyond."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        if all_points:
            return float(np.diff(self.recall, prepend=0) @ envelope)
        return float(np.append(envelope, 0)[self.recall.searchsorted(np.arange(11) / 10)].mean())


def judge(image: AnnotatedImage, found: Detections, classes: Sequence[str]) -> Judged:
    """A detection is for the object of its class that it overlaps most.

    An object's best-scoring detection hits, and the others miss.
    """
    outcomes = np.full(len(found.boxes), MISS, np.int8)
    if len(image.boxes) and len(found.boxes):
        overlap = overlaps(image.boxes, found.boxes)
        overlap *= np.array(image.classes)[:, None] == np.array(classes)[found.labels]
        nearest = overlap.argmax(axis=0)
        order = np.argsort(-found.scores, kind="stable")
        close = order[overlap.max(axis=0)[order] >= MIN_OVERLAP]
        outcomes[close[np.unique(nearest[close], return_index=True)[1]]] = HIT
        outcomes[close[image.ignored[nearest[close]]]] = IGNORED
    return Judged(found.labels.astype(np.int32), found.scores, outcomes)


def count_objects(images: Iterable[AnnotatedImage]) -> Counter[str]:
    """By class, leaving out difficult and crowd objects. A class that has only those counts 0."""
    counts: Counter[str] = Counter()
    for image in images:
        for name, ignored in zip(image.classes, image.ignored, strict=True):
            counts[name] += not ignored
    return counts


def curves(
    judged: Iterable[Judged], classes: Sequence[str], n_objects: Counter[str]
) -> dict[str, Curve]:
    """A curve for each of `classes` that has an object to find, in the order of their names."""
    labels, scores, outcomes = map(np.concatenate, zip(*judged, strict=True))
    order = np.lexsort((-scores, labels))
    order = order[outcomes[order] != IGNORED]
    by_label = np.split(outcomes[order], labels[order].searchsorted(np.arange(1, len(classes))))
    by_class = {}
    for name, own in zip(classes, by_label, strict=True):
        if count := n_objects[name]:
            hits = own.cumsum(dtype=np.int64)
            by_class[name] = Curve(hits / count, hits / np.arange(1, len(hits) + 1), count)
    return dict(sorted(by_class.items()))


def mean_precision(by_class: dict[str, Curve], all_points: bool = False) -> float:
    return float(np.mean([curve.average(all_points) for curve in by_class.values()]))
