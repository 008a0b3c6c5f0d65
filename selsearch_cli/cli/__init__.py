"""The `selsearch` command. Each subcommand is the `command` of the module with its name."""

import errno
import json
import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import click

from selsearch_cli._support.text import printable
from selsearch_cli.errors import SelsearchError

_HEADINGS = {
    "Find and export boxes": ("run", "merge", "config", "export"),
    "Look at them": ("info", "report", "show", "eval"),
    "Learn from your images": ("tune", "ranker", "detector", "parts"),
}
COMMANDS = tuple(name for names in _HEADINGS.values() for name in names)
INTERRUPTED = 130
_WAYS_OUT = {
    errno.EACCES: "Change its permissions, or use another path.",
    errno.EMFILE: "Use a lower -j, or raise `ulimit -n`.",
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space, and repeat the command."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, names in _HEADINGS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(name.ljust(width), _load(name).get_short_help_str(80)) for name in names]
                )

    def invoke(self, ctx: click.Context) -> None:
        """Run a command, print the Outcome that it returns, and end with its exit status."""
        try:
            with _sigterm_as_exit():
                outcome = super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except (SelsearchError, OSError, MemoryError) as error:
            click.echo(f"Error: {printable(_explained(error))}", err=True)
            ctx.exit(getattr(error, "exit_status", 1))
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        if outcome:
            if outcome.text:
                click.echo(json.dumps(outcome.figures) if ctx.meta.get("json") else outcome.text)
            outcome.log_failures(ctx.meta.get("allow_failures", False))
            ctx.exit(outcome.exit_status(ctx.meta.get("allow_failures", False)))


def _load(name: str) -> click.Command:
    return import_module(f"{__name__}.{name}").command


@contextmanager
def _sigterm_as_exit() -> Iterator[None]:
    """Python's default is to die at once, which would leave drafts behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Give the command more, or fewer images or boxes."
    if not isinstance(error, OSError) or not error.errno:
        return str(error)
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{cause}. {_WAYS_OUT.get(error.errno, 'Mend that, and repeat the command.')}"


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + printable(record.getMessage()), file=sys.stderr)  # keeps a bar whole


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="selsearch-cli", prog_name="selsearch")
def main() -> None:
    """Ranked object boxes and regions for your images, by Selective Search.

    \b
    Examples:
      selsearch run photos/ -o proposals.h5
      selsearch report proposals.h5 -o report.html
      selsearch eval proposals.h5 --coco instances.json
      selsearch export proposals.h5 --format yolo -o dataset/
    """
    messages = logging.getLogger("selsearch_cli")
    messages.handlers = [_Messages()]
    messages.setLevel(logging.INFO)
