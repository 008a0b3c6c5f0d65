"""`read_image`: from a path, bytes or a file object to the decoder for its format."""

import io
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeGuard

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import ImageError, UsageError
from selsearch_cli.images.arrays import as_rgb
from selsearch_cli.images.bands import Bands, parse_bands
from selsearch_cli.images.headers import TIFF_SIGNATURES
from selsearch_cli.images.orientation import Frames
from selsearch_cli.images.reduction import LeastScale, Size, check_least_scale

type Encoded = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO


@dataclass(frozen=True, eq=False)
class Image:
    """A decoded image, as `read_image` returns it.

    Attributes
    ----------
    pixels : (height, width, 3) uint8 array
        RGB, turned as the image is displayed. With `least_scale`, they may be fewer than `size`.
    size : (int, int)
        The width and height of the full-size image, as it is displayed.
    frames : named tuple of int
        For the loaders `pillow`, `opencv` and `detectron2`, the EXIF orientation that would turn
        that loader's pixels into these: 1 where they agree, and 0 where its versions differ.
    n_bands : int
        How many bands the file has, apart from transparency.

    Examples
    --------
    >>> image = read_image(b"P2 2 1 255  0 200 ")
    >>> image.pixels.shape, image.size, image.orientation, image.frames.opencv, image.n_bands
    ((1, 2, 3), (2, 1), 1, 1, 1)
    """

    pixels: Array
    size: Size
    frames: Frames
    n_bands: int

    @property
    def orientation(self) -> int:
        """The EXIF turn, 1 to 8, that `pixels` have had and that `PIL.Image.open` does not give."""
        return self.frames.pillow


def read_image(source: Encoded, bands: Bands | None = None, least_scale: LeastScale = 1) -> Image:
    """Decode an image file to the pixels that every command searches.

    Parameters
    ----------
    source : path, bytes or binary file object
        The content decides the format. A file object is read from its start, or, if it cannot
        seek, from where it stands. It is left open.
    bands : sequence of int, optional
        The bands to use as red, green and blue, or one to use as grey, counted from 1. The
        default is the first three.
    least_scale : float or function, optional
        The share of each side that is needed, or a function that gives it from the longer and the
        shorter side. A JPEG, or a TIFF with overviews, is then decoded at a smaller size that is
        still enough, which is quicker. Other files are decoded whole.

    Returns
    -------
    image : Image
        Its `pixels` are the first frame as a (height, width, 3) uint8 RGB array: turned as it is
        displayed, scaled to 8 bits, and with anything transparent laid over white.

    Raises
    ------
    ImageError
        If the file is missing, truncated, too large, in another format or without such bands.
        The message names the file if `source` is a path. An error of a stream, such as a lost
        connection, is not the image's fault, and passes through as it is.

    Examples
    --------
    >>> red_and_blue = b"P3 2 1 255  200 0 0  0 0 100 "
    >>> read_image(red_and_blue).pixels.tolist()
    [[[200, 0, 0], [0, 0, 100]]]
    >>> read_image(io.BytesIO(red_and_blue), bands=(3, 2, 1)).pixels.tolist()
    [[[0, 0, 200], [100, 0, 0]]]
    >>> reduced = read_image("photo.jpg", least_scale=0.4)
    >>> reduced.pixels.shape, reduced.size
    ((50, 75, 3), (150, 100))
    """
    check_least_scale(least_scale)
    numbers = None if bands is None else parse_bands(bands)
    if isinstance(source, str | os.PathLike):
        with _as_image_errors(f"{source}: "), open(source, "rb") as opened:
            return _decode(_seekable(opened), numbers, least_scale)
    file = _seekable(source)
    with _as_image_errors(""):
        return _decode(file, numbers, least_scale)


def as_image(
    image: Encoded | Array | Image, bands: Bands | None = None, least_scale: LeastScale = 1
) -> Image:
    """Whatever `propose` takes, as an `Image`.

    Parameters
    ----------
    image : path, bytes, file object, array, Pillow image or Image
        A file goes to `read_image` and an array to `as_rgb`. An `Image` is returned as it is,
        since its bands were chosen when it was read.
    bands, least_scale : optional
        As for `read_image`.

    Returns
    -------
    Image

    Examples
    --------
    >>> import numpy as np
    >>> as_image(np.zeros((4, 6))).pixels.shape, as_image(b"P2 1 1 255 0 ").pixels.shape
    ((4, 6, 3), (1, 1, 3))
    """
    if isinstance(image, Image):
        return image
    if is_encoded(image):
        return read_image(image, bands, least_scale)
    pixels = as_rgb(image, bands)  # type: ignore[arg-type]
    return Image(pixels, (pixels.shape[1], pixels.shape[0]), Frames(), 3)


def is_encoded(image: Any) -> TypeGuard[Encoded]:
    """Tell an image file from pixels.

    Parameters
    ----------
    image : object
        What a user gave as an image.

    Returns
    -------
    bool
        Whether it is a path, bytes or a file object.

    Examples
    --------
    >>> is_encoded("photo.jpg"), is_encoded(io.BytesIO()), is_encoded([[0, 1]])
    (True, True, False)
    """
    is_bytes = isinstance(image, bytes | bytearray | memoryview)
    return is_bytes or isinstance(image, str | os.PathLike) or hasattr(image, "read")


def _seekable(source: bytes | bytearray | memoryview | BinaryIO) -> BinaryIO:
    """A file on disk as it is, and anything else in memory. Streams that unpack or download say
    that they can seek, but go backwards slowly or not at all."""
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        kind = type(source).__name__
        raise UsageError(f"An image file is a path, bytes or a file opened with 'rb', not {kind}.")
    if isinstance(getattr(source, "raw", source), io.FileIO | io.BytesIO) and source.seekable():
        return source
    with suppress(AttributeError, io.UnsupportedOperation):
        if source.seekable():
            source.seek(0)
    return io.BytesIO(source.read())


def _decode(file: BinaryIO, bands: tuple[int, ...] | None, least_scale: LeastScale) -> Image:
    file.seek(0)
    is_tiff = file.read(4) in TIFF_SIGNATURES
    file.seek(0)
    if is_tiff:
        from selsearch_cli.images.tiff import decode
    else:
        from selsearch_cli.images.with_pillow import decode
    return Image(*decode(file, bands, least_scale))


# These libraries log each oddity, and without the file's name. We raise for those that matter.
_is_decoding = ContextVar("is_decoding", default=False)
for _library in ("tifffile", "tifffile.tifffile", "imagecodecs"):
    logging.getLogger(_library).addFilter(lambda _: not _is_decoding.get())


@contextmanager
def _as_image_errors(prefix: str) -> Iterator[None]:
    token = _is_decoding.set(True)
    try:
        yield
    except MemoryError, ModuleNotFoundError:  # the machine's fault, not the image's
        raise
    except Exception as error:  # on bad files, decoders raise errors of every kind
        raise ImageError(prefix + _cause(error)) from error
    finally:
        _is_decoding.reset(token)


def _cause(error: Exception) -> str:
    if isinstance(error, ImageError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}."
    return f"the image cannot be decoded: {' '.join(str(error).split()) or type(error).__name__}"
