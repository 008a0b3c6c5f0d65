"""Applying a part model to many images."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.errors import UsageError
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parts.model import DEFAULT_TOP, check_choices, load_parts, warm_up
from selsearch_cli.recognition.applying import apply_model
from selsearch_cli.recognition.finder import Finder, Found
from selsearch_cli.recognition.results import OWN_FORMAT
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing


def run_parts(
    model: str | Path,
    images: Listing,
    output: str | Path,
    *,
    format: str = OWN_FORMAT,
    annotations: Annotations | None = None,
    label: str | None = None,
    top: int = DEFAULT_TOP,
    box: str = "parts",
    single_view: bool = False,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Write where the object is in some images, as ``selsearch parts run`` does.

    The same call carries on after an interruption.

    Parameters
    ----------
    model : path
        From `train_parts`.
    images : Listing
        From `list_images`.
    output : path
        The file to write or, for a data set, the folder.
    format : {"json", "coco", "yolo", "coco-dataset", "crops"}
        Our own list, COCO results, or a data set. COCO results hold every candidate, and a data set
        only the objects that are present.
    annotations : Annotations, optional
        Only their images are taken. COCO results need them, for the ids.
    label : str, optional
        The class's name in COCO results and data sets. By default, the model file's stem.
    top, box, single_view : optional
        As for `PartModel.detect`.
    jobs, overwrite : optional
        As the command's options.

    Returns
    -------
    Outcome
        The number of images, and the reason for each that failed.

    Examples
    --------
    >>> from selsearch_cli import list_images
    >>> run_parts("faces.h5", list_images(["face.png"]), "found.json").failures
    {}
    """
    check_choices(top, box)
    if not (label := Path(model).stem if label is None else label.strip()):
        raise UsageError("The --label is empty. Give the name of the object's class.")
    finder = _Finding(Path(model), label, {"top": int(top), "box": box, "single_view": single_view})
    return apply_model(
        finder, images, output, format=format, annotations=annotations, jobs=jobs,
        overwrite=overwrite,
    )  # fmt: skip


class _Finding(Finder):
    """An image's notes are its whole entry in our own list, but for its name."""

    description, mark = "a list of findings", b"\t \t\n"

    def __init__(self, model: Path, label: str, options: dict[str, Any]) -> None:
        self._model = load_parts(model)
        self.classes, self.files, self.options = [label], {"model": model}, options

    def prepare(self) -> None:
        warm_up(self._model)

    def find(self, pixels: Array, image: SourceImage, digest: int) -> Found:
        found, (height, width) = self._model.detect(pixels, **self.options), pixels.shape[:2]
        scores, centres = found.scores.round(3), found.centres.round(1)
        columns = scores.tolist(), centres.tolist(), found.boxes.tolist(), found.mirrored.tolist()
        candidates = [
            {"score": score, "centre": centre, "box": box, "mirrored": mirrored}
            for score, centre, box, mirrored in zip(*columns, strict=True)
        ]
        blank = {"score": 0.0, "centre": [width / 2, height / 2], "box": [0, 0, width, height]}
        best, objects = (candidates or [blank])[0], candidates[: found.present.sum()]
        entry = {
            "score": best["score"], "present": bool(objects), "centre": best["centre"],
            "box": best["box"], "objects": objects,
        }  # fmt: skip
        return Found(found.boxes, np.zeros(len(scores), int), scores, notes=entry)

    def chosen(self, found: Found, as_labels: bool) -> Found:
        return found.only(self.is_counted(found)) if as_labels else found

    def entries(self, name: str, found: Found) -> Iterator[dict[str, Any]]:
        yield {"image": name, **found.notes}

    def is_counted(self, found: Found) -> Array:
        return np.arange(len(found.boxes)) < len(found.notes["objects"])
