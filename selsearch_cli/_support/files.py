"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from selsearch_cli.errors import SelsearchError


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
