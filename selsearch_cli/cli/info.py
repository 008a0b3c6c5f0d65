"""`selsearch info`"""

from pathlib import Path
from typing import Any

import click

from selsearch_cli.cli import options
from selsearch_cli.cli.help_layout import Command


@click.command("info", cls=Command)
@click.argument("path", type=options.PATH, metavar="FILE.h5")
@options.as_json
def command(path: Path) -> Any:
    """Show a proposals file's counts, settings and failed images.

    \b
    Examples:
      selsearch info proposals.h5
      selsearch info proposals.h5 --json | jq .failures
    """
    return options.call("store.summary.describe", file=options.opened(path))
