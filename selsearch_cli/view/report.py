"""One self-contained HTML page about a proposals file. Its size does not grow with the file's."""

import base64
import io
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.guard import Kind, check_output
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.errors import SelsearchError
from selsearch_cli.proposals import as_xywh
from selsearch_cli.search.regions import Window
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.view import windows
from selsearch_cli.view.box_plots import box_figure
from selsearch_cli.view.drawing import GREEN, PALETTE, RED, Canvas, Colour
from selsearch_cli.view.plots import as_picture, score_figure

if TYPE_CHECKING:
    from selsearch_cli.evaluation.scores import Scores

log = logging.getLogger(__name__)

REPORT = Kind.starting_with("a report", b"<!DOCTYPE html>\n<!-- selsearch report -->")
PLOTTED_IMAGES, PLOTTED_BOXES = 500, 5_000_000
GALLERY_IMAGES, GALLERY_SIDE = 12, 520
CROWDED_SIDE = 1 / 16  # an image whose typical box is a smaller share of it gets a close-up
CLOSE_UP_BOXES = 8  # so many typical boxes fit across a close-up
SLIDER_STEPS = (0, 1, 2, 3, 5, 10, 15, 20, 30, 50, 100, 200, 300, 500, 1000)
MISSES, MISS_SIDE = 12, 300
CAUSES, NAMES_PER_CAUSE = 20, 25


