"""Where images live. Everything that reads pixels or fingerprints goes through a Source."""

import hashlib
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import ImageError
from selsearch_cli.sources.names import to_path

if TYPE_CHECKING:
    from selsearch_cli.images import Image

UNKNOWN = 0  # in place of a stamp or a digest; it matches none


class Fingerprint(NamedTuple):
    """`digest` stands for an image's bytes. While `stamp` stays the same, so do the bytes."""

    stamp: int
    digest: int


@dataclass(frozen=True)
class Source(ABC):
    """Images by name. `location`, spelt as names are, is where the names start.

    A subclass's methods raise OSError for an image that is out of reach.
    """

    location: str

    @abstractmethod
    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        """The image's bytes, as a file that can seek."""

    @abstractmethod
    def stamp(self, name: str) -> int:
        """A number that is cheap to get and changes whenever the image's bytes do."""

    def __str__(self) -> str:
        return to_path(self.location)

    def locate(self, name: str) -> str:
        """The image's full path."""
        return to_path(f"{self.location.removesuffix('/')}/{name}")

    def digest(self, name: str) -> int:
        with self.open(name) as file:
            return _digest(file)

    def read(self, name: str) -> tuple["Image", Fingerprint]:
        """The pixels, and the fingerprint of their bytes. An error does not name the image."""
        from selsearch_cli.images import read_image  # reading stored boxes needs no decoder

        try:
            stamp = self.stamp(name)
            with self.open(name) as file:
                image, digest = read_image(file), _digest(file)
            changed = stamp != self.stamp(name)
        except OSError as error:
            raise ImageError(error.strerror or str(error)) from error
        return image, Fingerprint(UNKNOWN, UNKNOWN) if changed else Fingerprint(stamp, digest)


class SourceImage(NamedTuple):
    """One image of a source. It is small, so it can be sent to a worker, which then reads it."""

    source: Source
    name: str

    def __str__(self) -> str:
        return self.source.locate(self.name)

    def open(self) -> AbstractContextManager[BinaryIO]:
        return self.source.open(self.name)

    def digest(self) -> int:
        return self.source.digest(self.name)

    def read(self) -> tuple["Image", Fingerprint]:
        try:
            return self.source.read(self.name)
        except ImageError as error:
            raise ImageError(f"{self}: {error}") from error

    def pixels(self) -> Array:
        """(height, width, 3) uint8 RGB, as displayed."""
        return self.read()[0].pixels


def as_number(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little", signed=True)


def _digest(file: BinaryIO) -> int:
    file.seek(0)
    return as_number(hashlib.file_digest(file, "sha256").digest())  # type: ignore[call-overload]
