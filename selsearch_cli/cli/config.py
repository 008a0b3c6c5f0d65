"""`selsearch config`"""

from pathlib import Path

import click

from selsearch_cli.cli.help_layout import Command
from selsearch_cli.config import DEFAULT_PRESET, load_config, preset_summaries


@click.command("config", cls=Command)
@click.argument("preset", required=False)
def command(preset: str | None) -> None:
    """List the presets, or print one to start from.

    \b
    Examples:
      selsearch config
      selsearch config fast > mine.yaml
    """
    if preset:
        click.echo(Path(str(load_config(preset).file)).read_bytes(), nl=False)
    else:
        for name, summary in preset_summaries().items():
            click.echo(f"{name:10}{summary}{' (default)' * (name == DEFAULT_PRESET)}")
