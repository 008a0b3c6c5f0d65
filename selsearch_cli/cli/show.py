"""`selsearch show`"""

from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.help_layout import Command


@click.command("show", cls=Command)
@options.proposals_file
@click.argument("name", metavar="IMAGE")
@options.output("The picture: .png, .jpg or .webp.")
@options.selection
@click.option("--window", metavar="X0,Y0,X1,Y1", help="Show only this part, at full size.")
@click.option("--outlines", is_flag=True, help="Draw the outlines that `export` gives the boxes.")
@click.option(
    "--masks", "--regions", is_flag=True, help="Draw each box's region in a panel of its own."
)
@click.option("--levels", is_flag=True, help="Draw one hierarchy, from fine to coarse.")
@click.option(
    "--hierarchy", metavar="N", type=click.IntRange(min=0),
    help="Which hierarchy, from 0. Implies --levels.",
)  # fmt: skip
@options.annotations(required=False)
@options.overwrite
def command(**given: Any) -> Any:
    """Draw one image with its boxes, its regions or a hierarchy.

    IMAGE is its name in the file, or its path. Without --top it draws 20 boxes, all that pass
    --min-confidence, or 12 masks. Given annotations, it draws each object in green and its best
    box in red, with their overlap.

    \b
    Examples:
      selsearch show photos.h5 cat.jpg --top 10 -o boxes.png
      selsearch show photos.h5 cat.jpg --top 3 --outlines -o objects.png
      selsearch show photos.h5 cat.jpg --masks -o masks.png
      selsearch show photos.h5 cat.jpg --levels -o levels.png
      selsearch show city.h5 north.tif --window 0,0,1200,900 -o part.png
      selsearch show voc.h5 000005 --voc VOC2007 -o best.png
    """
    return options.call("view.show.show", **given)
