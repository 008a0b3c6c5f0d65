"""`selsearch detector`"""

import json
import logging
from pathlib import Path
from typing import Any

import click

from selsearch_cli.cli import options

log = logging.getLogger(__name__)

_model = click.argument("model", type=options.PATH, metavar="MODEL.h5")
_detections = click.argument("detections", type=options.FILE, metavar="DETECTIONS.json")
_split = click.option(
    "--split", metavar="NAME", help="Only this list of a VOC folder, such as val."
)
_images = click.option(
    "--images", type=options.FOLDER, help="The folder of the images.  [default: VOC's JPEGImages]"
)
_proposals = click.option(
    "--proposals", type=options.FILE, help="Take boxes from this output of `selsearch run`."
)
_classes = click.option(
    "--classes",
    metavar="A,B",
    default="",
    callback=lambda _context, _option, text: list(filter(None, map(str.strip, text.split(",")))),
    help="Only these classes.",
)
_plot = click.option("--plot", type=options.OUTPUT_FILE, help="Draw the curves into this picture.")


@click.group("detector")
def command() -> None:
    """Train and use the paper's bag-of-words object detector.

    \b
    Examples:
      selsearch detector train --voc VOC2007 --split train -o model.h5
      selsearch detector run model.h5 photos/ -o detections.json
      selsearch detector show detections.json photos/ -o best.jpg
      selsearch detector eval detections.json --voc VOC2007 --split val
    """


@command.command()
@options.voc
@_split
@options.coco
@_images
@options.output("The model file to make.")
@options.config("A preset (default, paper) or a YAML file.", default="default")
@_classes
@_proposals
@options.jobs
@options.seed
@options.allow_failures
@options.overwrite
def train(
    voc: Path | None,
    split: str | None,
    coco: Path | None,
    images: Path | None,
    output: Path,
    config: str,
    proposals: Path | None,
    seed: int | None,
    allow_failures: bool,
    **how: Any,
) -> None:
    """Learn a detector from annotated images.

    Repeat the command to carry on after an interruption. Exit status 3 means that the model was
    written, but without some images that could not be used.

    \b
    Examples:
      selsearch detector train --voc VOC2007 --split train -o model.h5
      selsearch detector train --coco train.json --images train/ --classes cat,dog -o pets.h5
    """
    from selsearch_cli._support.guard import check_not_input
    from selsearch_cli.detector import samples, training
    from selsearch_cli.detector.config import load_detector_config
    from selsearch_cli.parallel.failures import report_failures

    settings = load_detector_config(config, **({} if seed is None else {"seed": seed}))
    stored = _opened(proposals)
    annotated = samples.annotated_samples(
        samples.open_annotations(voc, split, coco), images, stored
    )
    check_not_input(output, [coco, proposals, Path(config), *(one.path for one in annotated)])
    failures = training.train(annotated, settings, output, stored=stored, **how)
    click.get_current_context().exit(report_failures(failures, len(annotated), allow_failures))


@command.command()
@_model
@options.inputs
@options.image_list
@options.output("The JSON file to make.")
@click.option(
    "--top", metavar="N", type=click.IntRange(min=1), help="Detections an image.  [default: 100]"
)
@click.option("--min-score", type=float, help="Leave out detections that score less.")
@_proposals
@options.jobs
@options.allow_failures
@options.overwrite
def run(
    model: Path,
    inputs: tuple[Path, ...],
    image_list: Path | None,
    output: Path,
    top: int | None,
    min_score: float | None,
    proposals: Path | None,
    jobs: int | None,
    allow_failures: bool,
    overwrite: bool,
) -> None:
    """Find objects, and write a list of {"image", "label", "score", "box"}.

    Each image gets its best 100 detections, of which most are wrong: average precision needs the
    doubtful ones too. The SVM's own boundary is a score of 0.

    \b
    Examples:
      selsearch detector run model.h5 photos/ --min-score -0.3 -o detections.json
      selsearch detector run model.h5 VOC2007/JPEGImages --list val.txt -o val.json
    """
    from selsearch_cli._support.guard import check_output
    from selsearch_cli.detector.detections import OPENING, listed_samples, write_detections
    from selsearch_cli.detector.model import DEFAULT_TOP, load_detector
    from selsearch_cli.parallel.failures import report_failures
    from selsearch_cli.sources.listing import list_images

    detector, stored = load_detector(model), _opened(proposals)
    samples = listed_samples(list_images(inputs, image_list), stored)
    sources = [model, image_list, proposals, *(sample.path for sample in samples)]
    check_output(output, OPENING, "a file of detections", sources, overwrite)
    failures = write_detections(
        detector, samples, output, stored, top or DEFAULT_TOP, min_score, jobs
    )
    click.get_current_context().exit(report_failures(failures, len(samples), allow_failures))


