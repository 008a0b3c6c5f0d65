"""Images as files in a folder and the folders below it."""

import errno
import glob
import os
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from selsearch_cli._support.image_formats import IMAGE_SUFFIXES
from selsearch_cli.errors import SelsearchError
from selsearch_cli.sources.names import is_hidden, is_image, to_name, to_path
from selsearch_cli.sources.source import Source, hash_of

MAX_VISITS = 100  # of one folder. Folders that link to each other have a factorial number of paths.
# Each try is a round trip on a network disk, so the rare suffixes wait for a miss.
_COMMON_SUFFIXES = (".jpg", ".jpeg", ".png")
_SUFFIX_TRIES = (_COMMON_SUFFIXES, sorted(IMAGE_SUFFIXES.difference(_COMMON_SUFFIXES)))


class Folder(Source):
    @classmethod
    def at(cls, path: str | Path) -> Folder:
        return cls(to_name(str(absolute(Path(path)))))

    def open(self, name: str) -> BinaryIO:
        path = self.locate(name)
        if not stat.S_ISREG(os.stat(path).st_mode):  # a pipe would block
            raise OSError(errno.EINVAL, "not a regular file")
        return open(path, "rb")

    def stamp(self, name: str) -> int:
        """`tar` and `cp -p` give other bytes the same size and mtime, and one `chmod -R` gives
        many files the same ctime. So the inode and the folder count too."""
        status = os.stat(self.locate(name))
        # Within one tick of its file system's clock, a file could change again and keep its times.
        tick = 2.0 if status.st_ctime.is_integer() else 0.02
        if 0 <= (age := time.time() - status.st_ctime) < tick:
            time.sleep(tick - age)
        times = status.st_mtime_ns, status.st_ctime_ns
        return hash_of(self.location, status.st_ino, status.st_size, *times)

    def kind(self, name: str) -> str | None:
        try:
            return "folder" if stat.S_ISDIR(os.stat(self.locate(name)).st_mode) else "file"
        except FileNotFoundError, NotADirectoryError:
            return None

    def glob(self, pattern: str) -> list[str]:
        return list(map(to_name, glob.glob(to_path(pattern), root_dir=str(self), recursive=True)))

    def find(self, entry: str) -> str | None:
        path = self.locate(entry)
        if is_image(entry) and os.access(path, os.F_OK):
            return entry
        for suffixes in _SUFFIX_TRIES:
            # One spelling of each suffix is enough, since some disks ignore letter case.
            found = [spelt for one in suffixes for spelt in islice(_existing(path, one), 1)]
            if len(found) > 1:
                raise SelsearchError(
                    f"The listed id {entry} could be {entry}{found[0]} or {entry}{found[1]} in "
                    f"{self}. List it with its suffix."
                )
            if found:
                return entry + found[0]
        return entry if os.path.isfile(path) else None

    def walk(
        self, prefix: str = "", is_wanted: Callable[[str], bool] = is_image
    ) -> tuple[list[str], int]:
        """It follows links, except to a folder that holds the link."""
        names: list[str] = []
        n_skipped, visits = 0, Counter[tuple[int, int]]()
        top = self.locate(prefix)
        pending = [(top, prefix, frozenset(map(_identity, Path(top).resolve().parents)))]
        while pending:
            folder, prefix, above = pending.pop()
            if (identity := _identity(folder)) in above:
                continue
            visits[identity] += 1
            if visits[identity] > MAX_VISITS:
                raise SelsearchError(
                    f"The links in {top} form too many loops: over {MAX_VISITS} paths lead to "
                    f"{os.path.realpath(folder)}. Name the images with --list."
                )
            above |= {identity}
            with os.scandir(folder) as entries:
                for entry in entries:
                    if is_hidden(entry.name):
                        n_skipped += 1
                    elif (kind := _kind(entry)) == stat.S_IFDIR:
                        pending.append((entry.path, f"{prefix}{to_name(entry.name)}/", above))
                    elif kind == stat.S_IFREG and is_wanted(entry.name):
                        names.append(prefix + to_name(entry.name))
                    else:
                        n_skipped += 1
        return names, n_skipped


def absolute(path: Path) -> Path:
    """Links keep their names, unless `..` makes their targets matter."""
    plain = Path(os.path.abspath(path))
    return plain if plain.resolve() == path.resolve() else path.resolve()


def _existing(path: str, suffix: str) -> Iterator[str]:
    return (spelt for spelt in (suffix, suffix.upper()) if os.access(path + spelt, os.F_OK))


def _kind(entry: os.DirEntry[str]) -> int:
    """A broken link counts as a file, so that it is reported if it is named like an image."""
    if entry.is_file(follow_symlinks=False):  # known without a call to the disk
        return stat.S_IFREG
    try:
        return stat.S_IFMT(entry.stat().st_mode)
    except OSError:
        return stat.S_IFREG


def _identity(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino
