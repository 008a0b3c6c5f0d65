"""Detecting in many images, and the JSON file of the results."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.guard import Kind, check_output
from selsearch_cli._support.json_stream import Encoded, write_json
from selsearch_cli._support.text import count
from selsearch_cli.detector.model import DEFAULT_TOP, Detections, Detector, load_detector
from selsearch_cli.detector.proposer import Proposer
from selsearch_cli.errors import MALFORMED, SelsearchError
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)

_MARK = b" \n\t\n"
DETECTIONS = Kind.starting_with("a file of detections", _MARK)
MAX_BYTES = 1 << 30


class DetectionFile(NamedTuple):
    path: Path
    classes: list[str]
    names: list[str]
    found: list[Detections]
    source: None = None  # it does not say where its images are

    def __str__(self) -> str:
        return str(self.path)


def run_detector(
    model: str | Path,
    images: Listing,
    output: str | Path,
    *,
    top: int = DEFAULT_TOP,
    min_score: float = -math.inf,
    proposals: ProposalFile | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Write a JSON list of the detections in `images`, as ``selsearch detector run`` does."""
    output, detector, mapper = Path(output), load_detector(model), ImageMapper(jobs)
    check_output(output, DETECTIONS, [Path(model), images, proposals], overwrite)
    proposer = Proposer(detector.config, proposals, images)
    detect = partial(_entries, detector, proposer, top, min_score)
    counts = []

    def entries() -> Iterator[Encoded]:
        for _, found in mapper.map(detect, images, "Detecting", prepare=proposer.warm_up):
            counts.append(len(found))
            yield from map(Encoded, found)

    with atomic_write(output) as draft:
        write_json(draft, entries(), _MARK)
    log.info(
        "Wrote %s: %s in %s.", output, count(sum(counts), "detection"), count(len(counts), "image")
    )
    return mapper.outcome(len(images))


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


def _entries(
    detector: Detector, proposer: Proposer, top: int, min_score: float, image: SourceImage
) -> list[str]:
    found = detector.detect(*proposer(image), top)
    entries = (
        {
            "image": image.name,
            "label": detector.classes[label],
            "score": round(score, 6),
            "box": box,
        }
        for box, label, score in zip(*(column.tolist() for column in found), strict=True)
        if score >= min_score
    )
    return list(map(json.dumps, entries))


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
