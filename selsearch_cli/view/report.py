"""One self-contained HTML page about a proposals file. Its size does not grow with the file's."""

import logging
import re
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.guard import Kind, check_output
from selsearch_cli._support.text import count
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.errors import SelsearchError
from selsearch_cli.evaluation.methods import methods_of
from selsearch_cli.evaluation.scoring import score
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.view import box_plots
from selsearch_cli.view.drawing import PALETTE
from selsearch_cli.view.plots import MAX_CLASSES, as_picture, draw_curves
from selsearch_cli.view.report_pictures import Photos, data_url, gallery, misses_by_size

log = logging.getLogger(__name__)

REPORT = Kind.starting_with("a report", b"<!DOCTYPE html>\n<!-- selsearch report -->")
PLOTTED_IMAGES, PLOTTED_BOXES = 500, 5_000_000
TOP_STEPS = (1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100, 200, 300, 500)
FIRST_TOP, FIRST_TOP_OF_TILED = 10, 30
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
        They add recall curves and close-ups of missed objects.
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
    photos, random = Photos(file), np.random.default_rng(seed)
    sample = random.permutation(np.flatnonzero(file.box_counts))
    values = {
        "file": file,
        "counts": _counts(file),
        "failures": _failures(file),
        "quality": _quality(file, annotations, photos, random) if annotations else None,
        "boxes": _boxes(file, sample, photos) if len(sample) else None,
        "absent": photos.absent,
    }
    photos.draw()
    if photos.absent:
        log.warning("Some pictures are blank. %s", photos.absent[0])
    with atomic_write(output) as draft:
        draft.write_bytes(_page(values).encode(errors="backslashreplace"))
    log.info("Wrote %s.", output)


def _page(values: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (files(__package__) / name).read_text("utf-8")),
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    templates.filters |= {"commas": "{:,}".format, "share": "{:.3f}".format, "counted": count}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("report.html").render(values)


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


def _boxes(file: ProposalFile, sample: Array, photos: Photos) -> dict[str, Any]:
    """The gallery and the histograms. `sample` is all images that have boxes, in random order."""
    images = gallery(file, sample.tolist(), photos)
    pictures = [picture for image in images for picture in image["pictures"]]
    most = max(len(picture["data"]["boxes"]) for picture in pictures)
    steps = [step for step in TOP_STEPS if step < most] + [most]
    top = FIRST_TOP_OF_TILED if file.config.object_size else FIRST_TOP

    n_plotted = min(
        1 + file.box_counts[sample].cumsum().searchsorted(PLOTTED_BOXES), PLOTTED_IMAGES
    )
    plotted = sorted(sample[:n_plotted].tolist())
    sizes, shapes = box_plots.size_and_shape_counts(file.scan(plotted))
    count_axes, size_axes, shape_axes = panels = _panels(3)
    box_plots.draw_counts(count_axes, file.box_counts)
    box_plots.draw_sizes(size_axes, sizes)
    box_plots.draw_shapes(shape_axes, shapes)
    return {
        "n_images": len(sample),
        "images": images,
        "has_confidence": any(picture["data"]["confidence"] for picture in pictures),
        "steps": steps,
        "first_step": steps.index(min(top, most)),
        "palette": ["#{:02x}{:02x}{:02x}".format(*ink) for ink in PALETTE],
        "n_plotted": len(plotted),
        "plots": list(map(_plot, panels)),
    }


def _quality(
    file: ProposalFile, annotations: Annotations, photos: Photos, random: np.random.Generator
) -> dict[str, Any]:
    scores = score(methods_of([file], annotations), annotations)
    summary = scores.summary()
    recall_axes, mabo_axes, iou_axes = panels = _panels(3)
    draw_curves(recall_axes, mabo_axes, iou_axes, [scores])
    return {
        "source": annotations.path.absolute().name,
        "summary": summary,
        "plots": list(map(_plot, panels)),
        "classes": sorted(summary["abo"].items(), key=lambda item: item[1])[:MAX_CLASSES],
        "misses": misses_by_size(file, scores, photos, random),
    }


def _panels(number: int) -> list[Axes]:
    """Each in a figure of its own, so that a narrow page can stack them."""
    margins = {"left": 0.16, "right": 0.94, "bottom": 0.17, "top": 0.97}
    return [Figure((4, 2.8), dpi=180).subplots(gridspec_kw=margins) for _ in range(number)]


def _plot(axes: Axes) -> dict[str, str]:
    assert isinstance(axes.figure, Figure)
    return {
        "url": data_url(as_picture(axes.figure), "webp", lossless=True, quality=25, method=1),
        "text": f"{axes.get_ylabel()} against {axes.get_xlabel()}",
    }
