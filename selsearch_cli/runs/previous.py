"""Owning an output: the lock, the folder of unfinished work, and what may be replaced."""

import errno
import fcntl
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from selsearch_cli._support.files import atomic_write, check_writable, resume_folder
from selsearch_cli._support.guard import in_the_way
from selsearch_cli.errors import SelsearchError
from selsearch_cli.store.layout import Header
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)

SPARE = "finished"
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def claim(output: Path) -> Iterator[Path]:
    """Keep other runs off `output`. Yields the folder beside it that holds unfinished work."""
    check_writable(output)
    folder = resume_folder(output)
    lock = _lock(folder, output)
    try:
        for draft in folder.glob(".draft-*"):  # of a run that was killed
            draft.unlink()
        yield folder
    except (OSError, RuntimeError) as error:
        if not _is_disk_full(error):
            raise
        raise SelsearchError(
            f"There is no room left for {output}. Free some space and repeat the command; "
            "finished work is kept."
        ) from error
    finally:
        (folder / "lock").unlink(missing_ok=True)
        os.close(lock)
        with suppress(OSError):  # it still holds work
            folder.rmdir()


def open_previous(path: Path, header: Header, overwrite: bool) -> ProposalFile | None:
    """The file at `path`, if it has `header`'s settings. Any other needs `overwrite`."""
    if not size_of(path):  # an empty file, as from `mktemp`, holds nothing to lose
        return None
    try:
        previous = ProposalFile(path)
    except SelsearchError as error:
        if overwrite:
            return None
        raise in_the_way(path, "a proposals file that this version can read") from error
    if not previous.header.differences(header):
        return previous
    previous.close()
    refuse_other_settings(path, previous.header, header, overwrite)
    return None


def refuse_other_settings(path: Path, stored: Header, wanted: Header, overwrite: bool) -> None:
    if not overwrite and (differences := stored.differences(wanted)):
        raise SelsearchError(
            f"{path} was made with other settings ({'; '.join(differences)}). "
            "Use those, choose another output, or pass --overwrite to start again."
        )


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def keep_spare(output: Path, folder: Path) -> None:
    """A second name for the output, since Make deletes a target whose recipe exits with 3."""
    with atomic_write(folder / SPARE) as draft:
        try:
            draft.hardlink_to(output.resolve())
        except OSError:  # a file system without hard links
            shutil.copyfile(output, draft)


def _lock(folder: Path, output: Path) -> int:
    """The kernel drops this lock when its owner dies, so it is never stale."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # the last owner is just tidying up
            lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
                raise SelsearchError(
                    f"Another run is writing {output}. Wait for it, or choose another output."
                ) from None
            except OSError:
                log.warning("This file system has no locks: start only one run on %s.", output)
            if os.path.samestat(os.fstat(lock), (folder / "lock").stat()):
                return lock


def _is_disk_full(error: BaseException | None) -> bool:
    """HDF5 reports the cause only in its text, and often fails once more when it closes."""
    return error is not None and (
        getattr(error, "errno", None) in _DISK_FULL
        or any(f"errno = {number}," in str(error) for number in _DISK_FULL)
        or _is_disk_full(error.__context__)
    )
