"""`selsearch export`."""

from typing import Any

import click

from selsearch_cli.cli import options


class _WithFormats(click.Command):
    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from selsearch_cli.export.formats import FORMATS  # too slow for every command's --help

        super().format_help_text(ctx, formatter)
        with formatter.section("Formats, and how each finds an image"):
            formatter.write_dl(
                [
                    (name, one.help + f" (needs {one.needs})" * bool(one.needs))
                    for name, one in FORMATS.items()
                ]
            )


@click.command("export", cls=_WithFormats)
@options.proposals_file
@click.option("--format", required=True, metavar="NAME", help="One of the formats above.")
@options.output("The file to write; for detreg, a folder.", options.PATH)
@options.image_list
@options.annotations(required=False)
@options.top
@options.overwrite
@options.allow_failures
def command(**given: Any) -> Any:
    """Write the boxes in the form that a training framework loads.

    Give the list or the annotations that the loader will read: it sets the images, their order
    and their ids. An image that failed keeps its place, with no boxes.

    \b
    Examples:
      selsearch export train.h5 --format detectron2 --coco train.json -o train.pkl
      selsearch export voc.h5 --format fast-rcnn --list trainval.txt -o voc.mat
      selsearch export photos.h5 --format csv --top 100 -o boxes.csv
    """
    return options.call("export.writing.export_proposals", **given)
