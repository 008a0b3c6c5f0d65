"""Stored proposals against annotations: each object's best overlaps, and what they add up to."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage, Annotations
from selsearch_cli.annotations.pairing import check_size, pair
from selsearch_cli.boxes import overlaps
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.evaluation import metrics
from selsearch_cli.evaluation.regions import (
    ObjectMasks,
    count_distinct,
    object_masks,
    region_overlaps,
)
from selsearch_cli.parallel.progress import progress
from selsearch_cli.proposals import Proposals
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)

COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000)
AR_COUNTS = (10, 100, 1000)
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's


@dataclass(frozen=True, eq=False)
class Scores:
    """The images that were scored, and their n objects.

    By image: `names` as stored, `indices` in the annotations, `n_boxes`, and `n_proposals`, which
    counts boxes or regions, whichever were scored.
    By object: `image` (a position in `names`), `classes`, `areas`, `boxes` (n, 4), `best` (its
    best overlap), `best_of_first` (n, len(COUNTS)), the same among the first boxes, and
    `best_boxes` (n, 4), which is zero where no box touches it and when regions were scored.
    """

    label: str
    regions: bool
    protocol: str
    names: list[str]
    indices: list[int]
    n_boxes: Array
    n_proposals: Array
    n_failed: int
    n_unannotated: int
    image: Array
    classes: Array
    areas: Array
    boxes: Array
    best: Array
    best_of_first: Array
    best_boxes: Array

    def summary(self) -> dict[str, Any]:
        """The figures of `selsearch eval --json`."""
        by_class = metrics.abo(self.best, self.classes)
        sized = {
            name: (low <= self.areas) & (self.areas < high) for name, (low, high) in SIZES.items()
        }
        return {
            "file": self.label,
            "protocol": self.protocol,
            "images": len(self.names),
            "failed_images": self.n_failed,
            "unannotated_images": self.n_unannotated,
            "boxes_per_image": float(self.n_proposals.mean()),
            **self._figures(slice(None)),
            "mabo_std": float(np.std(list(by_class.values()), ddof=len(by_class) > 1)),
            "abo": by_class,
            "sizes": {
                name: self._figures(chosen) for name, chosen in sized.items() if chosen.any()
            },
        }

    def _figures(self, chosen: Array | slice) -> dict[str, Any]:
        best, first = self.best[chosen], self.best_of_first[chosen]
        return {
            "objects": len(best),
            "mabo": metrics.mabo(best, self.classes[chosen]),
            "recall": metrics.recall(best),
            "ar": {str(n): metrics.average_recall(first[:, COUNTS.index(n)]) for n in AR_COUNTS},
        }


class _Image(NamedTuple):
    """One image's part of the arrays in `Scores`."""

    n_boxes: int
    n_proposals: int
    classes: Array
    areas: Array
    boxes: Array
    best: Array
    best_of_first: Array
    best_boxes: Array


def score_files(
    files: Sequence[ProposalFile],
    annotations: Annotations,
    *,
    regions: bool = False,
    include_ignored: bool = False,
) -> Scores:
    """Score one file, or several as one pool in which they take turns to give their next box."""
    label = " + ".join(str(file.path) for file in files)
    for file in files:
        if regions and not file.config.regions:
            raise UsageError(f"{file.path} holds no regions. Make it again without --no-regions.")
    positions = [pair(file, annotations) for file in files]
    names, indices, rows = [], [], []
    n_failed = n_maskless = 0
    for image, name, found in _gathered(files, positions, annotations, regions):
        searched = [one for one in found if not one.error]
        for one in searched:
            check_size(image, one.width, one.height, annotations)
        counted = ~image.ignored | include_ignored
        if not regions:
            rows.append(_score_boxes(image, counted, searched))
        elif masks := annotations.masks(image):
            rows.append(_score_regions(image, object_masks(masks, counted), searched))
        else:
            n_maskless += 1
            continue
        names.append(name)
        indices.append(image.index)
        n_failed += not searched

    per_image = [len(row.best) for row in rows]
    if not sum(per_image):
        what = "object masks" if regions else "objects"
        but = "" if include_ignored else f" ({annotations.ignored_as} ones aside)"
        raise SelsearchError(
            f"{annotations} has no {what}{but} for the images of {label}. Give annotations that do."
        )
    if n_maskless:
        log.warning("%s: images without masks are left out: %d.", label, n_maskless)
    if n_failed:
        log.warning("%s: the objects of failed images count as missed: %d.", label, n_failed)
    n_unmatched = sum(
        len(file) - len(set(known.values())) for file, known in zip(files, positions, strict=True)
    )
    protocol = (
        f"Each object takes its best {'region, void pixels aside' if regions else 'box'}; "
        f"{annotations.ignored_as} objects {'count' if include_ignored else 'are left out'}; "
        "recall at IoU >= 0.5; AR@n over IoU .50:.05:.95 "
        f"with the {'regions of the ' * regions}first n boxes."
    )
    n_boxes, n_proposals, *by_object = zip(*rows, strict=True)
    return Scores(
        label, regions, protocol, names, indices, np.array(n_boxes), np.array(n_proposals),
        n_failed, n_unmatched + n_maskless, np.repeat(np.arange(len(rows)), per_image),
        *map(np.concatenate, by_object),
    )  # fmt: skip


