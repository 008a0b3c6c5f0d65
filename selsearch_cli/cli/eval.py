"""`selsearch eval`."""

from pathlib import Path
from typing import Any

import click

from selsearch_cli.cli import options


def _counts(_context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[int]:
    count = click.IntRange(1, 10**9)
    return [count(word, option) for text in given for word in text.replace(",", " ").split()]


@click.command("eval")
@click.argument(
    "files", nargs=-1, required=True, type=options.PATH, metavar="FILE.h5|RESULTS.json..."
)
@options.annotations()
@click.option("--regions", is_flag=True, help="Score every stored region against object masks.")
@click.option(
    "--pool", "combine", is_flag=True, help="Score the files as one set, not side by side."
)
@options.selection
@click.option(
    "--at", metavar="N,...", multiple=True, callback=_counts,
    help="Give AR and precision with these numbers of boxes too.",
)  # fmt: skip
@options.moved_images
@options.plot
@options.overwrite
@options.as_json
def command(files: tuple[Path, ...], images: str | None, **given: Any) -> Any:
    """Measure how well proposals cover annotated objects.

    Each object takes the box that overlaps it most. MABO is that overlap, averaged within each
    class and then over classes. Recall is the share of objects with an overlap of 0.5 or more.
    AR@n is recall with the first n boxes, averaged over the thresholds 0.50, 0.55 ... 0.95.
    Precision is the share of boxes that find an object which no better box has found.

    A .json file holds another method's boxes, as COCO results.

    \b
    Examples:
      selsearch eval proposals.h5 --voc VOC2007
      selsearch eval fast.h5 quality.h5 --coco instances.json --plot recall.png
      selsearch eval proposals.h5 --voc VOC2007 --regions --json
      selsearch eval proposals.h5 theirs.json --coco instances.json
      selsearch eval proposals.h5 --yolo data.yaml --split val --max-overlap 0.3 --top 5
    """
    opened = [
        path if path.suffix.lower() == ".json" else options.opened(path, images) for path in files
    ]
    return options.call("evaluation.evaluate.evaluate", files=opened, **given)
