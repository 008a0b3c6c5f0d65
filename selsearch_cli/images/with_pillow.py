"""Every format but TIFF, and the TIFFs of printers and fax machines, through Pillow."""

import io
import os
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
import pillow_heif
from PIL import ExifTags, ImageFile

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.image_formats import IMAGE_FORMATS, MAX_PIXELS
from selsearch_cli.errors import ImageError
from selsearch_cli.images import headers
from selsearch_cli.images.bands import band_indices
from selsearch_cli.images.orientation import (
    TURNS,
    UNKNOWN,
    Frames,
    turned,
    turned_size,
)
from selsearch_cli.images.reduction import LeastScale, Size, covers, least_size
from selsearch_cli.images.samples import Samples, rgb_of, to_bytes

_ORIENTATION = ExifTags.Base.Orientation
_QOI_END = bytes(7) + b"\1"
_JPEG_DIVISORS = (8, 4, 2)

pillow_heif.register_heif_opener()


def decode(
    file: BinaryIO, bands: tuple[int, ...] | None, least_scale: LeastScale
) -> tuple[Array, Size, Frames, int]:
    """The pixels and the full size as displayed, the loaders' frames and the number of bands."""
    if (samples := _bit_field_bmp(file)) is not None:
        return _chosen(samples, bands).rgb(), (samples.shape[1], samples.shape[0]), Frames(), 3
    with opened(file) as image:
        size = kept = image.size
        if image.format in ("JPEG", "MPO"):
            header_bytes = file.tell()
            if unpadded := _without_zero_tail(file):
                return decode(unpadded, bands, least_scale)
            kept = _draft(image, file, header_bytes, least_size(size, least_scale))
        pixels, n_bands = pixels_of(image, file, bands)
        frames = frames_of(image)
    del image  # so that there are never three copies of a large photo
    if kept == size:
        size = pixels.shape[1], pixels.shape[0]  # a HEIC's header can be wrong about it
    else:
        pixels = np.ascontiguousarray(pixels[: kept[1], : kept[0]])
    return turned(pixels, frames.pillow), turned_size(size, frames.pillow), frames, n_bands


