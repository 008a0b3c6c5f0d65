"""`selsearch tune`"""

from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.help_layout import Command


@click.command("tune", cls=Command)
@options.listing
@options.annotations()
@options.output("The config to write.")
@click.option(
    "--grid",
    metavar="PRESET|FILE",
    help="A config whose strategies are the candidates.  [default: 1,344 built in]",
)
@options.object_size
@click.option(
    "--objective",
    type=click.Choice(["mabo", "ar"], case_sensitive=False),
    default="mabo",
    show_default=True,
    help="What to raise: mean best overlap, or average recall.",
)
@click.option(
    "--max-boxes", metavar="N", type=click.IntRange(min=1),
    help="Budget of boxes per image, on average.  "
    "[default: 2500, more for tiled images; none with --max-ms]",
)  # fmt: skip
@click.option(
    "--max-ms", metavar="MS", type=click.FloatRange(min=0, min_open=True),
    help="Budget of milliseconds per image, on one core of this machine.",
)  # fmt: skip
@options.max_images(500)
@options.seed
@options.jobs
@options.allow_failures
@options.overwrite
def command(**given: Any) -> Any:
    """Find the best strategies for your images, within a budget.

    It needs annotated images, and writes a config for `run -c`. A fifth of the images is held out,
    and the result is scored on them beside the default preset.

    \b
    Examples:
      selsearch tune photos/ --coco instances.json -o mine.yaml
      selsearch tune photos/ --voc labels/ --max-ms 10 -o quick.yaml
      selsearch run photos/ -c mine.yaml -o proposals.h5
    """
    return options.call("tuning.tune.tune", **given)
