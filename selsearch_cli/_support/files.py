"""Outputs that appear whole or not at all, and that one command writes at a time."""

import errno
import hashlib
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from selsearch_cli._support.locks import file_lock
from selsearch_cli.errors import SelsearchError

log = logging.getLogger(__name__)

DRAFT_PREFIX = ".draft-"
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def change_stamp(path: Path) -> tuple[int, int, int] | None:
    """A key for caching what was read from a file. Unlike mtime, `cp -p` cannot keep ctime."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_ctime_ns, status.st_size


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def resume_folder(output: Path) -> Path:
    """Where the unfinished work of a long job lies."""
    return Path(f"{os.path.realpath(output)}.resume")


@contextmanager
def claim(output: Path, folder: Path | None = None) -> Iterator[Path]:
    """Keep other commands off `output`, and yield the folder for its drafts and unfinished work.

    That is `folder`, or else the resume folder. The drafts of a killed command are cleared from
    it, and it is removed at the end unless it holds work.
    """
    resumes, folder = folder is None, folder or resume_folder(output)
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, folder)
        try:
            locked = stack.enter_context(file_lock(folder / "lock", wait=False))
        except BlockingIOError:
            raise SelsearchError(
                f"Another run is writing {output}. Wait for it, or choose another output."
            ) from None
        if resumes and not locked:
            log.warning("This file system has no locks: start only one run on %s.", output)
        _clear_drafts(folder)
        stack.callback(_clear_drafts, folder)
        try:
            yield folder
        except (OSError, RuntimeError) as error:
            if not _is_disk_full(error):
                raise
            raise SelsearchError(
                f"There is no room left for {output}. Free some space and repeat the command"
                + ("; finished work is kept." if resumes else ".")
            ) from error


@contextmanager
def drafting(output: Path, folder: Path | None = None) -> Iterator[Path]:
    """Yield an unused path with `output`'s suffix, in a claimed `folder` or else beside it."""
    with ExitStack() as stack:
        if folder is None:
            real = Path(os.path.realpath(output))
            hidden = real.with_name(f".{os.fsdecode(os.fsencode(real.name)[:200])}.draft")
            folder = stack.enter_context(claim(output, hidden))
        yield folder / f"{DRAFT_PREFIX}{secrets.token_hex(6)}{output.suffix}"


@contextmanager
def atomic_write(path: Path, folder: Path | None = None) -> Iterator[Path]:
    """Yield a draft path, as `drafting` does, which replaces `path` if the block succeeds."""
    with drafting(path, folder) as draft:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # a new file, or a disk without permissions
            shutil.copymode(path, draft)
        draft.replace(os.path.realpath(path))  # write through a link rather than replace it


def _clear_drafts(folder: Path) -> None:
    for draft in folder.glob(f"{DRAFT_PREFIX}*"):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _is_disk_full(error: BaseException | None) -> bool:
    """HDF5 reports the cause only in its text, and often fails once more when it closes."""
    return error is not None and (
        getattr(error, "errno", None) in _DISK_FULL
        or any(f"errno = {number}," in str(error) for number in _DISK_FULL)
        or _is_disk_full(error.__context__)
    )
