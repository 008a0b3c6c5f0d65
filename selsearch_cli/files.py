"""Files that appear whole or not at all, and HDF5 files that say what they hold."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import h5py

from selsearch_cli.errors import SelsearchError


def software() -> str:
    return f"selsearch {version('selsearch-cli')}"


def change_stamp(path: Path) -> tuple[int, int, int] | None:
    """A key for caching what was read from a file. Unlike mtime, `cp -p` cannot keep ctime."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_ctime_ns, status.st_size


def resume_folder(output: Path) -> Path:
    """Where the unfinished work of a long job lies."""
    return Path(f"{os.path.realpath(output)}.resume")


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


@contextmanager
def atomic_write(path: Path, folder: Path | None = None) -> Iterator[Path]:
    """Yield a draft path with `path`'s suffix, which replaces `path` if the block succeeds.

    The draft lies in `folder` (on the same file system), by default beside `path`.
    """
    check_writable(path)
    path = Path(os.path.realpath(path))  # write through a link rather than replace it
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = (folder or path.parent) / f".draft-{secrets.token_hex(6)}{path.suffix}"
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # a new file, or a disk without permissions
            shutil.copymode(path, draft)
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
