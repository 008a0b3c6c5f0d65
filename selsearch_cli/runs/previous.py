"""The earlier results at an output, which a run or a merge builds on."""

import logging
import shutil
from pathlib import Path

from selsearch_cli._support.files import atomic_write, size_of
from selsearch_cli._support.guard import Kind, too_damaged
from selsearch_cli.errors import DamageError, SelsearchError
from selsearch_cli.store.damage import check_index
from selsearch_cli.store.layout import KIND, Header
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)

PROPOSALS = Kind.versioned(KIND)
SPARE = "finished"


def open_previous(path: Path, header: Header, overwrite: bool) -> ProposalFile | None:
    """The file at `path`, if it has `header`'s settings. Any other needs `overwrite`."""
    if not size_of(path):  # an empty file, as from `mktemp`, holds nothing to lose
        return None
    try:
        previous = _with_sound_index(path)
    except DamageError as error:
        if not overwrite:
            raise too_damaged(path) from error
        log.warning("%s is too damaged to open, so it will be replaced.", path)
        return None
    except SelsearchError as error:
        if overwrite:
            return None
        raise SelsearchError(f"{error} To replace it, pass --overwrite.") from error
    if not previous.header.differences(header):
        return previous
    previous.close()
    refuse_other_settings(path, previous.header, header, overwrite)
    return None


def _with_sound_index(path: Path) -> ProposalFile:
    file = ProposalFile(path)
    try:
        check_index(file)
    except BaseException:
        file.close()
        raise
    return file


def refuse_other_settings(path: Path, stored: Header, wanted: Header, overwrite: bool) -> None:
    if not overwrite and (differences := stored.differences(wanted)):
        raise SelsearchError(
            f"{path} was made with other settings ({'; '.join(differences)}). "
            "Use those, choose another output, or pass --overwrite to start again."
        )


def keep_spare(output: Path, folder: Path) -> None:
    """A second name for the output, since Make deletes a target whose recipe exits with 3."""
    with atomic_write(folder / SPARE, folder) as draft:
        try:
            draft.hardlink_to(output.resolve())
        except OSError:  # a file system without hard links
            shutil.copyfile(output, draft)
