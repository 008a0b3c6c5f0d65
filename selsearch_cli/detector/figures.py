"""Plots of a detector's accuracy, and pictures of its detections."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from selsearch_cli.annotations.examples import Example
from selsearch_cli.detector.assessment import Assessment
from selsearch_cli.detector.detections import DetectionFile
from selsearch_cli.detector.precision import HIT, IGNORED, MISS, Curve, mean_precision
from selsearch_cli.errors import UsageError
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.matching import find_entries
from selsearch_cli.view import drawing
from selsearch_cli.view.plots import MAX_CLASSES, as_picture, literal

BEST_PER_CLASS = 6
PLAUSIBLE_SCORE, PLAUSIBLE_CONFIDENCE = -0.2, 0.3
_INKS = {HIT: drawing.GREEN, MISS: drawing.RED, IGNORED: drawing.WHITE}


def precision_plot(curves: dict[str, Curve]) -> Image.Image:
    """A panel of precision against recall for each class."""
    shown = list(curves.items())[:MAX_CLASSES]
    columns = math.ceil(math.sqrt(len(shown)))
    rows = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(2.4 * columns + 1, 2.1 * rows + 1), dpi=100, layout="constrained")
    for place, (name, curve) in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place, xlim=(0, 1), ylim=(0, 1.02))
        axes.plot(curve.recall, curve.precision)
        axes.set_title(f"{literal(name, 16)}: {curve.average():.3f}", fontsize=10)
        axes.grid(alpha=0.3)
    part = f" (the first {len(shown)} of {len(curves)} classes)" * (len(shown) < len(curves))
    figure.suptitle(f"11-point mAP {mean_precision(curves):.3f}{part}")
    figure.supxlabel("Recall")
    figure.supylabel("Precision")
    return as_picture(figure)


def proposal_count_plot(points: Sequence[dict[str, float]]) -> Image.Image:
    """The paper's Figure 9."""
    figure = Figure(figsize=(7, 4.5), dpi=110, layout="constrained")
    axes = figure.add_subplot(xlabel="Proposals per image", ylabel="11-point mAP")
    counts = [point["proposals"] for point in points]
    for key, label in (("map_with_truth", "With the true boxes"), ("map", "Proposals alone")):
        axes.plot(counts, [point[key] for point in points], marker="o", label=label)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return as_picture(figure)


def best_by_class(assessment: Assessment, examples: Sequence[Example]) -> Image.Image:
    """Each class's best-scoring detections: green if right, red if wrong, white if ignored."""
    labels, scores, outcomes = map(np.concatenate, zip(*assessment.judged, strict=True))
    boxes = np.vstack([found.boxes for found in assessment.found])
    images = np.repeat(np.arange(len(examples)), [len(found.boxes) for found in assessment.found])
    order = np.argsort(-scores, kind="stable")
    pictures, captions = [], []
    for label, name in enumerate(assessment.classes[:-1][:MAX_CLASSES]):
        best = order[labels[order] == label][:BEST_PER_CLASS]
        for i in best:
            canvas = drawing.Canvas(examples[images[i]].pixels(), 200)
            pictures.append(canvas.boxes(boxes[i], colours=_INKS[outcomes[i]]).picture)
            captions.append(f"{name[:16]} {scores[i]:.2f}")
        pictures += [Image.new("RGB", (1, 1), drawing.WHITE)] * (BEST_PER_CLASS - len(best))
        captions += [""] * (BEST_PER_CLASS - len(best))
    return drawing.contact_sheet(pictures, captions, BEST_PER_CLASS)


def best_images(
    file: DetectionFile,
    listing: Listing,
    min_score: float | None,
    min_confidence: float | None,
    count: int,
) -> Image.Image:
    """The `count` listed images with the best detections, in a colour for each class.

    Detections are compared and captioned by confidence if all have one, and otherwise by score.
    """
    has_confidence = not any(np.isnan(one).any() for one in file.confidence)
    if min_confidence is not None and not has_confidence:
        raise UsageError(f"{file} has no confidence. Choose detections with --min-score.")
    merits = file.confidence if has_confidence else [one.scores for one in file.found]
    plausible, style = (PLAUSIBLE_CONFIDENCE, ".0%") if has_confidence else (PLAUSIBLE_SCORE, ".2f")
    positions = find_entries(listing, file.names, file)
    shown = sorted(positions, key=lambda index: -merits[index].max())[:count]
    pictures = []
    for index in shown:
        (boxes, labels, scores), merit = file.found[index], merits[index]
        if min_score is None and min_confidence is None:
            drawn = merit >= min(plausible, merit.max())
        else:
            drawn = scores >= (-np.inf if min_score is None else min_score)
            drawn &= min_confidence is None or merit >= min_confidence
        texts = [
            f"{file.classes[labels[i]][:30]} {merit[i]:{style}}" for i in np.flatnonzero(drawn)
        ]
        canvas = drawing.Canvas(listing[positions[index]].pixels(), 400 if shown[1:] else 900)
        colours = list(map(drawing.colour, labels[drawn]))
        pictures.append(canvas.boxes(boxes[drawn], texts, colours).picture)
    return drawing.contact_sheet(pictures, [listing.names[positions[i]][-45:] for i in shown])
