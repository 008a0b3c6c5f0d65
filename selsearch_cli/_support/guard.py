"""What an output may replace. Every command asks here, before it does any work.

An input is never replaced. An earlier output of the same kind is. Anything else needs --overwrite.
"""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from selsearch_cli.errors import DamageError, SelsearchError


class FileSet(Protocol):
    """An input that is read from several files, such as a listing of images."""

    def files(self) -> Iterable[str | Path | None]: ...


type Input = Path | FileSet | None


class Kind(NamedTuple):
    """A kind of output: a phrase such as "a report", and a test for a file of ours of that kind."""

    description: str
    recognises: Callable[[Path], bool]

    @classmethod
    def starting_with(cls, description: str, opening: bytes) -> Kind:
        """`opening` must be one that no other program writes."""

        def recognises(path: Path) -> bool:
            with path.open("rb") as file:
                return opening.startswith(file.read(len(opening)))

        return cls(description, recognises)

    @classmethod
    def versioned(cls, name: str) -> Kind:
        """The HDF5 files whose `kind` attribute is `name`. A damaged one raises an error."""

        def recognises(path: Path) -> bool:
            from selsearch_cli._support.hdf5 import open_versioned

            try:
                open_versioned(path, name, sys.maxsize)[0].close()
            except DamageError:
                raise
            except SelsearchError:
                return False
            return True

        return cls(f"a {name} file", recognises)


def check_output(output: Path, kind: Kind, inputs: Iterable[Input], overwrite: bool) -> None:
    """Refuse an output that cannot be written, or that would replace a file which it may not."""
    check_writable(output)
    if not output.exists():
        return
    status = output.stat()
    try:
        ours, is_damaged = not status.st_size or kind.recognises(output), False
    except DamageError:
        ours, is_damaged = False, True
    for given in inputs:
        # No image or annotation is a file of ours, which spares a rerun a look at each of them.
        paths = [given] if isinstance(given, Path | None) else [] if ours else given.files()
        for path in filter(None, paths):
            with suppress(OSError):
                if os.path.samestat(status, os.stat(path)):
                    raise SelsearchError(f"{output} is also an input. Choose another output name.")
    if is_damaged and not overwrite:
        raise too_damaged(output)
    if not ours and not overwrite:
        raise SelsearchError(
            f"{output} exists and is not {kind.description} that selsearch made, or not as it was "
            "made. Choose another output name, or replace it with --overwrite."
        )


def too_damaged(output: Path) -> DamageError:
    return DamageError(
        f"{output} is too damaged to open. Copy it again, or pass --overwrite to replace it."
    )


def check_writable(path: Path) -> None:
    """Refuse a path that could not be made or replaced by renaming a file."""
    real = Path(os.path.realpath(path))
    if os.path.exists(path) and not os.path.isfile(path):
        raise SelsearchError(f"{path} is not a regular file. Choose another output name.")
    folder = next(filter(os.path.exists, real.parents))
    if not folder.is_dir():
        raise SelsearchError(f"{folder} is not a folder, so {path} cannot be made. Choose another.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise SelsearchError(f"You may not write in {folder}. Put {real.name} in another folder.")
