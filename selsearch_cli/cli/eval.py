"""`selsearch eval`."""

from pathlib import Path
from typing import Any

import click

from selsearch_cli.cli import options


@click.command("eval")
@click.argument("files", nargs=-1, required=True, type=options.PATH, metavar="FILE.h5...")
@options.annotations()
@click.option("--regions", is_flag=True, help="Score every stored region against object masks.")
@click.option(
    "--pool", "combine", is_flag=True, help="Score the files as one set, not side by side."
)
@options.include_ignored
@options.moved_images
@options.plot
@options.overwrite
@options.as_json
def command(files: tuple[Path, ...], images: Path | None, **given: Any) -> Any:
    """Measure how well proposals cover annotated objects.

    Each object takes the box that overlaps it most. MABO is that overlap, averaged within each
    class and then over classes. Recall is the share of objects with an overlap of 0.5 or more.
    AR@n is recall with the first n boxes, averaged over the thresholds 0.50, 0.55 ... 0.95.

    \b
    Examples:
      selsearch eval proposals.h5 --voc VOC2007
      selsearch eval fast.h5 quality.h5 --coco instances.json --plot recall.png
      selsearch eval proposals.h5 --voc VOC2007 --regions --json
    """
    opened = [options.opened(path, images) for path in files]
    return options.call("evaluation.evaluate.evaluate", files=opened, **given)
