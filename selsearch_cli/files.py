"""Files that appear whole or not at all, and HDF5 files that say what they hold."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import h5py

from selsearch_cli.errors import SelsearchError


def software() -> str:
    return f"selsearch {version('selsearch-cli')}"


@contextmanager
def atomic_write(path: Path, folder: Path | None = None) -> Iterator[Path]:
    """Yield a draft path with `path`'s suffix, which replaces `path` if the block succeeds.

    The draft lies in `folder` (on the same file system), by default beside `path`.
    """
    path = Path(os.path.realpath(path))  # write through a link rather than replace it
    if path.exists() and not path.is_file():
        raise SelsearchError(f"{path} is not a regular file. Choose another output name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = (folder or path.parent) / f".draft-{secrets.token_hex(6)}{path.suffix}"
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def create_versioned(
    path: Path, kind: str, format_version: int, folder: Path | None = None
) -> Iterator[h5py.File]:
    """Write an HDF5 file atomically, marked with its kind, such as "detector model"."""
    with atomic_write(path, folder) as draft, h5py.File(draft, "w", locking=False) as file:
        file.attrs.update(kind=kind, format_version=format_version, software=software())
        yield file


def open_versioned(path: Path, kind: str, newest_version: int) -> h5py.File:
    """Open a file made by `create_versioned`, refusing other kinds and later formats."""
    if not path.is_file():
        raise SelsearchError(f"{path}: no such file. Give the path of a {kind} file.")
    try:
        file = _open(path)
    except OSError as error:
        raise SelsearchError(f"{path} cannot be read as a {kind} file: {error}") from error
    found_kind, found_version = file.attrs.get("kind"), file.attrs.get("format_version")
    if not isinstance(found_kind, str) or found_version is None:
        problem = f"was not written by selsearch. Give a {kind} file."
    elif found_kind != kind:
        problem = f"is a {found_kind} file. Give a {kind} file."
    elif found_version > newest_version:
        problem = f"has format {found_version}, newer than {newest_version}. Upgrade selsearch."
    else:
        return file
    file.close()
    raise SelsearchError(f"{path} {problem}")


def _open(path: Path) -> h5py.File:
    try:  # as plain h5py does: one process cannot open a file both with and without a lock
        return h5py.File(path, "r")
    except OSError:  # some network file systems refuse locks, and our files never change in place
        return h5py.File(path, "r", locking=False)
