"""`selsearch show`."""

import logging
from pathlib import Path

import click

from selsearch_cli.cli import options

log = logging.getLogger(__name__)

BOXES, MASKS = 20, 12

image_folder = click.option(
    "--images", type=options.FOLDER, help="The folder of the images, if it has moved."
)


@click.command("show")
@click.argument("proposals", type=options.PATH, metavar="FILE.h5")
@click.argument("name")
@options.output("The picture: .png, .jpg or .webp.")
@options.top
@click.option("--masks", "--regions", is_flag=True, help="Draw the region behind each box.")
@click.option("--levels", is_flag=True, help="Draw one hierarchy, from fine to coarse.")
@click.option(
    "--hierarchy", type=click.IntRange(min=0), help="Which hierarchy, from 0. Implies --levels."
)
@options.voc
@options.coco
@image_folder
@options.overwrite
def command(
    proposals: Path,
    name: str,
    output: Path,
    top: int | None,
    masks: bool,
    levels: bool,
    hierarchy: int | None,
    voc: Path | None,
    coco: Path | None,
    images: Path | None,
    overwrite: bool,
) -> None:
    """Draw one image with its boxes, its regions or a hierarchy.

    Without --top it draws 20 boxes or 12 masks. Given annotations, it draws each object in green
    and the best of all boxes for it in red, with their overlap.

    \b
    Examples:
      selsearch show photos.h5 trips/0001.jpg --top 10 -o boxes.png
      selsearch show photos.h5 trips/0001.jpg --masks -o masks.png
      selsearch show photos.h5 trips/0001.jpg --levels -o levels.png
      selsearch show voc.h5 000005 --voc VOC2007 -o best.png
    """
    from selsearch_cli._support.guard import check_not_input
    from selsearch_cli.errors import UsageError
    from selsearch_cli.store.reader import open_proposals
    from selsearch_cli.view import drawing, pictures
    from selsearch_cli.view.stored_image import StoredImage

    levels = levels or hierarchy is not None
    if masks + levels + bool(voc or coco) > 1:
        raise UsageError("Choose one kind of picture: --masks, --levels, or --voc or --coco.")
    with open_proposals(proposals) as file:
        stored = StoredImage(file, name, images)
        check_not_input(output, [proposals, coco, stored.path])
        drawing.check_picture_path(output, overwrite)
        image = stored.pixels()
        if voc or coco:
            annotated = stored.annotations(voc, coco)
            picture = pictures.best_boxes_picture(image, stored.proposals(top).boxes, annotated)
        elif levels:
            index = pictures.chosen_hierarchy(file.config, hierarchy)
            picture = pictures.levels_picture(image, stored.proposals(), index)
            settings = file.config.hierarchies[index]._asdict().items()
            log.info("Hierarchy %d: %s.", index, ", ".join(f"{k} {v}" for k, v in settings))
        elif masks:
            picture = pictures.masks_picture(image, stored.proposals(top or MASKS))
        else:
            picture = pictures.boxes_picture(image, stored.proposals(top or BOXES).boxes)
    drawing.save_picture(output, picture, overwrite)
    log.info("Wrote %s.", output)
