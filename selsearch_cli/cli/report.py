"""`selsearch report`"""

from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.help_layout import Command


@click.command("report", cls=Command)
@options.proposals_file
@options.output("The HTML page.")
@options.annotations(required=False)
@options.seed
@options.overwrite
def command(**given: Any) -> Any:
    """Write one HTML page that shows what a run found.

    It has the counts, the failures, plots of box sizes, and a sample of images with their boxes
    and masks. Its sliders try out the options that choose boxes for `export`. Annotations add
    recall curves, and missed objects of each size.

    \b
    Examples:
      selsearch report photos.h5 -o report.html
      selsearch report voc.h5 --voc VOC2007 -o report.html
    """
    return options.call("view.report.report", **given)
