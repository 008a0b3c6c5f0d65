"""`selsearch merge`"""

from typing import Any

import click

from selsearch_cli.cli import options


@click.command("merge", short_help="Join the shards of a run into one file.")
@click.argument("shards", nargs=-1, required=True, type=options.PATH, metavar="SHARD.h5...")
@options.output("The HDF5 file to make.")
@options.jobs
@options.allow_failures
@click.option("--prune", is_flag=True, help="Drop images of an old output that the shards lack.")
@options.overwrite
def command(**given: Any) -> Any:
    """Join the shards of a run into the file that one run would have made.

    Every shard must be given once, and all must have the same settings and listing. The output
    does not need the shards afterwards.

    \b
    Example:
      selsearch merge shards/*.h5 -o proposals.h5
    """
    return options.call("runs.merge.merge", **given)
