"""The images that go into a data set, as files that every trainer reads as we did."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.image_formats import IMAGE_FORMATS
from selsearch_cli.errors import ImageError
from selsearch_cli.images import Image, read_image
from selsearch_cli.sources.image import SourceImage, digest_of
from selsearch_cli.sources.names import is_image
from selsearch_cli.sources.source import UNKNOWN

log = logging.getLogger(__name__)

JPEG_QUALITY = 95
_JPEG_MAX_SIDE = 65_500
_LOSSY = tuple(" ".join(IMAGE_FORMATS[name] for name in ("JPEG", "WEBP", "AVIF", "HEIF")).split())
_JPEG_START, _JPEG_END, _PNG_START = b"\xff\xd8\xff", b"\xff\xd9", b"\x89PNG"


class ImageFile(NamedTuple):
    suffix: str
    contents: bytes


class Original(NamedTuple):
    """An image, and what it was when its boxes were found: its displayed size, digest and turn."""

    image: SourceImage
    width: int
    height: int
    digest: int = UNKNOWN
    orientation: int = 1
    bands: tuple[int, ...] | None = None  # those that were searched

    def pixels(self) -> Array:
        with self._opened() as (file, _):
            return self._decoded(file).pixels

    def portable(self) -> ImageFile:
        """The file itself if it is a plain JPEG or PNG, and otherwise the searched pixels."""
        with self._opened() as (file, is_unchanged):
            suffix = None if self.bands else _plain_suffix(file)
            # A file that the search has decoded, and not turned, need not be decoded again.
            if not (suffix and is_unchanged and self.orientation == 1):
                decoded = self._decoded(file)
                if not suffix or decoded.orientation != 1:
                    return self.encoded(decoded.pixels)
            file.seek(0)
            return ImageFile(suffix, file.read())

    def encoded(self, pixels: Array) -> ImageFile:
        """RGB pixels of this image: as JPEG if it is a photo or a video's frame, or else as PNG."""
        import PIL.Image

        name, file = self.image.name, io.BytesIO()
        is_lossy = name.lower().endswith(_LOSSY) or not is_image(name)
        if is_lossy and max(pixels.shape) <= _JPEG_MAX_SIDE:
            PIL.Image.fromarray(pixels).save(file, "JPEG", quality=JPEG_QUALITY, subsampling=0)
            return ImageFile(".jpg", file.getvalue())
        PIL.Image.fromarray(pixels).save(file, "PNG", compress_level=1)
        return ImageFile(".png", file.getvalue())

    @contextmanager
    def _opened(self) -> Iterator[tuple[BinaryIO, bool]]:
        """The file, and whether it is known to be the one searched. It is opened only once, as a
        compressed archive can go back only by starting again."""
        try:
            with self.image.open() as file:
                is_unchanged = digest_of(file) == self.digest
                yield file, is_unchanged
        except OSError as error:
            raise ImageError(
                f"{self.image}: {error.strerror or error}. "
                "If the images have moved, give their folder with --images."
            ) from error
        except ImageError as error:
            raise ImageError(f"{self.image}: {error}") from error
        if not is_unchanged and self.digest != UNKNOWN:
            log.warning("%s has changed since its boxes were found.", self.image)

    def _decoded(self, file: BinaryIO) -> Image:
        decoded = read_image(file, self.bands)
        height, width = decoded.pixels.shape[:2]
        if (width, height) != (self.width, self.height):
            raise ImageError(
                f"it is {width}×{height}, but its boxes were found "
                f"at {self.width}×{self.height}. Search it again."
            )
        return decoded


def _plain_suffix(file: BinaryIO) -> str | None:
    """The suffix of an 8-bit grey or RGB file without transparency, on which all decoders agree."""
    from selsearch_cli.images.with_pillow import opened

    file.seek(0)
    if not file.read(4).startswith((_JPEG_START, _PNG_START)):
        return None
    with opened(file) as image:
        if image.mode not in ("L", "RGB") or image.has_transparency_data:
            return None
        if image.format == "PNG":
            is_8_bit = image.tile[0][-1] == image.mode  # the layout of the samples in the file
            return ".png" if is_8_bit and not getattr(image, "is_animated", False) else None
    # Ultralytics takes a JPEG with anything after its end for corrupt, and rewrites it.
    file.seek(-len(_JPEG_END), io.SEEK_END)
    return ".jpg" if file.read() == _JPEG_END else None