def _draft(jpeg: ImageFile.ImageFile, file: BinaryIO, header_bytes: int, least: Size) -> Size:
    """Have a JPEG decoded at the smallest size that covers `least`, and say how much to keep.

    The last row and column stand for whatever the division leaves over. They are kept if that is
    half a pixel or more, so that no pixel lies further than that from its place.
    """
    width, height = jpeg.size
    for divisor in _JPEG_DIVISORS:
        if covers(size := (width // divisor, height // divisor), least):
            if not _is_lossless(jpeg, file, header_bytes):
                jpeg.draft(None, size)
                return (width + divisor // 2) // divisor, (height + divisor // 2) // divisor
            break
    return width, height


def _is_lossless(jpeg: ImageFile.ImageFile, file: BinaryIO, header_bytes: int) -> bool:
    """libjpeg cannot reduce such a file."""
    file.seek(0)
    frame = rb"\xff[\xc3\xcb]..\x08" + re.escape(struct.pack(">HH", jpeg.height, jpeg.width))
    return re.search(frame, file.read(header_bytes), re.DOTALL) is not None


@contextmanager
def opened(file: BinaryIO) -> Iterator[ImageFile.ImageFile]:
    """The image with its header read and its size checked."""
    file.seek(0)
    head = file.read(headers.HEAD_BYTES)
    try:
        with _our_limits(), PIL.Image.open(file, formats=list(IMAGE_FORMATS)) as image:
            headers.check_size(*image.size)
            yield image
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning) as error:
        raise ImageError(headers.TOO_LARGE) from error
    except PIL.UnidentifiedImageError as error:
        raise ImageError(_why_unopened(file, head)) from error


def pixels_of(
    image: ImageFile.ImageFile, file: BinaryIO, bands: tuple[int, ...] | None
) -> tuple[Array, int]:
    """8-bit RGB pixels, turned only if Pillow does so by itself, and the number of bands."""
    n_bands = 1 if PIL.Image.getmodebase(image.mode) == "L" else 3
    channels = _channels_beyond_pillow(image, file)
    may_hold_infrared = image.mode == "RGBA" and (bands or image.format == "JPEG2000")
    if channels is None and may_hold_infrared:
        channels = np.asarray(image)
    if channels is None:
        pixels = rgb_of(image)
        return _chosen(pixels[..., :n_bands], bands).rgb() if bands else pixels, n_bands
    samples = _chosen(channels, bands)
    if may_hold_infrared and samples.alpha_is_data():
        return replace(samples, alpha=None).rgb(), channels.shape[2]
    return samples.rgb(), 3 if channels.shape[2] >= 3 else 1


def _chosen(channels: Array, bands: tuple[int, ...] | None) -> Samples:
    """`bands` of grey or RGB channels. Alpha stays alpha unless it is among them."""
    samples = Samples.of(channels)
    if bands is None:
        return samples
    indices = band_indices(bands, channels.shape[2])
    alpha = None if channels.shape[2] in bands else samples.alpha
    return Samples(channels[..., indices], alpha)


def _channels_beyond_pillow(image: Any, file: BinaryIO) -> Array | None:
    """(h, w, channels) where Pillow's 8-bit RGB would not do, and otherwise None."""
    codec, _, offset, arguments = image.tile[0] if image.tile else ("", None, 0, (0,))
    # Of 16-bit colour it keeps the high byte, which leaves 12-bit data nearly black.
    if codec == "ppm" and image.mode == "RGB" and arguments[-1] > 255:
        return _raw(file, offset, (image.height, image.width, 3), ">u2")
    if image.format == "PNG" and ";16B" in str(arguments):
        import imagecodecs

        return np.atleast_3d(imagecodecs.png_decode(_contents(file)))
    # Some of its versions garble these three kinds.
    if image.format == "TGA" and image.mode == "RGBA" and _disowns_alpha(_contents(file)):
        return np.asarray(image)[..., :3]
    if image.format == "QOI":
        import imagecodecs

        if _QOI_END not in (contents := _contents(file))[-headers.HEAD_BYTES :]:
            raise ImageError(headers.TRUNCATED)
        return imagecodecs.qoi_decode(contents)
    if codec == "bmp_rle":
        import cv2

        image.load()  # Pillow tells better what is wrong with a bad file
        bgr = cv2.imdecode(np.frombuffer(_contents(file), np.uint8), cv2.IMREAD_COLOR)
        if bgr is None:
            raise ImageError("this BMP's run lengths cannot be read. Convert it to PNG.")
        return bgr[..., ::-1]
    return np.atleast_3d(np.asarray(image)) if image.mode[0] in "IF" else None


def _disowns_alpha(tga: bytes) -> bool:
    """Whether the last byte of a TGA's 495-byte extension area says that alpha is unused."""
    start, _, signature = struct.unpack("<II18s", tga[-26:].rjust(26))
    return signature == b"TRUEVISION-XFILE.\0" and start > 0 and tga[start + 494 :][:1] == b"\0"


def _bit_field_bmp(file: BinaryIO) -> Array | None:
    """A 32-bit BMP whose colours do not lie in whole bytes, which Pillow refuses, as (h, w, 3)."""
    layout = struct.Struct("<2s8xIIii2xHI20x3I")
    head = file.read(layout.size).ljust(layout.size, b"\0")
    signature, offset, header_size, width, height, bits, compression, *masks = layout.unpack(head)
    if (signature, bits, compression) != (b"BM", 32, 3) or header_size < 40 or width < 1:
        return None
    if not all(masks) or set(masks) <= {0xFF << shift for shift in (0, 8, 16, 24)}:
        return None
    headers.check_size(width, abs(height))
    words = _raw(file, offset, (abs(height), width), "<u4")[:: -1 if height > 0 else 1]
    return np.dstack([to_bytes(words & np.uint32(mask), 0, mask) for mask in masks])


def _raw(file: BinaryIO, offset: int, shape: tuple[int, ...], dtype: str) -> Array:
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if file.seek(0, os.SEEK_END) < offset + n_bytes:
        raise ImageError(headers.TRUNCATED)
    file.seek(offset)
    return np.frombuffer(file.read(n_bytes), dtype).reshape(shape)


def _without_zero_tail(file: BinaryIO) -> BinaryIO | None:
    """A broken-off download can end in zeros, which the JPEG decoder would take for pixels."""
    file.seek(-1, os.SEEK_END)
    if file.read(1) != b"\0":
        return None
    return io.BytesIO(_contents(file).rstrip(b"\0"))


def _contents(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def frames_of(image: Any) -> Frames:
    """The turn that the image still needs, as each loader deals with it."""
    exif = PIL.Image.Exif()
    try:
        turn = image.getexif().get(_ORIENTATION)
        if turn in TURNS:
            exif.load(image.info.get("exif", b""))
        is_in_exif = _ORIENTATION in exif
    except Exception:  # viewers show an image with broken EXIF as it is stored
        return Frames()
    if turn not in TURNS:
        return Frames()
    turn = int(turn)
    if not is_in_exif:  # it is in XMP or a PNG's text, which OpenCV never reads
        return Frames(turn, opencv=turn, detectron2=1 if image.format == "PNG" else UNKNOWN)
    if image.format == "AVIF":
        # OpenCV ignores AVIF's own turn, which Pillow presents as EXIF. Other tags mean that the
        # file has real EXIF too, and Pillow does not tell what that said.
        return Frames(turn, opencv=turn if len(exif) == 1 else UNKNOWN)
    # Older OpenCVs read no EXIF in a WebP, and only the first APP1 segment of a JPEG.
    app1 = (data for marker, data in getattr(image, "applist", ()) if marker == "APP1")
    is_seen = image.format == "PNG" or next(app1, b"").startswith(b"Exif")
    return Frames(turn, opencv=1 if is_seen else UNKNOWN)


def _why_unopened(file: BinaryIO, head: bytes) -> str:
    """`PIL.Image.open` hides why the decoder of a file's format gave up, so ask that decoder."""
    for name in IMAGE_FORMATS:
        decoder, accepts = PIL.Image.OPEN[name]
        if accepts and accepts(head) is True:
            try:
                file.seek(0)
                decoder(file, "")
            except Exception as error:
                reason = " ".join(str(error).split())
                return f"this {name} file is truncated, or of a kind that cannot be read: {reason}"
    return headers.why_unknown(head)


_limits_lock = threading.Lock()
_hosts_limits: list[tuple[bool, int | None]] = []  # an entry for each read in progress


@contextmanager
def _our_limits() -> Iterator[None]:
    """Pillow's two limits are globals. They are ours from the first read in to the last one out."""
    with _limits_lock:
        _hosts_limits.append((ImageFile.LOAD_TRUNCATED_IMAGES, PIL.Image.MAX_IMAGE_PIXELS))
        ImageFile.LOAD_TRUNCATED_IMAGES, PIL.Image.MAX_IMAGE_PIXELS = False, MAX_PIXELS
    try:
        yield
    finally:
        with _limits_lock:
            ImageFile.LOAD_TRUNCATED_IMAGES, PIL.Image.MAX_IMAGE_PIXELS = _hosts_limits.pop()
