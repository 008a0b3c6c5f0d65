"""`selsearch export`."""

import logging
from pathlib import Path
from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.show import image_folder

log = logging.getLogger(__name__)

# The keys of `export.formats.FORMATS`, which is too slow to import for --help.
FORMAT_NAMES = (
    "detectron2", "detectron", "wetectron", "fast-rcnn", "mmdet2", "mmdet3",
    "detreg", "soco", "orl", "coco", "csv",
)  # fmt: skip


@click.command("export")
@click.argument("proposals", type=options.PATH, metavar="FILE.h5")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(FORMAT_NAMES, case_sensitive=False),
    required=True,
    metavar="NAME",
    help="One of the formats above.",
)
@options.output("The file to write; for detreg, a folder.", options.PATH)
@options.image_list
@options.coco
@options.top
@image_folder
@options.overwrite
@options.allow_failures
def command(
    proposals: Path, format_name: str, output: Path, allow_failures: bool, **choices: Any
) -> None:
    """Write the boxes in the form that a training framework loads.

    Give the list or the COCO file that the loader will read: it sets the images, their order
    and their ids. An image that failed keeps its place, with no boxes.

    \b
    Format      Writes  Matches images by     Needs
    detectron2  .pkl    id                    --coco or --list
    detectron   .pkl    id (also for PCL)     --coco or --list
    wetectron   .pkl    id                    --coco or --list
    fast-rcnn   .mat    position              --coco or --list
    mmdet2      .pkl    position              --coco or --list
    mmdet3      .pkl    folder and file name
    detreg      folder  name
    soco        .json   name
    orl         .json   position              --coco or --list
    coco        .json   id                    --coco
    csv         .csv    path

    \b
    Examples:
      selsearch export train.h5 --format detectron2 --coco train.json -o train.pkl
      selsearch export voc.h5 --format fast-rcnn --list trainval.txt -o voc.mat
      selsearch export photos.h5 --format csv --top 100 -o boxes.csv
    """
    from selsearch_cli.export.writing import export
    from selsearch_cli.parallel.failures import report_failures
    from selsearch_cli.store.reader import open_proposals
    from selsearch_cli.store.summary import count

    with open_proposals(proposals) as file:
        done = export(file, format_name, output, **choices)
    counts = count(done.n_images, "image"), count(done.n_boxes, "box", "boxes")
    log.info("Wrote %s: %s, %s.", output, *counts)
    click.get_current_context().exit(report_failures(done.failures, done.n_images, allow_failures))
