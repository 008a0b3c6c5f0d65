"""`selsearch parts`"""

import json
import logging
from pathlib import Path

import click

from selsearch_cli.cli import options

log = logging.getLogger(__name__)

MOST_EXAMPLES = 2000  # from each folder
MOST_SHOWN = 100

_object_folder = click.argument("object_folder", metavar="OBJECT_DIR", type=options.FOLDER)
_background = click.option(
    "--background", type=options.FOLDER, required=True, help="Images without the object."
)
_appearance = click.option(
    "--appearance",
    type=click.Choice(["topic", "gaussian"], case_sensitive=False),
    default="topic",
    show_default=True,
    help="A part's looks: a mix of visual words, or one Gaussian.",
)
_inference = click.option(
    "--inference",
    type=click.Choice(["variational", "exact"], case_sensitive=False),
    default="variational",
    show_default=True,
    help="The learner: mean-field, or the slower exact EM.",
)
_model = click.argument("model_path", metavar="MODEL.h5", type=options.PATH)


@click.group("parts")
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
def train_command(
    object_folder: Path,
    background: Path,
    output: Path,
    appearance: str,
    inference: str,
    max_images: int,
    seed: int | None,
    jobs: int | None,
    allow_failures: bool,
    overwrite: bool,
) -> None:
    """Learn a model from images that hold the object somewhere, and images that do not.

    The object should face one way, and fill about the same share of each image. Give a hundred
    or more images of each kind.

    \b
    Examples:
      selsearch parts train faces/ --background other/ -o faces.h5
      selsearch parts train cars/ --background roads/ -o cars.h5 --inference exact --seed 1
    """
    from selsearch_cli._support.guard import check_replaceable
    from selsearch_cli.parts.folders import Reader, list_examples, read_examples
    from selsearch_cli.parts.model import Recipe, train
    from selsearch_cli.parts.storage import KIND, save_model

    recipe, reader = Recipe(appearance, inference, seed or 0), Reader(jobs)
    listings = list_examples(object_folder, background, max_images, recipe.seed)
    check_replaceable(output, KIND, listings[0].paths + listings[1].paths, overwrite)
    examples = read_examples(*listings, recipe.seed, reader)
    model = train(examples.objects, examples.background, recipe)
    save_model(output, model)
    log.info(
        "Learnt in %d rounds; %d of the %d parts make up the object. Wrote %s.",
        len(model.free_energy), model.is_object.sum(), len(model.is_object), output,
    )  # fmt: skip
    click.get_current_context().exit(reader.exit_status(allow_failures))


@command.command("run")
@_model
@options.inputs
@options.output("The JSON file to write.")
@click.option(
    "--box",
    type=click.Choice(["parts", "search"], case_sensitive=False),
    default="parts",
    show_default=True,
    help="The box around the parts, or the Selective Search box closest to it.",
)
@options.image_list
@options.jobs
@options.allow_failures
@options.overwrite
def run_command(
    model_path: Path,
    inputs: tuple[Path, ...],
    output: Path,
    box: str,
    image_list: Path | None,
    jobs: int | None,
    allow_failures: bool,
    overwrite: bool,
) -> None:
    """Say for each image whether the object is there, and where.

    The output is a list of {"image", "score", "present", "centre", "box"}, in full-size pixels.

    \b
    Examples:
      selsearch parts run faces.h5 photos/ -o found.json
      selsearch parts run faces.h5 photos/ --list test.txt --box search -o found.json
    """
    from selsearch_cli._support.guard import check_output
    from selsearch_cli.parts.folders import RESULTS_OPENING, Reader, write_findings
    from selsearch_cli.parts.storage import load_model
    from selsearch_cli.sources.listing import list_images

    model, listing, reader = load_model(model_path), list_images(inputs, image_list), Reader(jobs)
    sources = [model_path, image_list, *listing.paths]
    check_output(output, RESULTS_OPENING, "a list of findings", sources, overwrite)
    write_findings(model, listing, output, box == "search", reader)
    click.get_current_context().exit(reader.exit_status(allow_failures))


