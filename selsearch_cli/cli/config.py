"""`selsearch config`"""

import click


@click.command("config")
@click.argument("preset", required=False)
def command(preset: str | None) -> None:
    """List the presets, or print one to start from.

    \b
    Examples:
      selsearch config
      selsearch config fast > mine.yaml
    """
    from selsearch_cli import config
    from selsearch_cli._support import checked_yaml

    if preset:
        config.load_config(preset)
        click.echo(checked_yaml.find_config(preset, config.PRESETS).read_bytes(), nl=False)
        return
    for name in checked_yaml.preset_names(config.PRESETS):
        summary = (config.PRESETS / f"{name}.yaml").read_text("utf-8").splitlines()[0].lstrip("# ")
        click.echo(f"{name:10}{summary}{' (default)' * (name == config.DEFAULT_PRESET)}")
