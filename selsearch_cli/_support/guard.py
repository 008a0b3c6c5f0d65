"""Keeping an output from replacing an input, or a file of another kind."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from selsearch_cli._support.hdf5 import open_versioned
from selsearch_cli.errors import SelsearchError


def check_not_input(output: Path, inputs: Iterable[str | Path | None]) -> None:
    """Not even --overwrite lets an output replace a file that it is made from."""
    if not output.exists():
        return
    status = output.stat()
    for path in filter(None, inputs):
        with suppress(OSError):
            if os.path.samestat(status, os.stat(path)):
                raise SelsearchError(f"{output} is also an input. Choose another output name.")


def check_output(
    output: Path, opening: bytes, kind: str, inputs: Iterable[Path | None], overwrite: bool
) -> None:
    """Allow a new or empty file, one that starts with `opening` or, on request, any non-input."""
    check_not_input(output, inputs)
    if output.is_dir():
        raise SelsearchError(f"{output} is a folder. Give the name of a file.")
    if output.is_file() and not overwrite:
        with output.open("rb") as file:
            if file.read(len(opening)) not in (opening, b""):
                raise in_the_way(output, f"{kind} by selsearch")


def check_replaceable(
    output: Path, kind: str, inputs: Iterable[Path | None], overwrite: bool
) -> None:
    """`check_output` for versioned files: only one of the same kind is replaced unasked."""
    check_not_input(output, inputs)
    if output.exists() and output.stat().st_size and not overwrite:
        try:
            open_versioned(output, kind, sys.maxsize).close()
        except SelsearchError:
            raise in_the_way(output, f"a {kind} by selsearch") from None


def in_the_way(output: Path, kind: str) -> SelsearchError:
    return SelsearchError(
        f"{output} exists and is not {kind}. "
        "Choose another output name, or replace it with --overwrite."
    )
