"""`selsearch info`"""

import json
from pathlib import Path

import click

from selsearch_cli.cli import options


@click.command("info")
@click.argument("path", type=options.PATH, metavar="FILE.h5")
@options.as_json
def command(path: Path, as_json: bool) -> None:
    """Show a proposals file's counts, settings and failed images.

    \b
    Examples:
      selsearch info proposals.h5
      selsearch info proposals.h5 --json | jq .failures
    """
    from selsearch_cli.store.reader import open_proposals
    from selsearch_cli.store.summary import describe, summarise

    with open_proposals(path) as file:
        click.echo(json.dumps(summarise(file), indent=2) if as_json else describe(file))
