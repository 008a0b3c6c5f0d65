"""Reading a JSON file of detections."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli.detector.model import Detections
from selsearch_cli.errors import MALFORMED, SelsearchError

MAX_BYTES = 1 << 30


class DetectionFile(NamedTuple):
    path: Path
    classes: list[str]
    names: list[str]
    found: list[Detections]
    source: None = None  # it does not say where its images are

    def __str__(self) -> str:
        return str(self.path)


def read_detections(path: Path) -> DetectionFile:
    """Any detector's results, as a JSON list of {"image", "label", "score", "box"}."""
    if path.stat().st_size > MAX_BYTES:
        raise SelsearchError(f"{path} is over {MAX_BYTES >> 30} GB. Keep fewer with --top.")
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
            rows[_text(entry["image"])].append([*_numbers(entry), label])
    except MALFORMED as error:
        cause = f"there is no {error}" if isinstance(error, KeyError) else error
        raise SelsearchError(
            f"{path} is not a file of detections: {where}{cause}. "
            "Give the output of `selsearch detector run`."
        ) from error
    tables = (np.array(sorted(own, key=lambda row: -row[4])) for own in rows.values())
    found = [
        Detections(table[:, :4], table[:, 5].astype(np.int32), table[:, 4]) for table in tables
    ]
    return DetectionFile(path, list(labels), list(rows), found)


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
