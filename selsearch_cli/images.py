"""Image files and users' arrays, brought to the 8-bit RGB pixels that a person sees."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import PIL.Image
import pillow_heif
from PIL import ExifTags, ImageFile

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.image_formats import IMAGE_FORMATS, MAX_PIXELS
from selsearch_cli.errors import ImageError, UsageError

_TURNS = {
    2: PIL.Image.Transpose.FLIP_LEFT_RIGHT,
    3: PIL.Image.Transpose.ROTATE_180,
    4: PIL.Image.Transpose.FLIP_TOP_BOTTOM,
    5: PIL.Image.Transpose.TRANSPOSE,
    6: PIL.Image.Transpose.ROTATE_270,
    7: PIL.Image.Transpose.TRANSVERSE,
    8: PIL.Image.Transpose.ROTATE_90,
}
_BITS = ExifTags.Base.BitsPerSample
_BANDS = ("R", "G", "B", "A")
# Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
_OTHER_BYTE_ORDER = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX", *_BANDS)
    for order, other in ("BL", "LB", "NB" if sys.byteorder == "little" else "NL")
}
_WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_STRIP_PIXELS = 2**16

pillow_heif.register_heif_opener()

Source = str | os.PathLike[str] | BinaryIO


class Image(NamedTuple):
    """`pixels` is (h, w, 3) uint8 RGB as displayed. `orientation`, 1 to 8, is the EXIF turn that
    they have had and that Pillow's `Image.open` alone would not have given them."""

    pixels: Array
    orientation: int


def read_image(source: Source) -> Image:
    """Decode the first frame of a path or an open binary file. An error names only a path."""
    try:
        with _pillow_limits():
            return _decode(source)
    except MemoryError:
        raise
    except Exception as error:  # on damaged files, decoders raise errors of every kind
        name = f"{source}: " if isinstance(source, str | os.PathLike) else ""
        raise ImageError(name + _cause(error)) from error


def as_rgb(array: Array | PIL.Image.Image) -> Array:
    """(h, w, 3) uint8 from grey or RGB, with or without alpha: uint8, uint16, bool or float 0-1."""
    if array is None:
        raise UsageError("The image is None, as from cv2.imread on a file that it cannot read.")
    if isinstance(array, PIL.Image.Image) and array.mode[0] not in "IF":
        array = _rgb_pixels(array)  # as an array, a palette or CMYK would pass for grey or RGBA
    array = np.asarray(array)
    shape = array.shape
    if array.ndim not in (2, 3) or not array.size:
        raise UsageError(f"An image is (height, width) or (height, width, 3), not {shape}.")
    array = np.atleast_3d(array)
    if array.shape[2] > 4:
        way_out = (
            "Channels come last: pass image.transpose(1, 2, 0)."
            if shape[0] <= 4
            else "Pass grey, RGB or RGBA."
        )
        raise UsageError(f"An image of shape {shape} has {shape[2]} channels. {way_out}")
    if shape[0] * shape[1] > MAX_PIXELS:
        raise UsageError(f"An image of shape {shape} has over {MAX_PIXELS:,} pixels. Shrink it.")
    if array.dtype.kind in "bf":
        low, high = float(array.min()), float(array.max())
        if not np.isfinite([low, high]).all():
            raise UsageError("The image holds NaN or infinity. Replace those values.")
        if low < -0.001 or high > 1.001:  # resampling leaves rounding errors
            raise UsageError(
                f"A float image runs from 0 to 1, but this one from {low:g} to {high:g}. "
                "Undo any normalisation, and divide values of 0-255 by 255."
            )
        array = _to_bytes(array, 0, 1)
    elif array.dtype.type is np.uint16:
        array = _deep_to_bytes(array)
    elif array.dtype != np.uint8:
        raise UsageError(
            f"An image is uint8, uint16, bool or float, not {array.dtype}. "
            "For values of 0-255, pass image.astype('uint8')."
        )
    if array.shape[2] == 3:
        return np.require(array, requirements=("C", "W"))
    return _rgb_pixels(_as_pillow(array))


def _decode(source: Source) -> Image:
    with PIL.Image.open(source, formats=list(IMAGE_FORMATS)) as file:
        if file.width * file.height > MAX_PIXELS:
            raise PIL.Image.DecompressionBombError
        if file.format in ("JPEG", "MPO") and (unpadded := _without_zero_tail(file)):
            return _decode(unpadded)
        deep_colour = _lay_out(file)
        file.load()
        orientation = _orientation(file)  # after loading, which already turns a TIFF
        image: PIL.Image.Image = file
        if deep_colour:
            samples = np.asarray(file).astype(np.uint16) << 8 | _low_bytes(source)
            image = _from_deep(samples, file.info.get("transparency"))
        elif file.mode[0] in "IF":
            image = _from_deep(np.atleast_3d(np.asarray(file)), file.info.get("transparency"))
        if orientation in _TURNS:
            image = image.transpose(_TURNS[orientation])
        return Image(_rgb_pixels(image), orientation)


def _without_zero_tail(file: ImageFile.ImageFile) -> BinaryIO | None:
    """A broken-off download can end in zeros, which the JPEG decoder would take for pixels."""
    assert file.fp
    file.fp.seek(-1, os.SEEK_END)
    if file.fp.read(1) != b"\0":
        return None
    file.fp.seek(0)
    return io.BytesIO(file.fp.read().rstrip(b"\0"))


