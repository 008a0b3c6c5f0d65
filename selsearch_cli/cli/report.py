"""`selsearch report`."""

import logging
from pathlib import Path

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.show import image_folder

log = logging.getLogger(__name__)


@click.command("report")
@click.argument("proposals", type=options.PATH, metavar="FILE.h5")
@options.output("The HTML page.")
@options.voc
@options.coco
@image_folder
@options.seed
@options.overwrite
def command(
    proposals: Path,
    output: Path,
    voc: Path | None,
    coco: Path | None,
    images: Path | None,
    seed: int | None,
    overwrite: bool,
) -> None:
    """Write one HTML page that shows what a run found.

    It has the settings, the counts, the failures, plots of box sizes, and a sample of images with
    a slider for the number of boxes. Annotations add recall curves and the worst misses.

    \b
    Examples:
      selsearch report photos.h5 -o report.html
      selsearch report voc.h5 --voc VOC2007 -o report.html
    """
    from selsearch_cli._support.guard import check_output
    from selsearch_cli.annotations.opening import open_dataset
    from selsearch_cli.store.reader import open_proposals
    from selsearch_cli.view.report import OPENING, write_report

    check_output(output, OPENING, "a report", [proposals, coco], overwrite)
    with open_proposals(proposals) as file:
        dataset = open_dataset(voc, coco) if voc or coco else None
        write_report(file, output, dataset, images, seed or 0)
    log.info("Wrote %s.", output)
