"""The presets. This folder is installed as `selsearch_cli.presets`."""
