"""HDF5 files that say what they hold, and in which version of its format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import h5py

from selsearch_cli._support.files import atomic_write, resume_folder
from selsearch_cli.errors import SelsearchError


def software() -> str:
    return f"selsearch {version('selsearch-cli')}"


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
    try:
        file = _open(path)
    except OSError as error:
        raise SelsearchError(_why_unreadable(path, kind, error)) from error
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


def _why_unreadable(path: Path, kind: str, error: OSError) -> str:
    if isinstance(error, FileNotFoundError) and resume_folder(path).is_dir():
        return f"{path} is not finished. Wait for the command that makes it, or repeat that one."
    if error.errno:
        return f"{path}: {os.strerror(error.errno).lower()}. Give the path of a {kind} file."
    if not h5py.is_hdf5(path):
        return f"{path} was not written by selsearch. Give a {kind} file."
    return f"{path} is damaged: {error}. Copy it or make it again."


def _open(path: Path) -> h5py.File:
    if path.is_fifo():  # HDF5 would wait for ever
        raise OSError("not a regular file")
    try:  # as plain h5py does: one process cannot open a file both with and without a lock
        return h5py.File(path, "r")
    except OSError:  # some network file systems refuse locks, and our files never change in place
        return h5py.File(path, "r", locking=False)
