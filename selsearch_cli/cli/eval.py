"""`selsearch eval`"""

from pathlib import Path
from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.help_layout import Command


def _counts(_context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[int]:
    count = click.IntRange(1, 10**9)
    return [count(word, option) for text in given for word in text.replace(",", " ").split()]


@click.command("eval", cls=Command)
@click.argument("files", nargs=-1, required=True, type=options.PATH, metavar="FILE.h5...")
@options.annotations()
@click.option("--regions", is_flag=True, help="Score regions against masks, instead of boxes.")
@click.option(
    "--pool", "combine", is_flag=True, help="Score the files as one set, not side by side."
)
@options.selection
@click.option(
    "--at", metavar="N,...", multiple=True, callback=_counts,
    help="Give AR@N and precision for these N too.",
)  # fmt: skip
@options.moved_images
@options.plot
@options.overwrite
@options.as_json
def command(files: tuple[Path, ...], images: str | None, **given: Any) -> Any:
    """Measure how well proposals cover annotated objects.

    Each object takes the box that overlaps it most (IoU). Several files are compared side by side.
    A .json file holds another method's boxes, as COCO results.

    \b
      MABO       that overlap, averaged in each class and then over classes
      recall     the share of objects with an overlap of 0.5 or more
      AR@N       recall with the first N boxes, averaged over IoU 0.5 to 0.95
      precision  the share of boxes that are the first to find an object

    \b
    Examples:
      selsearch eval proposals.h5 --voc VOC2007
      selsearch eval fast.h5 quality.h5 --coco val.json --plot recall.png
      selsearch eval proposals.h5 --voc VOC2007 --regions --json
      selsearch eval proposals.h5 theirs.json --coco val.json
      selsearch eval proposals.h5 --yolo data.yaml --max-overlap 0.3 --top 5
    """
    opened = [
        path if path.suffix.lower() == ".json" else options.opened(path, images) for path in files
    ]
    return options.call("evaluation.evaluate.evaluate", files=opened, **given)