def report(
    file: ProposalFile,
    output: str | Path,
    *,
    annotations: Annotations | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Write one HTML page about a proposals file, as ``selsearch report`` does.

    Parameters
    ----------
    file : ProposalFile
        From `open_proposals`.
    output : path
        The page to write.
    annotations : Annotations, optional
        They add recall curves and the worst misses.
    seed, overwrite : optional
        As the command's options.

    Examples
    --------
    >>> from selsearch_cli import open_proposals
    >>> with open_proposals("proposals.h5") as file:
    ...     report(file, "report.html")
    """
    output = Path(output)
    check_output(output, REPORT, [file.path, file, annotations], overwrite)
    if not len(file):
        raise SelsearchError(f"{file.path} holds no images, so there is nothing to report.")
    photos = _Photos(file)
    sample = np.random.default_rng(seed).permutation(np.flatnonzero(file.box_counts))
    n_plotted = 1 + file.box_counts[sample].cumsum().searchsorted(PLOTTED_BOXES)
    plotted = sorted(sample[: min(n_plotted, PLOTTED_IMAGES)].tolist())
    most = min(int(file.box_counts[sample[:GALLERY_IMAGES]].max(initial=0)), SLIDER_STEPS[-1])
    steps = [step for step in SLIDER_STEPS if step < most] + [most]
    gallery = list(_gallery(file, sorted(sample[:GALLERY_IMAGES].tolist()), photos))
    crowded = all(image["parts"][1:] for image in gallery)
    values = {
        "file": file,
        "counts": _counts(file),
        "failures": _failures(file),
        "n_with_boxes": len(sample),
        "n_plotted": len(plotted),
        "box_plots": _plot(box_figure(file.box_counts, file.scan(plotted))),
        "gallery": gallery,
        "steps": steps,
        "first_step": steps.index(min(30 if crowded else 10, most)),
        "palette": ["#{:02x}{:02x}{:02x}".format(*ink) for ink in PALETTE],
        "quality": _quality(file, annotations, photos) if annotations else None,
        "absent": photos.absent,
    }
    photos.draw()
    if photos.absent:
        log.warning("Some pictures are blank. %s", photos.absent[0])
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["commas"] = "{:,}".format
    template = templates.from_string((files(__package__) / "report.html").read_text("utf-8"))
    with atomic_write(output) as draft:
        draft.write_bytes(template.render(values).encode(errors="backslashreplace"))
    log.info("Wrote %s.", output)


@dataclass
class _View:
    """A picture of part of an image, with boxes in their colours. `_Photos.draw` sets `url`."""

    window: Window
    side: int
    boxes: list[tuple[Array, Colour]]
    url: str = ""


class _Photos:
    """The report's pictures. They are all asked for first, so that each image is read once.

    An image that is gone is black, and the reason joins `absent`.
    """

    def __init__(self, file: ProposalFile) -> None:
        self._file = file
        self._views: dict[str, list[_View]] = defaultdict(list)
        self.absent: list[str] = []

    def view(self, name: str, window: Window, side: int, *boxes: tuple[Array, Colour]) -> _View:
        self._views[name].append(_View(window, side, list(boxes)))
        return self._views[name][-1]

    def draw(self) -> None:
        for name in sorted(self._views):
            self._draw(name)

    def _draw(self, name: str) -> None:
        try:
            image = self._file.image(name)
        except SelsearchError as error:
            self.absent.append(str(error))
            found = self._file[name]
            image = np.zeros((found.height, found.width, 3), np.uint8)  # takes no memory unwritten
        for view in self._views[name]:
            canvas = Canvas(image, view.side, view.window)
            for box, ink in view.boxes:
                canvas.boxes(box, colours=ink)
            view.url = _embedded(canvas.picture, "jpeg")


def _counts(file: ProposalFile) -> dict[str, str]:
    searched = file.box_counts[file.widths > 0]
    counts = {
        "Images": f"{len(file):,}",
        "Failed": f"{len(file.failures):,}",
        "Boxes": f"{file.box_counts.sum():,}",
    }
    if len(searched):
        counts["Boxes per image"] = f"{searched.mean():,.0f}"
        counts["Fewest to most"] = f"{searched.min():,} to {searched.max():,}"
    return counts


def _failures(file: ProposalFile) -> list[dict[str, Any]]:
    """The commonest causes first. Reasons that differ only in their numbers are one cause."""
    causes = defaultdict(list)
    for name, reason in file.failures.items():
        causes[re.sub(r"\d+", "N", reason)].append(name)
    groups = []
    for cause, names in sorted(causes.items(), key=lambda item: -len(item[1]))[:CAUSES]:
        reasons = {file.failures[name] for name in names}
        text = reasons.pop() if len(reasons) == 1 else cause
        groups.append({"cause": text, "count": len(names), "names": names[:NAMES_PER_CAUSE]})
    return groups


def _gallery(file: ProposalFile, positions: list[int], photos: _Photos) -> Iterator[dict[str, Any]]:
    """Each image whole and, if its first boxes are too small to see so, its busiest part too."""
    most = SLIDER_STEPS[-1]
    for position in positions:
        name, found = file.names[position], file.read(position)
        parts = {(0, 0, found.width, found.height): found.boxes}
        typical = windows.typical_side(found.boxes[:most])
        if typical < CROWDED_SIDE * max(found.width, found.height):
            width = max(CLOSE_UP_BOXES * typical, GALLERY_SIDE / 4)
            part = windows.busiest(found.boxes, (width, 3 / 4 * width), found.width, found.height)
            parts[part] = found.boxes[windows.mostly_inside(found.boxes, part)]
        yield {
            "name": name,
            "width": found.width,
            "height": found.height,
            "parts": [
                {
                    "view": photos.view(name, window, GALLERY_SIDE),
                    "count": len(boxes),
                    "boxes": ",".join(map(str, as_xywh(boxes[:most]).ravel().tolist())),
                }
                for window, boxes in parts.items()
            ],
        }


def _quality(file: ProposalFile, annotations: Annotations, photos: _Photos) -> dict[str, Any]:
    from selsearch_cli.evaluation.methods import methods_of
    from selsearch_cli.evaluation.scoring import score  # loads numba

    scores = score(methods_of([file], annotations), annotations)
    return {
        "source": annotations.path.absolute().name,
        "summary": scores.summary(),
        "curves": _plot(score_figure([replace(scores, label=file.path.name)])),
        "misses": list(_worst_misses(file, scores, photos)),
    }


def _worst_misses(
    file: ProposalFile, scores: "Scores", photos: _Photos
) -> Iterator[dict[str, Any]]:
    """Close-ups of the objects with the least overlap, from as many images as possible."""
    order = np.lexsort((-scores.areas, scores.best))
    order = order[scores.n_proposals[scores.image[order]] > 0]
    by_image = np.argsort(scores.image[order], kind="stable")
    images = scores.image[order[by_image]]
    place_in_image = np.arange(len(images)) - images.searchsorted(images)
    chosen = by_image[np.lexsort((by_image, place_in_image))[:MISSES]]
    for index in order[np.sort(chosen)]:
        name, box = scores.names[scores.image[index]], scores.boxes[index]
        found = file[name]
        window = windows.around(box, found.width, found.height)
        best = [(scores.best_boxes[index], RED)] if scores.best[index] else []
        yield {
            "name": name,
            "label": str(scores.classes[index]),
            "size": "{:.0f}×{:.0f}".format(*box[2:] - box[:2]),
            "overlap": scores.best[index],
            "view": photos.view(name, window, MISS_SIDE, *best, (box, GREEN)),
        }


def _plot(figure: Figure) -> str:
    return _embedded(as_picture(figure), "png")


def _embedded(picture: Image.Image, kind: str) -> str:
    data = io.BytesIO()
    picture.save(data, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
