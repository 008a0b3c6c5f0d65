"""Figures of how well proposals cover objects (the paper's Figures 4 and 6)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from PIL import Image

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.text import printable
from selsearch_cli.evaluation import metrics
from selsearch_cli.evaluation.scores import Scores

MAX_CLASSES = 80
_MARKERS = "osD^vP"


def score_figure(all_scores: Sequence[Scores]) -> Figure:
    """Recall and MABO against the number of boxes, recall against IoU, and ABO by class."""
    figure = Figure(figsize=(12, 7.5), dpi=110, layout="constrained")
    axes = figure.subplot_mosaic([["recall", "mabo", "iou"], ["class"] * 3])
    draw_curves(axes["recall"], axes["mabo"], axes["iou"], all_scores)
    _draw_classes(axes["class"], all_scores)
    labels = [literal(scores.label, 50) for scores in all_scores]
    figure.legend(axes["iou"].lines, labels, loc="outside upper center", ncols=3, frameon=False)
    return figure


def draw_curves(
    recall_axes: Axes, mabo_axes: Axes, iou_axes: Axes, all_scores: Sequence[Scores]
) -> None:
    unit = "regions" if all_scores[0].regions else "boxes"
    thresholds = np.arange(50, 101) / 100
    for index, scores in enumerate(all_scores):
        style = _style(index, size=4)
        counts, best = _by_count(scores)
        recall_axes.plot(counts, list(map(metrics.recall, best)), **style)
        mabo = partial(metrics.mabo, classes=np.unique(scores.classes, return_inverse=True)[1])
        mabo_axes.plot(counts, list(map(mabo, best)), **style)
        recalls = [metrics.recall(scores.best, threshold) for threshold in thresholds]
        iou_axes.plot(thresholds, recalls, markevery=5, **style)
    for axes, measure in ((recall_axes, "Recall at IoU 0.5"), (mabo_axes, "MABO")):
        axes.set(xscale="log", xlabel=f"{unit.capitalize()} per image", ylabel=measure)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    iou_axes.set(xlim=(0.5, 1), xlabel="IoU threshold", ylabel=f"Recall with all {unit}")
    for axes in (recall_axes, mabo_axes, iou_axes):
        _frame_shares(axes)


def as_picture(figure: Figure) -> Image.Image:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]


def _frame_shares(axes: Axes) -> None:
    axes.set_ylim(0, 1.02)
    axes.grid(alpha=0.3)


def _style(index: int, size: int) -> dict[str, Any]:
    return {"color": f"C{index}", "marker": _MARKERS[index % len(_MARKERS)], "markersize": size}


def _by_count(scores: Scores) -> tuple[list[float], list[Array]]:
    """Mean numbers of proposals per image, ending with all of them, and the best overlaps then."""
    counts = [count for count in scores.counts if count < scores.n_boxes.mean()]
    means = [float(np.minimum(scores.n_boxes, count).mean()) for count in counts]
    best = list(scores.best_of_first.T[: len(counts)])
    return [*means, max(1, float(scores.n_proposals.mean()))], [*best, scores.best]


def _draw_classes(axes: Axes, all_scores: Sequence[Scores]) -> None:
    """Classes from the worst covered to the best, going by the first file that has each."""
    by_class = [metrics.abo(scores.best, scores.classes) for scores in all_scores]
    merged = {name: value for abo in reversed(by_class) for name, value in abo.items()}
    names = sorted(merged, key=merged.__getitem__)[:MAX_CLASSES]
    for index, abo in enumerate(by_class):
        values = [abo.get(name, np.nan) for name in names]
        axes.plot(values, linestyle="", clip_on=False, **_style(index, size=6))
    crowded = len(names) > 25
    axes.set_xticks(
        range(len(names)), [literal(name, 20) for name in names], rotation=90 if crowded else 40,
        fontsize=8 if crowded else 10, ha="right", va="center", rotation_mode="anchor",
    )  # fmt: skip
    axes.set(xlim=(-0.6, len(names) - 0.4), ylabel="Average best overlap")
    _frame_shares(axes)
    if len(names) < len(merged):
        axes.set_xlabel(f"The {len(names)} worst of {len(merged):,} classes")


def literal(text: str, length: int) -> str:
    """Users' text, shortened, and safe from being read as mathematics."""
    text = printable(text)
    half = length // 2
    return (text if len(text) <= length else f"{text[:half]}…{text[-half:]}").replace("$", r"\$")
