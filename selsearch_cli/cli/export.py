"""`selsearch export`."""

from typing import Any

import click

from selsearch_cli.cli import options


class _WithFormats(click.Command):
    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from selsearch_cli.export.formats import DATASETS, FORMATS  # slow to import

        super().format_help_text(ctx, formatter)
        with formatter.section("Data sets"):
            formatter.write_dl([(name, one.help) for name, one in DATASETS.items()])
        with formatter.section("Proposals for a framework, and how each finds an image"):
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
    "--masks", metavar="polygons|rle|none", help="How coco-dataset holds them.  [default: polygons]"
)
@click.option(
    "--val-share", metavar="SHARE", type=float,
    help="The images that yolo and yolo-seg keep for validation.  [default: 0.1]",
)  # fmt: skip
@options.jobs
@options.overwrite
@options.allow_failures
def command(**given: Any) -> Any:
    """Write a labelled data set, or the boxes in the form that a framework loads.

    A data set needs no annotations. Unless you select boxes, it takes a few distinct ones per
    image. Try a selection with `selsearch show` first.

    For a framework, give the list or the annotations that its loader will read: it sets the images,
    their order and their ids. An image that failed keeps its place, with no boxes.

    \b
    Examples:
      selsearch export photos.h5 --format yolo-seg --max-overlap 0.3 --top 5 -o dataset/
      selsearch export photos.h5 --format coco-dataset -o instances.json
      selsearch export train.h5 --format detectron2 --coco train.json -o train.pkl
      selsearch export voc.h5 --format fast-rcnn --list trainval.txt -o voc.mat
      selsearch export photos.h5 --format csv --top 100 -o boxes.csv
    """
    return options.call("export.writing.export_proposals", **given)
