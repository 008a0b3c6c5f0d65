"""`selsearch show`."""

from typing import Any

import click

from selsearch_cli.cli import options


@click.command("show")
@options.proposals_file
@click.argument("name")
@options.output("The picture: .png, .jpg or .webp.")
@options.selection
@click.option("--window", metavar="X0,Y0,X1,Y1", help="Show only this part, at full size.")
@click.option("--outlines", is_flag=True, help="Draw the object in each box, as data sets have it.")
@click.option("--masks", "--regions", is_flag=True, help="Draw the region behind each box.")
@click.option("--levels", is_flag=True, help="Draw one hierarchy, from fine to coarse.")
@click.option(
    "--hierarchy", type=click.IntRange(min=0), help="Which hierarchy, from 0. Implies --levels."
)
@options.annotations(required=False)
@options.overwrite
def command(**given: Any) -> Any:
    """Draw one image with its boxes, its regions or a hierarchy.

    Without --top it draws 20 boxes, all that pass --min-confidence, or 12 masks. Given
    annotations, it draws each object in green and its best box in red, with their overlap.

    \b
    Examples:
      selsearch show photos.h5 trips/0001.jpg --top 10 -o boxes.png
      selsearch show photos.h5 trips/0001.jpg --max-overlap 0.3 --top 3 --outlines -o objects.png
      selsearch show photos.h5 trips/0001.jpg --masks -o masks.png
      selsearch show photos.h5 trips/0001.jpg --levels -o levels.png
      selsearch show city.h5 north.tif --window 4000,0,5200,900 --top 300 -o part.png
      selsearch show voc.h5 000005 --voc VOC2007 -o best.png
    """
    return options.call("view.show.show", **given)