def _lay_out(file: Any, low_bytes: bool = False) -> bool:
    """Put right how Pillow takes deep samples to lie in the file. True for 16-bit colour."""
    deep_colour = False
    for i, tile in enumerate(file.tile):
        codec, arguments = tile.codec_name, tile.args
        layout, *rest = arguments if isinstance(arguments, tuple) else [arguments]
        if codec == "ppm" and layout == "RGB" and rest[-1] > 255:
            codec, layout, rest = "raw", "RGB;16B", []
        elif codec == "libtiff" and layout in ("I;16BS", "I;32BS", "F;32BF"):
            layout = layout.replace("B", "N")  # libtiff has already swapped the bytes
        elif file.format == "TIFF" and layout in _BANDS and 16 in file.tag_v2.get(_BITS, ()):
            layout += ";16L" if file.tag_v2.prefix == b"II" else ";16B"  # separate planes
        elif layout not in _OTHER_BYTE_ORDER:
            continue
        deep_colour = layout in _OTHER_BYTE_ORDER
        layout = _OTHER_BYTE_ORDER[layout] if low_bytes else layout
        file.tile[i] = tile._replace(codec_name=codec, args=(layout, *rest))
    return deep_colour


def _low_bytes(source: Source) -> Array:
    with PIL.Image.open(source, formats=list(IMAGE_FORMATS)) as file:
        _lay_out(file, low_bytes=True)
        return np.asarray(file)


def _orientation(image: PIL.Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        return int(orientation) if orientation in _TURNS else 1
    except Exception:  # viewers show an image with damaged EXIF as it is stored
        return 1


def _from_deep(samples: Array, transparent: object) -> PIL.Image.Image:
    """An 8-bit image from (h, w, channels) deeper samples, of which one colour may be clear."""
    pixels = _deep_to_bytes(samples)
    if transparent is not None:
        pixels[(samples == transparent).all(axis=2)] = 255
    return _as_pillow(pixels)


def _deep_to_bytes(samples: Array) -> Array:
    """Scale (h, w, channels) samples by the range that they use, and any alpha by its own."""
    n_colours = 3 if samples.shape[2] >= 3 else 1
    colours, alpha = samples[..., :n_colours], samples[..., n_colours:]
    visible = colours[alpha[..., 0] > 0] if alpha.size else colours
    pixels = _to_bytes(colours, *_black_and_white(visible))
    return np.dstack([pixels, _to_bytes(alpha, 0, _white_level(alpha.max(initial=0)))])


def _black_and_white(samples: Array) -> tuple[float, float]:
    """The range of the smallest bit depth that holds the samples, or else their own range."""
    samples = samples[np.isfinite(samples)]
    if not samples.size:
        return 0, 1
    # A few hot pixels or no-data marks must not set the range.
    low, high = map(float, np.quantile(samples, [0.001, 0.999], method="nearest"))
    if low == high:
        low, high = float(samples.min()), float(samples.max())
    white = _white_level(high)
    fills_depth = low >= 0 and high <= white and high - low >= white / 8
    return (0, white) if fills_depth or low == high else (low, high)


def _white_level(highest: float) -> int:
    return next((level for level in _WHITE_LEVELS if highest <= level), _WHITE_LEVELS[-1])


def _to_bytes(samples: Array, black: float, white: float) -> Array:
    scaled: Array = samples.astype(np.float64 if samples.itemsize > 2 else np.float32)
    np.nan_to_num(scaled, copy=False, nan=black)
    scaled.clip(black, white, out=scaled)
    scaled -= black
    scaled *= 255 / (white - black)
    return np.rint(scaled, out=scaled).astype(np.uint8)


def _as_pillow(pixels: Array) -> PIL.Image.Image:
    return PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _rgb_pixels(image: PIL.Image.Image) -> Array:
    """(h, w, 3) uint8, with anything transparent laid over white."""
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = PIL.Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    # Whole, the image would be copied three times on its way out; a strip stays in the cache.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = -(-_STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = pixels[top : top + rows]
        strip.data.cast("B")[:] = image.crop((0, top, image.width, top + len(strip))).tobytes()
    return pixels


def _cause(error: Exception) -> str:
    if isinstance(error, PIL.Image.DecompressionBombError | PIL.Image.DecompressionBombWarning):
        return f"the image has over {MAX_PIXELS:,} pixels. Shrink it or cut it into tiles."
    if isinstance(error, PIL.UnidentifiedImageError):
        return "the file is empty, damaged or in no known image format."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}."
    return f"the image cannot be decoded: {' '.join(str(error).split()) or type(error).__name__}"


_limits_lock = threading.Lock()
_hosts_limits: list[tuple[bool, int | None]] = []  # an entry for each read in progress


@contextmanager
def _pillow_limits() -> Iterator[None]:
    """Pillow's two limits are globals. They are ours from the first read in to the last one out."""
    with _limits_lock:
        _hosts_limits.append((ImageFile.LOAD_TRUNCATED_IMAGES, PIL.Image.MAX_IMAGE_PIXELS))
        ImageFile.LOAD_TRUNCATED_IMAGES, PIL.Image.MAX_IMAGE_PIXELS = False, MAX_PIXELS
    try:
        yield
    finally:
        with _limits_lock:
            ImageFile.LOAD_TRUNCATED_IMAGES, PIL.Image.MAX_IMAGE_PIXELS = _hosts_limits.pop()
