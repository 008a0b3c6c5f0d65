"""Ranked boxes or regions against annotations, image by image."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.text import as_options
from selsearch_cli.annotations.base import AnnotatedImage, Annotations
from selsearch_cli.annotations.omissions import NO_MASK, LeftOut, Omission
from selsearch_cli.annotations.pairing import Pairing
from selsearch_cli.errors import SelsearchError
from selsearch_cli.evaluation.matches import MIN_OVERLAP, OUTCOMES, match_boxes
from selsearch_cli.evaluation.methods import Method
from selsearch_cli.evaluation.regions import (
    ObjectMasks,
    count_distinct,
    object_masks,
    region_overlaps,
)
from selsearch_cli.evaluation.scores import Scores
from selsearch_cli.evaluation.sizes import COUNTED_BOXES, SizeAdvice, advise
from selsearch_cli.parallel.progress import progress
from selsearch_cli.proposals import Proposals

log = logging.getLogger(__name__)

PLOTTED_COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000)
REPORTED_COUNTS = (10, 100, 1000)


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


def score(
    methods: Sequence[Method],
    annotations: Annotations,
    *,
    regions: bool = False,
    at: Sequence[int] = (),
) -> Scores:
    """Score one method, or several as one pool in which they take turns to give their next box.

    `at` are more numbers of boxes to report on.
    """
    label = " + ".join(method.label for method in methods)
    counts, left_out = np.unique([*PLOTTED_COUNTS, *at]), LeftOut(annotations)
    outcomes = np.zeros((len(counts) + 1, len(OUTCOMES)), np.int64)
    selected = any(method.selection for method in methods)
    names, indices, image_areas, rows = [], [], [], []
    n_failed = n_maskless = 0
    for pairing, image, name, found in _gathered(methods):
        searched, row = [one for one in found if not one.error], None
        if regions and not image.problem:
            image, masks = _with_masks(pairing, image)
            n_maskless += masks is None and not image.problem
            row = masks and _score_regions(image.counted(), masks, searched, counts, selected)
        elif not image.problem:
            row = _score_boxes(image, searched, counts, outcomes)
        left_out.add(image)
        if row:
            rows.append(row)
            names.append(name)
            indices.append(image.index)
            image_areas.append(image.width * image.height if searched else 0)
            n_failed += not searched

    left_out.checked()
    per_image = [len(row.best) for row in rows]
    if not sum(per_image):
        raise SelsearchError(
            f"{annotations} has no {'object masks' if regions else 'objects'} to score in the "
            f"images of {label}. {left_out or 'Give annotations that do.'}"
        )
    if n_maskless:
        log.warning("%s: images without masks are left out: %d.", label, n_maskless)
    if n_failed:
        log.warning("%s: the objects of failed images count as missed: %d.", label, n_failed)
    protocol = (
        f"Each object takes its best {'region, void pixels aside' if regions else 'box'}; "
        f"{annotations.ignored_as} objects "
        f"{'count' if annotations.include_ignored else 'are left out'}; "
        "recall at IoU >= 0.5; AR@n over IoU .50:.05:.95 "
        f"with the {'regions of the ' * regions}first n boxes"
        f"{'' if regions else '; precision counts one box per object'}."
    )
    if selected:
        protocol += f" Selected with {as_options(methods[0].selection)}."
    n_boxes, n_proposals, *by_object = zip(*rows, strict=True)
    scores = Scores(
        label, regions, protocol, counts.tolist(), sorted({*REPORTED_COUNTS, *at}), outcomes,
        left_out, n_failed, sum(method.n_unannotated for method in methods) + n_maskless,
        names, indices, np.array(n_boxes), np.array(n_proposals),
        np.repeat(np.arange(len(rows)), per_image), *map(np.concatenate, by_object),
    )  # fmt: skip
    if selected:
        return scores
    return replace(scores, size_advice=_size_advice(scores, np.array(image_areas), methods))


def _size_advice(
    scores: Scores, image_areas: Array, methods: Sequence[Method]
) -> SizeAdvice | None:
    """`image_areas` are 0 for failed images, whose objects say nothing about the search."""
    configs, searched = [method.config for method in methods], image_areas[scores.image] > 0
    if configs[0] is None or configs.count(configs[0]) < len(configs) or not searched.any():
        return None
    missed = scores.best_of_first[searched, scores.counts.index(COUNTED_BOXES)] < MIN_OVERLAP
    areas = image_areas[scores.image[searched]]
    return advise(scores.boxes[searched], areas, missed, configs[0].object_size)


def _gathered(
    methods: Sequence[Method],
) -> Iterator[tuple[Pairing, AnnotatedImage, str, list[Proposals]]]:
    """Each annotated image, with its name and its proposals from every method that has it."""
    names = {index: name for method in methods for index, name in method.names.items()}
    order = sorted(names, key=names.__getitem__)  # the order of the files, which is quick to read
    scans = [method.scan([index for index in order if index in method.names]) for method in methods]
    for index in progress(order, len(order), "Scoring", "image"):
        having = [i for i, method in enumerate(methods) if index in method.names]
        pairings = [methods[i].pairings[index] for i in having]
        # A file in which the image failed does not know its size. One of another size rules it out.
        pairing = pairings[0]
        if len(pairings) > 1:
            pairing = max(pairings, key=lambda one: (one.misfit(index), one.geometry(index).width))
        yield pairing, pairing.objects(index), names[index], [next(scans[i]) for i in having]


def _score_boxes(
    image: AnnotatedImage, found: list[Proposals], counts: Array, outcomes: Array
) -> _Image:
    """It adds the boxes' tally to `outcomes`."""
    boxes = np.concatenate([np.empty((0, 4), np.int32), *(one.boxes for one in found)])
    if len(found) > 1:
        keys = boxes.view(f"V{4 * boxes.itemsize}").ravel()
        boxes = boxes[_in_turns([len(one) for one in found], keys)]
    matches = match_boxes(image.boxes, boxes, counts, image.ignored)
    kept = ~image.ignored if np.count_nonzero(image.ignored) else slice(None)
    outcomes += matches.tally
    return _Image(
        len(boxes), len(boxes), np.array(image.classes, str)[kept], image.areas[kept],
        image.boxes[kept], matches.best[kept], matches.best_of_first[kept],
        matches.best_boxes[kept],
    )  # fmt: skip


