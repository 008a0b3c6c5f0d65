"""`selsearch merge`"""

from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.help_layout import Command


@click.command("merge", cls=Command)
@click.argument("shards", nargs=-1, required=True, type=options.PATH, metavar="SHARD.h5...")
@options.output("The HDF5 file to make.")
@options.jobs
@options.allow_failures
@click.option("--prune", is_flag=True, help="Drop images of an old output that the shards lack.")
@options.overwrite
def command(**given: Any) -> Any:
    """Join the files of `run --shard` into one.

    The result is the file that one run would have made, and does not need the shards afterwards.
    Give every shard once. All must come from the same inputs and settings.

    \b
    Example:
      selsearch merge shards/*.h5 -o proposals.h5
    """
    return options.call("runs.merge.merge", **given)
