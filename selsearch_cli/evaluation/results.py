"""COCO results files: any method's scored boxes, by the image ids of the annotations."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import Annotations, cause_of
from selsearch_cli.annotations.coco import mask_of, read_id
from selsearch_cli.annotations.shapes import bounds_of
from selsearch_cli.errors import MALFORMED, SelsearchError

log = logging.getLogger(__name__)

MAX_BYTES = 1 << 30


class Results(NamedTuple):
    """One image's (n, 4) float64 `boxes`, x0, y0, x1, y1 in the annotations' own frame, by falling
    `scores`, (n,). `categories` are their category ids as text, for `Annotations.class_of`."""

    boxes: Array
    scores: Array
    categories: list[str]


NO_RESULTS = Results(np.empty((0, 4)), np.empty(0), [])


def read_results(path: Path, annotations: Annotations) -> dict[int, Results]:
    """The results of each annotated image that has any, by its index.

    The file is a list of {"image_id", "bbox", "score", "category_id"}, as pycocotools reads it.
    Equal or missing scores keep the file's order.
    """
    rows: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    categories: dict[str, list[str]] = defaultdict(list)
    for number, entry in enumerate(_entries(path), 1):
        try:
            key, (x, y, width, height) = str(read_id(entry["image_id"])), _bbox(entry)
            score = float(entry.get("score", 0))
            if not math.isfinite(x + y + width + height + score) or min(width, height) < 0:
                raise ValueError("its 'bbox' is not x, y, w, h, or its 'score' is not a number")
            rows[key].append((x, y, x + width, y + height, score))
            categories[key].append(str(read_id(entry.get("category_id", ""))))
        except MALFORMED as error:
            # Leaving out a method's bad boxes would flatter it.
            raise SelsearchError(
                f"{path} is not usable as COCO results. In entry {number}: {cause_of(error)}."
            ) from error

    results, keys = {}, _keys_by_index(annotations, set(rows))
    for index, key in keys.items():
        table = np.array(rows[key])
        order = np.argsort(-table[:, -1], kind="stable")
        ranked = [categories[key][row] for row in order.tolist()]
        results[index] = Results(table[order, :-1], table[order, -1], ranked)
    if unknown := sorted(rows.keys() - keys.values()):
        note = f"{path} has {len(unknown):,} image ids, such as {unknown[0][:80]}, that"
        if not results:
            raise SelsearchError(
                f"{note} are not in {annotations}, whose ids are like {annotations.ids[0]}. "
                "Give the annotations that the results were made for."
            )
        log.warning("%s are not in %s. Their boxes are left out.", note, annotations)
    return results


def _entries(path: Path) -> list[Any]:
    if path.stat().st_size > MAX_BYTES:
        raise SelsearchError(f"{path} is over {MAX_BYTES >> 30} GB. Keep fewer boxes per image.")
    try:
        entries = json.loads(path.read_bytes())
        if not isinstance(entries, list) or not entries:
            raise ValueError("it is no list of boxes. Annotations go after --coco")
    except MALFORMED as error:
        raise SelsearchError(f"{path} is not usable as COCO results: {cause_of(error)}.") from error
    return entries


def _bbox(entry: Any) -> Iterable[float]:
    """A result that has only a mask gives that mask's box."""
    if entry.get("bbox") or not entry.get("segmentation"):
        return map(float, entry["bbox"])
    mask = mask_of(entry["segmentation"], (0, 0))
    x0, y0, x1, y1 = bounds_of(mask) if mask else [0.0] * 4
    return x0, y0, x1 - x0, y1 - y0


def _keys_by_index(annotations: Annotations, keys: set[str]) -> dict[int, str]:
    """Where ids are paths, results may give just the stem or its number, as Ultralytics does."""
    claims = defaultdict(list)
    for index, id in enumerate(annotations.ids):
        stem = str(id).rpartition("/")[2]
        for spelling in (str(id), stem, stem.lstrip("0") or "0" if stem.isdecimal() else stem):
            if spelling in keys:
                claims[spelling].append(index)
                break
    for key, indices in claims.items():
        if len(ids := sorted({str(annotations.ids[index]) for index in indices})) > 1:
            raise SelsearchError(
                f"The results' image id {key} could be {ids[0]} or {ids[1]} in {annotations}. "
                "Choose with --split."
            )
    return {index: key for key, indices in claims.items() for index in indices}
