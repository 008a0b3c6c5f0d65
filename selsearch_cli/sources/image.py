"""One image, wherever it lives. Everything that reads pixels or fingerprints does it here."""

import hashlib
import io
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import ImageError
from selsearch_cli.sources.containers.open_containers import read_member
from selsearch_cli.sources.source import UNKNOWN, Source, as_number

if TYPE_CHECKING:
    from selsearch_cli.images import Image


class Fingerprint(NamedTuple):
    """`digest` stands for an image's bytes. While `stamp` stays the same, so do the bytes."""

    stamp: int
    digest: int


class SourceImage(NamedTuple):
    """A file of a source, or a member of a container there. It is small, so it can go to a worker.

    The name is enough. The rest is what a listing or a stored file knows already: the `stamp`,
    which for a member is its container's; a member's `offset`, which is never 0; the seconds that
    it can take to reach it; and a `problem` that makes it fail.
    """

    source: Source
    name: str
    stamp: int = UNKNOWN
    offset: int = 0
    seek_seconds: float = 0
    problem: str = ""

    def __str__(self) -> str:
        return self.source.locate(self.name)

    def current_stamp(self) -> int:
        """Raises OSError if the image is out of reach."""
        return self.stamp if self.stamp or self.offset else self.source.stamp(self.name)

    def digest(self) -> int:
        """Raises OSError if the image is out of reach."""
        with self.open() as file:
            return digest_of(file)

    def open(self) -> BinaryIO:
        """The image as an encoded file."""
        if self.problem:
            raise ImageError(self.problem)
        member = read_member(self.source, self.name, self.stamp, self.offset)
        return self.source.open(self.name) if member is None else io.BytesIO(member)

    def read(self, named: bool = True, **decoding: Any) -> tuple[Image, Fingerprint]:
        """The pixels, and the fingerprint of their bytes. `decoding` goes to `read_image`."""
        from selsearch_cli.images import read_image  # reading stored boxes needs no decoder

        # Taken first, so that a file which changes meanwhile is compared again by the next run.
        stamp = UNKNOWN
        with suppress(OSError):  # reading tells what is wrong, if anything is
            stamp = self.current_stamp()
        try:
            with self.open() as file:
                image, digest = read_image(file, **decoding), digest_of(file)
        except (OSError, ImageError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            raise ImageError(f"{self}: {cause}" if named else cause) from error
        return image, Fingerprint(stamp, digest)

    def pixels(self, **decoding: Any) -> Array:
        """(height, width, 3) uint8 RGB, as displayed."""
        return self.read(**decoding)[0].pixels


def digest_of(file: BinaryIO) -> int:
    file.seek(0)
    return as_number(hashlib.file_digest(file, "sha256").digest())  # type: ignore[call-overload]
