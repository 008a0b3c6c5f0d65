"""The commands that measure and draw what a detector finds."""

from collections.abc import Sequence
from pathlib import Path

from selsearch_cli._support.text import table
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.annotations.omissions import LeftOut
from selsearch_cli.detector import figures
from selsearch_cli.detector.assessment import assess, by_proposal_count
from selsearch_cli.detector.detections import read_detections
from selsearch_cli.detector.model import load_detector
from selsearch_cli.detector.proposer import Proposer
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.view.drawing import check_picture, save_picture


def evaluate_detections(
    detections: Path,
    annotations: Annotations,
    *,
    classes: Sequence[str] = (),
    plot: Path | None = None,
    pictures: Path | None = None,
    images: Listing | None = None,
    overwrite: bool = False,
) -> Outcome:
    """VOC average precision of a file of detections, as ``selsearch detector eval`` gives it."""
    examples = all_examples(images, annotations) if pictures else []
    for path in (plot, pictures):
        check_picture(path, [detections, annotations, images], overwrite)
    assessment = assess(detections, annotations, classes, images)
    if plot:
        save_picture(plot, figures.precision_plot(assessment.curves))
    if pictures:
        save_picture(pictures, figures.best_by_class(assessment, examples))
    return Outcome(figures=assessment.summary(), text=assessment.text())


def show_detections(
    detections: Path,
    images: Listing,
    output: Path,
    *,
    min_score: float | None = None,
    min_confidence: float | None = None,
    count: int = 20,
    overwrite: bool = False,
) -> None:
    """Draw the images with the best-scoring detections, as ``selsearch detector show`` does."""
    check_picture(output, [detections, images], overwrite)
    file = read_detections(detections)
    save_picture(output, figures.best_images(file, images, min_score, min_confidence, count))


def proposal_curve(
    model: Path,
    annotations: Annotations,
    *,
    images: Listing | None = None,
    proposals: ProposalFile | None = None,
    plot: Path | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """mAP against the number of proposals, as ``selsearch detector curve`` gives it."""
    check_picture(plot, [model, annotations, images], overwrite)
    detector, examples, mapper = (
        load_detector(model),
        all_examples(images, annotations),
        ImageMapper(jobs),
    )
    left_out = LeftOut(annotations, (example.objects for example in examples)).checked()
    proposer = Proposer(detector.config, proposals, [example.image for example in examples])
    points = by_proposal_count(detector, examples, proposer, mapper)
    if plot:
        save_picture(plot, figures.proposal_count_plot(points))
    rows = [
        [f"{one['proposals']:,.0f}", f"{one['map']:.3f}", f"{one['map_with_truth']:.3f}"]
        for one in points
    ]
    return mapper.outcome(
        len(examples),
        figures={
            "images": len(examples) - len(mapper.failures),
            "curve": points,
            "left_out": left_out.figures(),
        },
        text=left_out.above(table([["proposals", "mAP", "with true boxes"], *rows])),
    )