@command.command("show")
@_model
@options.inputs
@options.output("The picture to write: .png, .jpg or .webp.")
@click.option("--patches", is_flag=True, help="Instead, each part's best patches in all images.")
@click.option(
    "--count",
    type=click.IntRange(1, MOST_SHOWN),
    default=12,
    show_default=True,
    help="Images to draw, evenly spread over the inputs.",
)
@options.image_list
@options.jobs
@options.allow_failures
@options.overwrite
def show_command(
    model_path: Path,
    inputs: tuple[Path, ...],
    output: Path,
    patches: bool,
    count: int,
    image_list: Path | None,
    jobs: int | None,
    allow_failures: bool,
    overwrite: bool,
) -> None:
    """Draw the object's parts (green), its keypoints and box (blue) and other keypoints (red).

    \b
    Examples:
      selsearch parts show faces.h5 photos/ -o found.png
      selsearch parts show faces.h5 faces/ --patches -o parts.png
    """
    from selsearch_cli._support.guard import check_not_input
    from selsearch_cli.parts.folders import Reader
    from selsearch_cli.parts.pictures import findings_sheet, patches_sheet
    from selsearch_cli.parts.storage import load_model
    from selsearch_cli.sources.listing import list_images
    from selsearch_cli.view.drawing import check_picture_path, save_picture

    model, paths = load_model(model_path), list_images(inputs, image_list).paths
    check_not_input(output, [model_path, image_list, *paths])
    check_picture_path(output, overwrite)
    reader = Reader(jobs)
    if patches:
        picture = patches_sheet(model, paths, reader)
    else:
        picture = findings_sheet(model, paths[:: max(1, len(paths) // count)][:count], reader)
    save_picture(output, picture, overwrite)
    log.info("Wrote %s.", output)
    click.get_current_context().exit(reader.exit_status(allow_failures))


@command.command("eval")
@_object_folder
@_background
@click.option("--boxes", type=options.FILE, help="True boxes, as CSV: file,x0,y0,x1,y1.")
@_appearance
@_inference
@click.option(
    "--splits", type=click.IntRange(1, 1000), default=10, show_default=True, help="Half splits."
)
@click.option(
    "--shuffle",
    is_flag=True,
    help="Split the object images at random, not in name order. Only if no two are near copies.",
)
@options.max_images(MOST_EXAMPLES)
@options.seed
@options.jobs
@options.allow_failures
@options.as_json
def eval_command(
    object_folder: Path,
    background: Path,
    boxes: Path | None,
    appearance: str,
    inference: str,
    splits: int,
    shuffle: bool,
    max_images: int,
    seed: int | None,
    jobs: int | None,
    allow_failures: bool,
    as_json: bool,
) -> None:
    """Learn from half of the images and test on the rest, several times.

    Background images are cropped and scaled to sizes drawn from the object images, so that shape
    cannot raise the score. With --boxes, localisation is measured too.

    \b
    Examples:
      selsearch parts eval faces/ --background other/ --boxes faces.csv
      selsearch parts eval bikes/ --background other/ --shuffle --splits 20 --json
    """
    from selsearch_cli.parts.evaluation import as_table, evaluate, half_splits
    from selsearch_cli.parts.folders import Reader, list_examples, read_examples
    from selsearch_cli.parts.model import Recipe
    from selsearch_cli.parts.truth import read_boxes, truth_for

    recipe, reader = Recipe(appearance, inference, seed or 0), Reader(jobs)
    listings = list_examples(object_folder, background, max_images, recipe.seed)
    true_boxes = read_boxes(boxes, listings[0].names) if boxes else None
    examples = read_examples(*listings, recipe.seed, reader)
    truth = truth_for(examples, true_boxes, jobs) if true_boxes else None
    n_objects, n_background = len(examples.names), len(examples.background.sizes)
    halves = half_splits(n_objects, n_background, splits, recipe.seed, shuffle)
    summary = evaluate(examples.objects, examples.background, recipe, halves, truth, jobs)
    if as_json:
        counts = {"images": n_objects, "background_images": n_background, "splits": splits}
        click.echo(json.dumps(counts | recipe._asdict() | summary))
    else:
        click.echo(f"{n_objects:,} object and {n_background:,} background images, {splits} splits")
        click.echo(as_table(summary))
    click.get_current_context().exit(reader.exit_status(allow_failures))
