"""What a TIFF's samples mean: its bands, alpha, no-data value, palette and orientation."""

from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import ExifTags
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import ImageError
from selsearch_cli.images import tiff_layout, with_pillow
from selsearch_cli.images.bands import band_indices
from selsearch_cli.images.orientation import (
    TURNS,
    UNKNOWN,
    Frames,
    inverse,
    turned,
    turned_size,
    xmp_orientation,
)
from selsearch_cli.images.reduction import LeastScale, Size, least_size
from selsearch_cli.images.samples import Samples, to_bytes

# tifffile gives samples as they are stored. Pillow converts CMYK, Lab and YCbCr, and its libtiff
# has the codecs of fax machines and old scanners.
_PLAIN_COLOURS = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_LIBTIFF_CODECS = (2, 3, 4, 6, 32771, 32809)  # CCITT's three, old JPEG, CCITT RLEW, ThunderScan
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def decode(
    file: BinaryIO, bands: tuple[int, ...] | None, least_scale: LeastScale
) -> tuple[Array, Size, Frames, int]:
    """The first page's pixels and full size as displayed, the loaders' frames and the number of
    bands."""
    with _opened(file) as tiff:
        page = tiff_layout.first_page(tiff)
        turn, frames = _turn_and_frames(page)
        stored_size = tiff_layout.stored_size(tiff, page)
        size = turned_size(stored_size, turn)
        level = tiff_layout.overview(tiff, page, least_size(stored_size, least_scale))
        # tifffile's JPEG decoder gives RGB, and Pillow cannot reach every overview.
        is_jpeg_overview = level is not page and _is_ycbcr_jpeg(level)
        is_plain = page.photometric in (*_PLAIN_COLOURS, PHOTOMETRIC.PALETTE)
        if is_jpeg_overview or (is_plain and level.compression not in _LIBTIFF_CODECS):
            samples, n_bands = _samples(tiff, page, level, bands)
            pixels = samples.rgb()
            del samples
        else:
            _check_for_pillow(page)
            with with_pillow.opened(file) as image:
                if image.getexif().get(ExifTags.Base.Orientation) in TURNS:
                    turn = 1  # Pillow turns a TIFF as it loads it
                pixels, n_bands = with_pillow.pixels_of(image, file, bands)
    return turned(pixels, turn), size, frames, n_bands


def displayed_size(file: BinaryIO) -> tuple[int, int]:
    """The width and height of what `decode` gives, from the header alone."""
    with _opened(file) as tiff:
        page = tiff_layout.first_page(tiff)
        return turned_size(tiff_layout.stored_size(tiff, page), _turn_and_frames(page)[0])


def _opened(file: BinaryIO) -> Any:
    # The name is fixed because tifffile would read the same bytes differently by their suffix.
    return tifffile.TiffFile(file, name="image.tif")


def _is_ycbcr_jpeg(page: Any) -> bool:
    kind = page.photometric, page.compression, page.planarconfig, page.samplesperpixel
    return kind == (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG, PLANARCONFIG.CONTIG, 3)


def _check_for_pillow(page: Any) -> None:
    """Pillow unpacks uncompressed files itself, and would garble deep planes."""
    is_planar = page.planarconfig == PLANARCONFIG.SEPARATE
    if page.compression == COMPRESSION.NONE and is_planar and page.bitspersample > 8:
        raise ImageError("separate 16-bit planes can be read in grey or RGB only. Convert it.")


def _samples(
    tiff: Any, page: Any, level: Any, bands: tuple[int, ...] | None
) -> tuple[Samples, int]:
    """The chosen bands with any true alpha, and the number of bands apart from that alpha.

    The samples are those of `level`, the page or an overview of it. The page says what they mean.
    """
    no_data, alpha_index = _no_data(page), _alpha_index(page)
    is_palette = page.photometric == PHOTOMETRIC.PALETTE
    pages_too = bands is not None and not is_palette
    n_bands, read = tiff_layout.bands_of(tiff, page, level, no_data, pages_too)
    indices = [0] if is_palette else band_indices(bands, n_bands)
    has_alpha = alpha_index is not None and alpha_index not in indices
    values = read([*indices, alpha_index] if has_alpha and alpha_index else indices)
    colours, alpha = (values[..., :-1], values[..., -1]) if has_alpha else (values, None)
    if is_palette:
        entries = colours[..., 0].view(f"u{colours.itemsize}")  # one bit comes as bool
        colours, n_bands = _palette(page)[:, band_indices(bands, 3)][entries], 3 + has_alpha
    else:
        colours = _widened(colours, page.bitspersample)
    samples = Samples(
        colours,
        None if alpha is None else _widened(alpha, page.bitspersample),
        premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        white_is_zero=page.photometric == PHOTOMETRIC.MINISWHITE,
        no_data=no_data,
    )
    if samples.alpha_is_data():
        samples = replace(samples, alpha=None)
    n_bands -= samples.alpha is not None
    if n_bands > (3 if page.photometric == PHOTOMETRIC.RGB else 1):
        # An instrument's bands are not a finished picture, whose exposure should be kept.
        samples = replace(samples, least_span=1 / 2)
    return samples, n_bands


def _alpha_index(page: Any) -> int | None:
    """The band that claims to be alpha. It follows one grey band, or three bands or more."""
    n_samples, extras = page.samplesperpixel, page.extrasamples
    if page.photometric == PHOTOMETRIC.RGB and n_samples == 4 and not extras:
        return 3  # OpenCV writes alpha without declaring it
    for index, kind in enumerate(extras, n_samples - len(extras)):
        if kind in _ALPHAS and (index >= 3 or (index, n_samples) == (1, 2)):
            return index
    return None


def _no_data(page: Any) -> float | None:
    """GDAL's no-data value, rounded as the samples are. tifffile's own is 0 when there is none."""
    try:
        value = float(page.tags.valueof("GDAL_NODATA", "").replace(",", "."))
    except ValueError:
        return None
    if page.dtype.kind in "iu":
        limits = np.iinfo(page.dtype)
        return int(value) if value.is_integer() and limits.min <= value <= limits.max else None
    with np.errstate(over="ignore"):
        return float(page.dtype.type(value).real)


def _palette(page: Any) -> Array:
    """(3, n) 16-bit levels in the file, as (n, 3) uint8. Some writers store 8-bit levels."""
    if page.colormap is None:
        raise ImageError("the TIFF has no palette for its colours.")
    levels = page.colormap.T
    return (levels >> 8 if levels.max() > 255 else levels).astype(np.uint8)


def _widened(values: Array, bits: object) -> Array:
    """Samples of under 8 bits at the scale of a byte."""
    if not isinstance(bits, int) or bits >= 8:
        return values
    return to_bytes(np.arange(2**bits), 0, 2**bits - 1)[values.view(np.uint8)]


def _turn_and_frames(page: Any) -> tuple[int, Frames]:
    """Pillow turns a TIFF by itself, so Detectron2, which then applies the tag, turns it twice."""
    declared = page.tags.valueof("Orientation")
    if declared in TURNS:
        turn = int(declared)
        # OpenCV turns each tile by itself, or fails.
        return turn, Frames(opencv=UNKNOWN if page.is_tiled else 1, detectron2=inverse(turn))
    turn = xmp_orientation(page.tags.valueof("XMP")) if declared is None else 1
    return turn, Frames(opencv=turn, detectron2=UNKNOWN if turn in TURNS else 1)
