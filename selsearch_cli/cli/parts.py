"""`selsearch parts`"""

from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.help_layout import Group

MOST_EXAMPLES = 2000  # from each folder
MOST_SHOWN = 100

_object_folder = click.argument("objects", metavar="OBJECT_DIR", type=options.IMAGES)
_background = click.option(
    "--background", type=options.IMAGES, required=True, help="Images without the object."
)
_appearance = click.option(
    "--appearance",
    type=click.Choice(["topic", "gaussian"], case_sensitive=False),
    default="topic",
    show_default=True,
    help="A part's appearance: a mix of visual words, or one Gaussian.",
)
_inference = click.option(
    "--inference",
    type=click.Choice(["variational", "exact"], case_sensitive=False),
    default="variational",
    show_default=True,
    help="The learner: mean-field, or the slower exact EM.",
)
_single_view = click.option(
    "--single-view",
    is_flag=True,
    help="As in the paper: one object, of the learnt size and facing. Much faster.",
)
_model = click.argument("model", metavar="MODEL.h5", type=options.PATH)


@click.group("parts", cls=Group)
def command() -> None:
    """Learn to find an object class from images with no boxes.

    \b
    Examples:
      selsearch parts train faces/ --background other/ -o faces.h5
      selsearch parts run faces.h5 photos/ -o found.json
      selsearch parts show faces.h5 photos/ -o found.png
      selsearch parts eval faces/ --background other/ --boxes faces.csv
    """


@command.command("train")
@_object_folder
@_background
@options.output("The model file to write (HDF5).")
@_appearance
@_inference
@options.max_images(MOST_EXAMPLES)
@options.seed
@options.jobs
@options.allow_failures
@options.overwrite
def train_command(**given: Any) -> Any:
    """Learn a model from images with the object, and images without.

    No boxes are needed. The object should face one way, and fill about the same share of each
    image. Give a hundred or more images of each kind.

    \b
    Examples:
      selsearch parts train faces/ --background other/ -o faces.h5
      selsearch parts train cars/ --background roads/ --seed 1 -o cars.h5
    """
    return options.call("parts.commands.train_parts", **given)


@command.command("run")
@_model
@options.listing
@options.results
@click.option(
    "--label", metavar="NAME", help="The class, in other formats.  [default: the model's file name]"
)
@click.option(
    "--top", metavar="N", type=click.IntRange(min=1), help="Objects per image.  [default: 20]"
)
@click.option(
    "--box",
    type=click.Choice(["parts", "search"], case_sensitive=False),
    default="parts",
    show_default=True,
    help="The model's own box, or the Selective Search box closest to it.",
)
@_single_view
@options.jobs
@options.allow_failures
@options.overwrite
def run_command(**given: Any) -> Any:
    """Say for each image whether the object is there, and where.

    It may be anywhere, of any size, and face either way. The output is a list of {"image", "score",
    "present", "centre", "box", "objects"}, in full-size pixels. Repeat the command to carry on
    after an interruption.

    \b
    Examples:
      selsearch parts run faces.h5 photos/ -o found.json
      selsearch parts run faces.h5 photos/ --format yolo --label face -o dataset/
      selsearch parts run bikes.h5 val/ --format coco --coco val.json --label motorcycle -o r.json
    """
    return options.call("parts.running.run_parts", **given)


@command.command("show")
@_model
@options.listing
@options.output("The picture to write: .png, .jpg or .webp.")
@click.option("--patches", is_flag=True, help="Instead, each part's best patches in all images.")
@click.option(
    "--count",
    metavar="N",
    type=click.IntRange(1, MOST_SHOWN),
    default=12,
    show_default=True,
    help="Images to draw, evenly spread over the inputs.",
)
@options.jobs
@options.allow_failures
@options.overwrite
def show_command(**given: Any) -> Any:
    """Draw what a model finds in images.

    An object's parts are green, its keypoints and box blue, and other keypoints red.

    \b
    Examples:
      selsearch parts show faces.h5 photos/ -o found.png
      selsearch parts show faces.h5 faces/ --patches -o parts.png
    """
    return options.call("parts.commands.show_parts", **given)


@command.command("eval")
@_object_folder
@_background
@click.option("--boxes", type=options.FILE, help="True boxes, as CSV: file,x0,y0,x1,y1.")
@_appearance
@_inference
@click.option(
    "--splits", metavar="N", type=click.IntRange(1, 1000), default=10, show_default=True,
    help="How many times to split the images.",
)  # fmt: skip
@click.option(
    "--shuffle",
    is_flag=True,
    help="Split the object images at random, not in name order. Only if no two are near copies.",
)
@_single_view
@options.max_images(MOST_EXAMPLES)
@options.seed
@options.jobs
@options.allow_failures
@options.as_json
def eval_command(**given: Any) -> Any:
    """Learn from half of the images and test on the rest, several times.

    Background images are cropped and scaled to sizes drawn from the object images, so that shape
    cannot raise the score. With --boxes, localisation is measured too.

    \b
    Examples:
      selsearch parts eval faces/ --background other/ --boxes faces.csv
      selsearch parts eval bikes/ --background other/ --shuffle --json
    """
    return options.call("parts.commands.evaluate_parts", **given)
