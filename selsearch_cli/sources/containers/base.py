"""What every kind of container offers: an index of its images, and each one's bytes."""

import errno
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from selsearch_cli.errors import ImageError, OutageError, UsageError
from selsearch_cli.sources.names import is_hidden, is_image, to_name

MAX_IMAGE_BYTES = 1 << 30  # of a member or a remote file; 300 megapixels of plain RGB fit


class Choice(NamedTuple):
    """Which of a container's images count: every n-th frame of a video, and a table's column."""

    every: int = 1
    column: str | None = None


@dataclass
class Index:
    """A container's images, with the `offset` by which its reader finds each.

    `problem` says why there may be more that cannot be reached. `seconds` is the time that it
    takes to get to the last image, if the container can only be read from its start.
    """

    offsets: dict[str, int] = field(default_factory=dict)
    n_skipped: int = 0
    problem: str = ""
    seconds: float = 0


class Container(ABC):
    """An open container. `file` can seek, and `where` names it in messages."""

    is_sequential = False  # whether going back means reading again from the start

    def __init__(self, file: BinaryIO, where: str) -> None:
        self.file, self.where = file, where

    @abstractmethod
    def members(self, choice: Choice) -> Iterator[tuple[str | None, int]]:
        """Each whole member's name and offset. The name is None for one that is no image.

        Damage raises an error, after the members before it.
        """

    @abstractmethod
    def read(self, member: str, offset: int) -> bytes:
        """A member as an image file. An offset that is out of date, or 0, must do no harm."""

    def close(self) -> None:
        self.file.close()

    def index(self, choice: Choice) -> Index:
        index = Index()
        try:
            for name, offset in self.members(choice):
                if name is None:
                    index.n_skipped += 1
                else:
                    index.offsets[name] = offset  # the last of one name wins, as when unpacking
        except OutageError, UsageError:
            raise
        except Exception as error:  # on damaged files, the libraries raise errors of every kind
            if is_out_of_reach(error):
                raise
            index.problem = (
                f"it is cut off or damaged after {len(index.offsets):,} images: {cause_of(error)}"
            )
        if not index.offsets and not index.problem:
            index.problem = "it holds no images"
        return index


def member_name(path: str) -> str | None:
    """The name of an archive's member, or None for a sidecar. No name leads out of its archive."""
    parts = [part for part in posixpath.normpath(path).split("/") if part not in ("", "..")]
    if not is_image(path) or any(is_hidden(part) or part == "__MACOSX" for part in parts):
        return None
    return to_name("/".join(parts))


def check_size(n_bytes: int) -> None:
    if n_bytes > MAX_IMAGE_BYTES:
        raise ImageError(f"it is over {MAX_IMAGE_BYTES >> 30} GB, too large to be an image")


def is_out_of_reach(error: Exception) -> bool:
    """Whether the fault is the disk's, and says nothing about the container."""
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)


def cause_of(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(":.") or type(error).__name__
