"""`selsearch detector`"""

from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.help_layout import Group

_model = click.argument("model", type=options.PATH, metavar="MODEL.h5")
_detections = click.argument("detections", type=options.FILE, metavar="DETECTIONS.json")
_images = click.option(
    "--images", type=options.IMAGES, help="The folder of the images.  [default: VOC's JPEGImages]"
)
_proposals = click.option(
    "--proposals",
    type=options.FILE,
    callback=lambda _context, _option, path: options.opened(path),
    help="Take boxes from this output of `selsearch run`.",
)
_classes = click.option(
    "--classes",
    metavar="A,B",
    default="",
    callback=lambda _context, _option, text: list(filter(None, map(str.strip, text.split(",")))),
    help="Only these classes.",
)


@click.group("detector", cls=Group)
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
@options.annotations()
@_images
@options.output("The model file to make.")
@options.config("A preset (default, paper) or a YAML file.", default="default")
@_classes
@_proposals
@options.jobs
@options.seed
@options.allow_failures
@options.overwrite
def train(config: Any, seed: int | None, **given: Any) -> Any:
    """Learn a detector from annotated images.

    Repeat the command to carry on after an interruption. Exit status 3 means that the model was
    written, but without some images that could not be used.

    \b
    Examples:
      selsearch detector train --voc VOC2007 --split train -o model.h5
      selsearch detector train --coco train.json --images train/ -o model.h5
    """
    config = options.call("detector.config.load_detector_config", source=config, seed=seed)
    return options.call("detector.training.train_detector", config=config, **given)


@command.command()
@_model
@options.listing
@options.results
@click.option(
    "--top", metavar="N", type=click.IntRange(min=1), help="Detections per image.  [default: 100]"
)
@click.option("--min-score", metavar="S", type=float, help="Leave out detections that score less.")
@click.option(
    "--min-confidence", metavar="C", type=click.FloatRange(0, 1),
    help="Leave out those less likely to be right.  [default: 0.5 for a data set]",
)  # fmt: skip
@_proposals
@options.jobs
@options.allow_failures
@options.overwrite
def run(**given: Any) -> Any:
    """Find objects in images with a trained model.

    The output is a list of {"image", "label", "score", "box", "confidence"}. Each image gets its
    best 100 detections, of which most are wrong: average precision needs the doubtful ones too.
    The confidence is the chance that one is right. Repeat the command to carry on after an
    interruption.

    \b
    Examples:
      selsearch detector run model.h5 photos/ --min-confidence 0.5 -o sure.json
      selsearch detector run model.h5 JPEGImages --list val.txt -o val.json
      selsearch detector run model.h5 val/ --format coco --coco v.json -o r.json
      selsearch detector run model.h5 photos/ --format yolo -o dataset/
    """
    return options.call("detector.running.run_detector", **given)


@command.command("eval")
@_detections
@options.annotations()
@_classes
@options.plot
@options.overwrite
@click.option("--pictures", type=options.OUTPUT_FILE, help="Draw each class's best detections.")
@_images
@options.as_json
def evaluate(**given: Any) -> Any:
    """Measure average precision, by VOC's 11-point and all-points rules.

    A detection is right if it overlaps an object of its class by 0.5 or more, and is that object's
    best. Difficult and crowd objects count neither way. The file is from `detector run`, or holds
    any detector's COCO results.

    \b
    Examples:
      selsearch detector eval val.json --voc VOC2007 --split val --plot pr.png
      selsearch detector eval results.json --coco instances_val.json --json
    """
    return options.call("detector.evaluate.evaluate_detections", **given)


@command.command()
@_detections
@options.listing
@options.output("The picture to make.")
@click.option("--min-score", metavar="S", type=float, help="Draw none that score less.")
@click.option(
    "--min-confidence", metavar="C", type=click.FloatRange(0, 1),
    help="Draw none that are less likely.  [default: 0.3, or the best one]",
)  # fmt: skip
@click.option(
    "--count", metavar="N", type=click.IntRange(1, 400), default=20, show_default=True,
    help="Images to draw.",
)  # fmt: skip
@options.overwrite
def show(**given: Any) -> Any:
    """Draw the images with the likeliest detections, or a single image.

    \b
    Examples:
      selsearch detector show detections.json photos/ -o best.jpg
      selsearch detector show detections.json cat.jpg --min-score -1 -o cat.png
    """
    return options.call("detector.evaluate.show_detections", **given)


@command.command()
@_model
@options.annotations()
@_images
@_proposals
@options.plot
@options.overwrite
@options.jobs
@options.allow_failures
@options.as_json
def curve(**given: Any) -> Any:
    """Measure mAP against the number of proposals.

    A second curve has the true boxes added to the proposals.

    \b
    Examples:
      selsearch detector curve model.h5 --voc VOC2007 --split val --plot map.png
      selsearch detector curve model.h5 --voc VOC2007 --proposals quality.h5
    """
    return options.call("detector.evaluate.proposal_curve", **given)


@command.command("config")
@click.argument("preset", default="default")
def print_config(preset: str) -> Any:
    """Print a preset (default, paper) to start from.

    \b
    Example:
      selsearch detector config > mine.yaml
    """
    config = options.call("detector.config.load_detector_config", source=preset)
    click.echo(config.file.read_bytes(), nl=False)
