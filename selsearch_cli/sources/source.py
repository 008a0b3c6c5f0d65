"""Where files live: the interface of a folder on a disk, a bucket or a web server."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO, ClassVar

from selsearch_cli.sources.names import is_image, to_path

UNKNOWN = 0  # in place of a stamp or a digest; it matches none


@dataclass(frozen=True)
class Source(ABC):
    """Files by name. `location`, spelt as names are, is where the names start.

    The methods raise OSError for a file that is missing or forbidden, and OutageError for a fault
    that says nothing about the file. `patience` is the seconds that they may spend on such faults.
    """

    location: str
    is_remote: ClassVar[bool] = False
    patience: ClassVar[float] = 0

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """The file's bytes. It can seek."""

    @abstractmethod
    def stamp(self, name: str) -> int:
        """A number that is cheap to get and changes whenever the file's bytes do, or UNKNOWN."""

    @abstractmethod
    def kind(self, name: str) -> str | None:
        """One of "file" and "folder", or None if nothing has this name."""

    @abstractmethod
    def walk(
        self, prefix: str = "", is_wanted: Callable[[str], bool] = is_image
    ) -> tuple[list[str], int]:
        """The names of the wanted files under `prefix`, such as "trips/", and how many others and
        hidden entries there are."""

    @abstractmethod
    def glob(self, pattern: str) -> list[str]:
        """The names that fit a shell's pattern."""

    @abstractmethod
    def find(self, entry: str) -> str | None:
        """The name of the image that a list's path or id stands for."""

    def __str__(self) -> str:
        return to_path(self.location)

    def locate(self, name: str) -> str:
        """The file's full path, or its URL without credentials."""
        return to_path(f"{self.location.removesuffix('/')}/{name}")

    def address(self, name: str) -> str:
        """The same with any credentials, as an INPUT would give it."""
        return self.locate(name)

    def known_stamp(self, name: str) -> int:
        """The stamp, if it is known already and asking again would cost a round trip."""
        return UNKNOWN

    def look_up(self, names: Sequence[str]) -> None:  # noqa: B027
        """A hint that these files' stamps will be asked for."""

    def read_ahead(self, stamps: Mapping[str, int]) -> None:  # noqa: B027
        """A hint that these files will be opened next, and their UNKNOWN stamps asked for."""


def hash_of(*values: object) -> int:
    return as_number(hashlib.sha256(ascii(values).encode()).digest())


def as_number(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little", signed=True)