def _gathered(
    files: Sequence[ProposalFile],
    positions: list[dict[int, int]],
    annotations: Annotations,
    regions: bool,
) -> Iterator[tuple[AnnotatedImage, str, list[Proposals]]]:
    """Each annotated image, with a stored name and its proposals in every file that has it."""
    names: dict[int, str] = {}
    for file, known in zip(files, positions, strict=True):
        names |= {index: file.names[position] for index, position in known.items()}
    order = sorted(names, key=names.__getitem__)  # the order of the files, which is quick to read
    scans = [
        (known, file.scan([known[index] for index in order if index in known], regions=regions))
        for file, known in zip(files, positions, strict=True)
    ]
    for index in progress(order, len(order), "Scoring", "image"):
        found = [next(scan) for known, scan in scans if index in known]
        yield annotations[index], names[index], found


def _score_boxes(image: AnnotatedImage, counted: Array, found: list[Proposals]) -> _Image:
    boxes = np.concatenate([np.empty((0, 4), np.int32), *(one.boxes for one in found)])
    if len(found) > 1:
        boxes = boxes[_in_turns([len(one) for one in found], boxes.view("V16").ravel())]
    objects = image.boxes[counted]
    table = overlaps(objects, boxes)
    best = table.max(axis=1, initial=0)
    best_boxes = np.zeros((len(objects), 4), np.int32)
    if len(boxes):
        best_boxes = boxes[table.argmax(axis=1)] * (best > 0)[:, None]
    first = metrics.best_of_first(table, COUNTS)
    return _scored(image, counted, len(boxes), best, first, best_boxes)


def _score_regions(image: AnnotatedImage, masks: ObjectMasks, found: list[Proposals]) -> _Image:
    n_objects = len(masks.indices)
    best, keys = np.zeros(n_objects), [np.empty(0, np.int64)]
    all_scored = [region_overlaps(one, masks) for one in found]
    for scored in all_scored:
        best = np.maximum(best, scored.best)
        keys.append(scored.keys)
    box_keys = np.concatenate([keys[0], *(scored.box_keys for scored in all_scored)])
    n_boxes, places = len(box_keys), np.arange(len(box_keys))
    if len(found) > 1:  # a region that comes again takes the place of its first turn
        turns = _in_turns([len(one) for one in found], box_keys)
        by_key = np.argsort(box_keys[turns])
        n_boxes, places = len(turns), by_key[np.searchsorted(box_keys[turns][by_key], box_keys)]
    first = np.zeros((n_objects, len(COUNTS) + 1))
    for one, scored in zip(found, all_scored, strict=True):
        columns = np.searchsorted(COUNTS, places[scored.boxes], "right")
        np.maximum.at(first, (scored.objects, columns), scored.overlaps)
        places = places[len(one) :]
    first = np.maximum.accumulate(first[:, :-1], axis=1)
    row = _scored(image, masks.indices, n_boxes, best, first, np.zeros((n_objects, 4), np.int32))
    return row._replace(areas=masks.areas, n_proposals=count_distinct(np.concatenate(keys)))


def _scored(
    image: AnnotatedImage, chosen: Array, n_boxes: int, best: Array, first: Array, best_boxes: Array
) -> _Image:
    objects = np.array(image.classes, str)[chosen], image.areas[chosen], image.boxes[chosen]
    return _Image(n_boxes, n_boxes, *objects, best, first, best_boxes)


def _in_turns(lengths: list[int], keys: Array) -> Array:
    """Indices into joined ranked lists: all firsts, all seconds and so on, each key once."""
    order = np.argsort(np.concatenate([np.arange(length) for length in lengths]), kind="stable")
    return order[np.sort(np.unique(keys[order], return_index=True)[1])]
