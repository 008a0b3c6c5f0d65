"""Detecting in many images."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.detector.model import DEFAULT_TOP, load_detector
from selsearch_cli.detector.proposer import Proposer
from selsearch_cli.errors import UsageError
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.recognition.applying import apply_model
from selsearch_cli.recognition.finder import Finder, Found
from selsearch_cli.recognition.results import OWN_FORMAT
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing
from selsearch_cli.store.reader import ProposalFile

LIKELY = 0.5  # the confidence from which a detection becomes a label, unless the user says


def run_detector(
    model: str | Path,
    images: Listing,
    output: str | Path,
    *,
    format: str = OWN_FORMAT,
    annotations: Annotations | None = None,
    top: int = DEFAULT_TOP,
    min_score: float | None = None,
    min_confidence: float | None = None,
    proposals: ProposalFile | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Write the detections in some images, as ``selsearch detector run`` does.

    The same call carries on after an interruption.

    Parameters
    ----------
    model : path
        From `train_detector`.
    images : Listing
        From `list_images`.
    output : path
        The file to write or, for a data set, the folder.
    format : {"json", "coco", "yolo", "coco-dataset", "crops"}
        Our own list, COCO results, or a data set.
    annotations : Annotations, optional
        Only their images are taken. COCO results need them, for the ids.
    top : int
        The most detections per image.
    min_score, min_confidence : float, optional
        Leave out detections below these. Given neither, a data set takes those with a confidence
        of 0.5, and the other formats take all.
    proposals : ProposalFile, optional
        Stored boxes to classify, in place of a search.
    jobs, overwrite : optional
        As the command's options.

    Returns
    -------
    Outcome
        The number of images, and the reason for each that failed.

    Examples
    --------
    >>> from selsearch_cli import list_images
    >>> run_detector("detector.h5", list_images(["photos"]), "found.json", top=5).failures
    {}
    """
    finder = _Detecting(Path(model), images, proposals, top, min_score, min_confidence)
    return apply_model(
        finder, images, output, format=format, annotations=annotations, jobs=jobs,
        overwrite=overwrite,
    )  # fmt: skip


class _Detecting(Finder):
    description, mark = "a file of detections", b" \n\t\n"

    def __init__(
        self,
        model: Path,
        images: Listing,
        proposals: ProposalFile | None,
        top: int,
        min_score: float | None,
        min_confidence: float | None,
    ) -> None:
        if top < 1 or math.isnan(min_score or 0) or not 0 <= (min_confidence or 0) <= 1:
            raise UsageError(
                "Give a --top of 1 or more, a number for --min-score, and a --min-confidence "
                "from 0 to 1."
            )
        self._detector = load_detector(model)
        if min_confidence is not None:
            self._detector.check_confidence()
        self._proposer = Proposer(self._detector.config, proposals, images)
        self._min_score, self._min_confidence = min_score, min_confidence
        self.classes, self.options = self._detector.classes, {"top": top}
        self.files = {"model": model, **({"proposals": proposals.path} if proposals else {})}

    def prepare(self) -> None:
        self._proposer.warm_up()

    def find(self, pixels: Array, image: SourceImage, digest: int) -> Found:
        detector = self._detector
        boxes = self._proposer.boxes(pixels, image, digest)
        found = detector.detect(pixels, boxes, self.options["top"])
        # Rounded here, so that a threshold can be any number that the output shows.
        scores = found.scores.astype(float).round(6)
        confidence = detector.confidence(found).round(4) if detector.calibration else None
        return Found(found.boxes, found.labels, scores, confidence)

    def chosen(self, found: Found, as_labels: bool) -> Found:
        min_score, min_confidence = self._min_score, self._min_confidence
        if as_labels and min_score is None and min_confidence is None:
            min_score, min_confidence = (0, None) if found.confidence is None else (None, LIKELY)
        passes = np.ones(len(found.boxes), bool)
        for values, least in (found.scores, min_score), (found.confidence, min_confidence):
            if values is not None and least is not None:
                passes &= values >= least
        return found.only(passes)

    def entries(self, name: str, found: Found) -> Iterator[dict[str, Any]]:
        for row, label in enumerate(found.labels):
            yield {
                "image": name,
                "label": self.classes[label],
                "score": found.scores.item(row),
                "box": found.boxes[row].tolist(),
                **({} if found.confidence is None else {"confidence": found.confidence.item(row)}),
            }
