"""Detecting in many images, and the JSON file of the results."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.files import atomic_write
from selsearch_cli.detector.kernels import warm_up
from selsearch_cli.detector.model import Detections, Detector
from selsearch_cli.detector.samples import Loader, Sample
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.pool import IMAGE_TIMEOUT, Failure, try_each
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.matching import match_names
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.store.summary import count

log = logging.getLogger(__name__)

OPENING = b"[ \n"  # of every file that we write: it tells ours from a user's other JSON
MAX_BYTES = 1 << 30


class DetectionFile(NamedTuple):
    path: Path
    classes: list[str]
    by_image: dict[str, Detections]


def listed_samples(listing: Listing, stored: ProposalFile | None) -> list[Sample]:
    positions: Sequence[int | None] = [None] * len(listing)
    if stored is not None:
        positions = match_names(listing.names, stored.names, stored.path)
        if None in positions:
            raise SelsearchError(
                f"{stored.path} has no proposals for {listing.names[positions.index(None)]}. "
                "Add them with `selsearch run`, or leave out --proposals."
            )
    return list(map(Sample, listing.names, listing.paths, [None] * len(listing), positions))


def write_detections(
    detector: Detector,
    samples: Sequence[Sample],
    output: Path,
    stored: ProposalFile | None,
    top: int,
    min_score: float | None,
    jobs: int | None,
) -> dict[str, str]:
    """Write a line for each detection. Returns why each failed image did, by name."""
    outcomes = try_each(
        partial(_lines, detector, Loader(detector.config, stored), top, min_score),
        samples,
        jobs=jobs,
        label="Detecting",
        timeout=IMAGE_TIMEOUT,
        prepare=partial(warm_up, detector.config, stored is None),
    )
    failures, n_written = {}, 0
    with atomic_write(output) as draft, draft.open("wb") as file:
        file.write(OPENING)
        for sample, outcome in outcomes:
            if isinstance(outcome, Failure):
                failures[sample.name] = outcome.reason
            elif outcome:
                file.write(b",\n" * (n_written > 0) + ",\n".join(outcome).encode())
                n_written += len(outcome)
        if len(failures) == len(samples):
            raise SelsearchError(f"Every image failed. {failures[samples[0].name]}")
        file.write(b"\n]\n")
    sizes = count(n_written, "detection"), count(len(samples) - len(failures), "image")
    log.info("Wrote %s: %s in %s.", output, *sizes)
    return failures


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
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        cause = f"there is no {error}" if isinstance(error, KeyError) else error
        raise SelsearchError(
            f"{path} is not a file of detections: {where}{cause}. "
            "Give the output of `selsearch detector run`."
        ) from error
    tables = {name: np.array(sorted(own, key=lambda row: -row[4])) for name, own in rows.items()}
    by_image = {
        name: Detections(table[:, :4], table[:, 5].astype(np.int32), table[:, 4])
        for name, table in tables.items()
    }
    return DetectionFile(path, list(labels), by_image)


def _lines(
    detector: Detector, load: Loader, top: int, min_score: float | None, sample: Sample
) -> list[str]:
    found = detector.detect(*load(sample), top)
    entries = (
        {
            "image": sample.name,
            "label": detector.classes[label],
            "score": round(score, 6),
            "box": box,
        }
        for box, label, score in zip(*(column.tolist() for column in found), strict=True)
        if min_score is None or score >= min_score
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