@command.command("eval")
@_detections
@options.voc
@_split
@options.coco
@_classes
@_plot
@click.option("--pictures", type=options.OUTPUT_FILE, help="Draw each class's best detections.")
@_images
@options.as_json
def evaluate(
    detections: Path,
    voc: Path | None,
    split: str | None,
    coco: Path | None,
    classes: list[str],
    plot: Path | None,
    pictures: Path | None,
    images: Path | None,
    as_json: bool,
) -> None:
    """Measure VOC average precision, by the 11-point and the all-points rule.

    A detection is right if it overlaps an object of its class by 0.5 or more, and is that object's
    best. Difficult and crowd objects count neither way.

    \b
    Examples:
      selsearch detector eval val.json --voc VOC2007 --split val --plot pr.png --pictures best.jpg
      selsearch detector eval val.json --coco instances_val.json --json
    """
    from selsearch_cli.detector.assessment import assess
    from selsearch_cli.detector.detections import read_detections
    from selsearch_cli.detector.samples import image_paths, open_annotations

    _check_pictures(plot, pictures)
    dataset = open_annotations(voc, split, coco)
    paths = image_paths(dataset, images) if pictures else []
    assessment = assess(read_detections(detections), dataset, classes)
    click.echo(json.dumps(assessment.summary()) if as_json else assessment.table())
    if plot or pictures:
        from selsearch_cli.detector import figures
        from selsearch_cli.view.drawing import save_picture

        if plot:
            save_picture(plot, figures.precision_plot(assessment.curves))
        if pictures:
            save_picture(pictures, figures.best_by_class(assessment, paths))


@command.command()
@_detections
@options.inputs
@options.output("The picture to make.")
@click.option(
    "--min-score", type=float, help="Draw none that score less.  [default: -0.2, or the best one]"
)
@click.option(
    "--count", type=click.IntRange(1, 400), default=20, show_default=True, help="Images to draw."
)
def show(
    detections: Path, inputs: tuple[Path, ...], output: Path, min_score: float | None, count: int
) -> None:
    """Draw the images with the best-scoring detections, or a single image.

    \b
    Examples:
      selsearch detector show detections.json photos/ -o best.jpg
      selsearch detector show detections.json photos/0001.jpg --min-score -1 -o 0001.png
    """
    from selsearch_cli.detector.detections import read_detections
    from selsearch_cli.detector.figures import best_images
    from selsearch_cli.sources.listing import list_images
    from selsearch_cli.view.drawing import save_picture

    _check_pictures(output)
    file, listing = read_detections(detections), list_images(inputs)
    save_picture(output, best_images(file, listing, min_score, count))
    log.info("Wrote %s.", output)


@command.command()
@_model
@options.voc
@_split
@options.coco
@_images
@_proposals
@_plot
@options.jobs
@options.as_json
def curve(
    model: Path,
    voc: Path | None,
    split: str | None,
    coco: Path | None,
    images: Path | None,
    proposals: Path | None,
    plot: Path | None,
    jobs: int | None,
    as_json: bool,
) -> None:
    """Measure mAP against the number of proposals, with and without the true boxes added.

    \b
    Examples:
      selsearch detector curve model.h5 --voc VOC2007 --split val --plot curve.png
      selsearch detector curve model.h5 --voc VOC2007 --split val --proposals quality.h5
    """
    from selsearch_cli.detector.assessment import by_proposal_count
    from selsearch_cli.detector.model import load_detector
    from selsearch_cli.detector.samples import annotated_samples, open_annotations

    _check_pictures(plot)
    detector, stored = load_detector(model), _opened(proposals)
    samples = annotated_samples(open_annotations(voc, split, coco), images, stored)
    points = by_proposal_count(detector, samples, stored, jobs)
    if as_json:
        click.echo(json.dumps({"images": len(samples), "curve": points}))
    else:
        click.echo("proposals    mAP  with true boxes")
        for point in points:
            click.echo("{proposals:9,.0f}  {map:.3f}  {map_with_truth:15.3f}".format_map(point))
    if plot:
        from selsearch_cli.detector.figures import proposal_count_plot
        from selsearch_cli.view.drawing import save_picture

        save_picture(plot, proposal_count_plot(points))


@command.command("config")
@click.argument("preset", default="default")
def print_config(preset: str) -> None:
    """Print a preset (default, paper) to start from.

    \b
    Example:
      selsearch detector config > mine.yaml
    """
    from selsearch_cli._support.checked_yaml import find_config
    from selsearch_cli.detector.config import PRESETS

    click.echo(find_config(preset, PRESETS).read_bytes(), nl=False)


def _opened(proposals: Path | None) -> Any:
    from selsearch_cli.store.reader import open_proposals

    return proposals and click.get_current_context().with_resource(open_proposals(proposals))


def _check_pictures(*paths: Path | None) -> None:
    for path in filter(None, paths):
        from selsearch_cli.view.drawing import check_picture_path

        check_picture_path(path)