def _with_masks(
    pairing: Pairing, image: AnnotatedImage
) -> tuple[AnnotatedImage, ObjectMasks | None]:
    """The image without the objects that count but lack a mask, and the masks of the others."""
    given = pairing.masks(image)
    if isinstance(given, Omission):
        return image.left_out(given.reason, given.note), None
    if given is None:
        return image.only(image.ignored, Omission(NO_MASK, int((~image.ignored).sum()))), None
    omissions: list[Omission] = []
    masks = object_masks(given, ~image.ignored, omissions.append)
    kept = image.ignored.copy()
    kept[masks.indices] = True
    return image.only(kept, *omissions), masks


def _score_regions(
    image: AnnotatedImage,
    masks: ObjectMasks,
    found: list[Proposals],
    counts: Array,
    selected: bool,
) -> _Image:
    """All stored regions count or, if the boxes were `selected`, only theirs."""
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
    first = np.zeros((n_objects, len(counts) + 1))
    for one, scored in zip(found, all_scored, strict=True):
        columns = np.searchsorted(counts, places[scored.boxes], "right")
        np.maximum.at(first, (scored.objects, columns), scored.overlaps)
        places = places[len(one) :]
    first = np.maximum.accumulate(first, axis=1)
    n_regions = count_distinct(box_keys if selected else np.concatenate(keys))
    return _Image(
        n_boxes, n_regions, np.array(image.classes, str), masks.areas, image.boxes,
        first[:, -1] if selected else best, first[:, :-1], np.zeros((n_objects, 4)),
    )  # fmt: skip


def _in_turns(lengths: list[int], keys: Array) -> Array:
    """Indices into joined ranked lists: all firsts, all seconds and so on, each key once."""
    order = np.argsort(np.concatenate([np.arange(length) for length in lengths]), kind="stable")
    return order[np.sort(np.unique(keys[order], return_index=True)[1])]
