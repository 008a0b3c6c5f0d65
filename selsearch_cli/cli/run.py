"""`selsearch run`"""

import re
from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.help_layout import Command
from selsearch_cli.config import DEFAULT_PRESET, KEPT, RANKS, given, load_config

_CONFIG_KEYS = ("top", "seed", "rank", "model", "regions", "bands", "object_size")


def _shard(_context: click.Context, _option: click.Option, text: str | None) -> Any:
    if text is None:
        return None
    parts = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not parts or int(parts[1]) >= int(parts[2]):
        raise click.BadParameter(f"'{text}' is not I/N with I from 0 to N - 1, such as 0/8.")
    return int(parts[1]), int(parts[2])


@click.command("run", cls=Command)
@options.inputs
@options.output("The HDF5 file to make, or to bring up to date.")
@options.config("A preset (see `selsearch config`) or a YAML file.", default=DEFAULT_PRESET)
@click.option(
    "--top", metavar="N", type=click.IntRange(min=1),
    help="Keep each image's first N boxes.  [default: the config's]",
)  # fmt: skip
@options.object_size
@click.option(
    "--full-resolution", is_flag=True, help="Do not reduce large images. This takes longer."
)
@click.option(
    "--rank",
    type=click.Choice(RANKS, case_sensitive=False),
    help="How to order them. The last two were trained on box labels.  [default: the config's]",
)
@click.option("--model", type=options.FILE, help="Order them with a model from `ranker train`.")
@click.option(
    "--regions",
    type=click.Choice(("all", KEPT), case_sensitive=False),
    help="Store all regions, or only the masks of the --top boxes.  [default: all]",
)
@click.option("--no-regions", is_flag=True, help="Store boxes only: a far smaller file, no masks.")
@click.option(
    "--bands",
    metavar="R,G,B",
    help="The bands to search, counted from 1. One band is grey.  [default: 1,2,3]",
)
@options.image_list
@options.every
@options.column
@click.option(
    "--shard", metavar="I/N", callback=_shard, help="Only part I of N, from 0. See `merge`."
)
@options.jobs
@click.option("--scheduler", metavar="ADDRESS", help="Send the work to this Dask scheduler.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 1_000_000),
    help="Give up on an image after this long.  [default: 300, more for heavy configs]",
)
@options.seed
@options.allow_failures
@click.option("--prune", is_flag=True, help="Drop stored images that the inputs now lack.")
@options.overwrite
def command(
    inputs: tuple[str, ...], config: str, no_regions: bool, full_resolution: bool, **how: Any
) -> Any:
    """Find ranked boxes and regions, and store them in an HDF5 file.

    An INPUT is a folder, searched recursively; an image; a tar, zip, Parquet or video file; or a
    quoted pattern or a URL of these. Repeat the command to carry on after an interruption, or to
    add new and changed images. Exit status 3 means that the file was written but some images
    failed.

    \b
    To get:
      fewer boxes    --top 100, since the best come first
      larger boxes   --object-size 100:600, or a higher min_side in a config
      smaller boxes  --object-size 10:60, or --full-resolution in large images
      more speed     -c turbo

    \b
    Examples:
      selsearch run photos/ -o proposals.h5
      selsearch run photos/ -c quality --top 2000 --no-regions -o boxes.h5
      selsearch run aerial/ --object-size 30:120 -o cars.h5
      selsearch run VOC2007/JPEGImages --list val.txt -o val.h5
      selsearch run 's3://sets/train-{000..511}.tar' --shard 3/64 -o 3.h5
    """
    changes = given(**{key: how.pop(key) for key in _CONFIG_KEYS})
    if no_regions:
        if "regions" in changes:
            raise click.UsageError("Give --regions or --no-regions, not both.")
        changes["regions"] = False
    if full_resolution:
        changes["max_megapixels"] = None
    search = load_config(config, **changes)
    choices = {key: how.pop(key) for key in ("image_list", "shard", "every", "column")}
    images = options.list_images(inputs, **choices)
    allowed = click.get_current_context().meta["allow_failures"]
    return options.call("runs.run.run", images=images, config=search, allow_failures=allowed, **how)
