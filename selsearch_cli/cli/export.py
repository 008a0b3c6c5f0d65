"""`selsearch export`"""

from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.help_layout import Command


class _WithFormats(Command):
    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from selsearch_cli.export.formats import DATASETS, FORMATS  # slow to import

        super().format_help_text(ctx, formatter)
        with formatter.section("Data sets"):
            formatter.write_dl([(name, one.help) for name, one in DATASETS.items()])
        with formatter.section("Proposal files, and how the framework finds an image in each"):
            formatter.write_dl(
                [
                    (name, one.help + f" (needs {one.needs})" * bool(one.needs))
                    for name, one in FORMATS.items()
                ]
            )


@click.command("export", cls=_WithFormats)
@options.proposals_file
@click.option("--format", required=True, metavar="NAME", help="One of the formats above.")
@options.output("The file or the folder to write.", options.PATH)
@options.image_list
@options.annotations(required=False)
@options.selection
@click.option(
    "--masks", metavar="polygons|rle|none", help="The masks of coco-dataset.  [default: polygons]"
)
@click.option(
    "--val-share", metavar="SHARE", type=float,
    help="The share of images that yolo and yolo-seg keep for validation.  [default: 0.1]",
)  # fmt: skip
@options.jobs
@options.overwrite
@options.allow_failures
def command(**given: Any) -> Any:
    """Write a labelled data set, or a framework's proposal file.

    A data set needs no annotations. It takes a few distinct boxes per image, unless you choose
    with the options under "Boxes". Try those with `selsearch show` first.

    For a framework, give the list or the annotations that its loader will read: it sets the images,
    their order and their ids. An image that failed keeps its place, with no boxes.

    \b
    Examples:
      selsearch export photos.h5 --format yolo-seg -o dataset/
      selsearch export photos.h5 --format coco-dataset -o instances.json
      selsearch export val.h5 --format detectron2 --coco val.json -o val.pkl
      selsearch export voc.h5 --format fast-rcnn --list trainval.txt -o voc.mat
      selsearch export photos.h5 --format csv --top 100 -o boxes.csv
    """
    return options.call("export.writing.export_proposals", **given)
