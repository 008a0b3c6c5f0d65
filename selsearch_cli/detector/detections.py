"""Reading a JSON file of detections, and telling it from COCO results."""

import json
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.detector.model import Detections
from selsearch_cli.errors import MALFORMED, SelsearchError

MAX_BYTES = 1 << 30
_OPENING_BYTES = 1 << 20  # room for a first entry that starts with a mask


class DetectionFile(NamedTuple):
    """`found` and `confidence` have an entry per name. A confidence that is not stated is NaN."""

    path: Path
    classes: list[str]
    names: list[str]
    found: list[Detections]
    confidence: list[Array]
    source: None = None  # it does not say where its images are

    def __str__(self) -> str:
        return str(self.path)


def holds_coco_results(path: Path) -> bool:
    with path.open("rb") as file:
        opening = file.read(_OPENING_BYTES).replace(b"\0", b"")  # so UTF-16 reads as ASCII
    keys = set(re.findall(rb'"(image_id|box)"\s*:', opening))
    return keys == {b"image_id"}


def read_detections(path: Path) -> DetectionFile:
    """Any detector's results, as a JSON list of {"image", "label", "score", "box"}."""
    if path.stat().st_size > MAX_BYTES:
        raise SelsearchError(f"{path} is over {MAX_BYTES >> 30} GB. Keep fewer with --top.")
    if holds_coco_results(path):
        raise SelsearchError(
            f"{path} holds COCO results, whose ids only annotations explain. Draw them with "
            "`selsearch detector eval --pictures`."
        )
    labels: dict[str, int] = {}
    rows: dict[str, list[list[float]]] = defaultdict(list)
    where = ""
    try:
        entries = json.loads(path.read_bytes())
        if not isinstance(entries, list):
            raise ValueError("it is not a list")
        for number, entry in enumerate(entries, 1):
            where = f"in entry {number}, "
            label = labels.setdefault(_text(entry["label"]), len(labels))
            confidence = math.nan if (stated := entry.get("confidence")) is None else float(stated)
            rows[_text(entry["image"])].append([*_numbers(entry), label, confidence])
    except MALFORMED as error:
        cause = f"there is no {error}" if isinstance(error, KeyError) else error
        raise SelsearchError(
            f"{path} is not a file of detections: {where}{cause}. "
            "Give the output of `selsearch detector run`."
        ) from error
    found, confidences = [], []
    for own in rows.values():
        *edges, scores, classes, stated = np.array(own).T
        order = np.argsort(-scores, kind="stable")
        boxes = np.stack(edges, axis=1)
        found.append(Detections(boxes[order], classes[order].astype(np.int32), scores[order]))
        confidences.append(stated[order])
    return DetectionFile(path, list(labels), list(rows), found, confidences)


def _text(value: Any) -> str:
    if not isinstance(value, str | int):
        raise ValueError("'image' and 'label' must be text")
    return str(value).strip()


def _numbers(entry: Any) -> list[float]:
    if not isinstance(entry["box"], list) or len(entry["box"]) != 4:
        raise ValueError("'box' is not [x0, y0, x1, y1]")
    x0, y0, x1, y1, score = numbers = list(map(float, [*entry["box"], entry["score"]]))
    if not math.isfinite(x0 + y0 + x1 + y1 + score):
        raise ValueError("a number is not finite")
    if x1 < x0 or y1 < y0:
        raise ValueError("'box' is not [x0, y0, x1, y1]: it ends before it starts")
    return numbers
