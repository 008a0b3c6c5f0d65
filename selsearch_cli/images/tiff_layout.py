"""Where a TIFF's samples lie. Only the wanted bands are kept, one strip or tile at a time."""

import math
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile
from operator import attrgetter
from typing import Any

import numpy as np
from tifffile import COMPRESSION

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import ImageError
from selsearch_cli.images.headers import TRUNCATED, check_size
from selsearch_cli.images.reduction import Size, covers

MAX_SEGMENT_BYTES = 2**32  # of one strip or tile, which is decoded whole
_BLOCK_BYTES = 2**22
_MAX_BANDS_AS_COLUMNS = 16
_MAX_BANDS_AS_PAGES = 2**12
_MAX_OVERVIEWS = 64  # with their masks
# GDAL's overviews by default pick single pixels. Averaging them down removes much of that aliasing.
_OVERVIEW_MARGIN = 2
# BitsPerSample, StripOffsets, StripByteCounts, ColorMap, TileOffsets, TileByteCounts, ExtraSamples,
# SampleFormat, JPEGTables and GDAL_NODATA.
_VITAL_TAGS = {258, 273, 279, 320, 324, 325, 338, 339, 347, 42113}
_sample_kind = attrgetter("samplesperpixel", "dtype", "bitspersample", "photometric")

type Reader = Callable[[list[int]], Array]  # from n bands' indices to (h, w, n) samples
type Piece = tuple[int, int, int, Array]  # first band, top, left, and (h, w, bands) samples


def first_page(tiff: Any) -> Any:
    """The first page, once its header shows that it is whole and not too large."""
    if not tiff.pages:
        raise ImageError(TRUNCATED)  # most writers put the header's directory last
    page = tiff.pages[0]
    check_size(page.imagewidth, page.imagelength)
    _check_whole(tiff, page)
    if page.dtype is None:
        raise ImageError(f"this TIFF's samples of {page.bitspersample} bits cannot be read.")
    return page


def stored_size(tiff: Any, page: Any) -> tuple[int, int]:
    """The width and height, before any turn."""
    if _pages_are_rows(tiff, page):
        return page.imagelength, tiff.series[0].shape[0]
    return page.imagewidth, page.imagelength


def overview(tiff: Any, page: Any, least: Size) -> Any:
    """The page's smallest overview that is ample for an image of size `least`, or else the page.

    Overviews follow their page, as GDAL and libvips write them, or lie below it, as in OME-TIFF.
    """
    wanted, best = (_OVERVIEW_MARGIN * least[0], _OVERVIEW_MARGIN * least[1]), page
    if covers((page.imagewidth - 1, page.imagelength - 1), wanted):
        with suppress(Exception):  # The page is whole, so damage elsewhere does no harm.
            others = (one.aspage() for one in islice(tiff.pages, 1, None))
            following = takewhile(lambda one: one.is_reduced or one.is_mask, others)
            for one in islice(chain(page.pages or (), following), _MAX_OVERVIEWS):
                is_ample = covers((one.imagewidth, one.imagelength), wanted)
                if is_ample and one.imagewidth < best.imagewidth and _is_overview(one, page):
                    _check_whole(tiff, one)
                    best = one
    return best


def _is_overview(one: Any, page: Any) -> bool:
    """Whether it shows the same scene in the same samples, unlike a mask, label or thumbnail."""
    if not one.is_reduced or one.is_mask or _sample_kind(one) != _sample_kind(page):
        return False
    # Either side may have been rounded by a pixel.
    skew = one.imagewidth * page.imagelength - one.imagelength * page.imagewidth
    return bool(abs(skew) < page.imagewidth + page.imagelength)


def bands_of(
    tiff: Any, page: Any, level: Any, no_data: float | None, pages_too: bool
) -> tuple[int, Reader]:
    """The number of bands, and how to read some from `level`, the page or an overview of it.

    With `pages_too`, a stack's pages are bands. They are read at full size.
    """
    if _pages_are_rows(tiff, page):
        check_size(*tiff.series[0].shape[:2])
        _check_segment(tiff.series[0].nbytes)
        return page.imagewidth, lambda indices: _real(tiff.asarray(maxworkers=1)[..., indices])
    if page.samplesperpixel == 1 and pages_too:
        alike = takewhile(
            lambda one: (one.shape, one.dtype) == (page.shape, page.dtype), tiff.pages
        )
        pages = [one.aspage() for one in islice(alike, _MAX_BANDS_AS_PAGES)]
        if len(pages) > 1:
            return len(pages), lambda indices: np.dstack(
                [_read(tiff, pages[index], [0], no_data) for index in indices]
            )
    return page.samplesperpixel, lambda indices: _read(tiff, level, indices, no_data)


def _pages_are_rows(tiff: Any, page: Any) -> bool:
    """`tifffile.imwrite` stores a (height, width, bands) array as a stack of narrow pages."""
    if page.samplesperpixel > 1 or page.imagewidth > _MAX_BANDS_AS_COLUMNS or not tiff.is_shaped:
        return False
    shape = tiff.series[0].shape
    return len(shape) == 3 and shape[1:] == page.shape and shape[2] < min(shape[:2])


def _check_whole(tiff: Any, page: Any) -> None:
    """tifffile drops a tag whose values lie past the end, and fills in strips that are missing."""
    file, layout = tiff.filehandle, tiff.tiff
    file.seek(page.offset)
    (n_tags,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    entries = np.frombuffer(file.read(n_tags * layout.tagsize), f"{tiff.byteorder}u2")
    listed = _VITAL_TAGS.intersection(entries[:: layout.tagsize // 2].tolist())
    if any(code not in page.tags for code in listed):
        raise ImageError(TRUNCATED)
    if not page.size or min(map(len, (page.dataoffsets, page.databytecounts))) < math.prod(
        page.chunked
    ):
        raise ImageError("the TIFF's header does not say where all its pixels are.")
    if page.is_final:  # its byte counts are often wrong, and are not needed
        end = page.dataoffsets[0] + page.nbytes
    else:
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
    if end > file.size:
        raise ImageError(TRUNCATED)


def _check_segment(n_bytes: int) -> None:
    if n_bytes > MAX_SEGMENT_BYTES:
        raise ImageError(
            f"the TIFF holds over {MAX_SEGMENT_BYTES >> 30} GiB in one piece. Save it in tiles."
        )


def _read(tiff: Any, page: Any, indices: list[int], no_data: float | None) -> Array:
    if page.index:
        _check_whole(tiff, page)
    shape = page.imagelength, page.imagewidth, len(indices)
    values = np.zeros(shape, _real(np.empty(0, page.dtype)).dtype)
    if no_data and not all(page.databytecounts):
        values[:] = no_data  # a sparse file leaves out the tiles that hold nothing else
    pieces = _raw_blocks if page.is_final and page.databytecounts[0] else _segments
    for first_band, top, left, piece in pieces(tiff, page, indices):
        window = values[top : top + piece.shape[0], left : left + piece.shape[1]]
        piece = _real(piece[: window.shape[0], : window.shape[1]])  # tiles overhang the image
        if indices == list(range(first_band, first_band + piece.shape[2])):
            window[:] = piece
            continue
        for channel, band in enumerate(indices):
            if 0 <= band - first_band < piece.shape[2]:
                window[..., channel] = piece[..., band - first_band]
    return values


def _planes(page: Any, indices: list[int]) -> list[int]:
    """The planes that hold these bands. Interleaved bands all lie in plane 0."""
    n_planes, *_ = page.shaped
    return sorted(set(indices)) if n_planes > 1 else [0]


def _raw_blocks(tiff: Any, page: Any, indices: list[int]) -> Iterator[Piece]:
    """Uncompressed samples, a few rows at a time: such a file is often one huge strip."""
    _, depth, height, width, n_interleaved = page.shaped
    dtype = page.dtype.newbyteorder(tiff.byteorder)
    row_bytes = width * n_interleaved * dtype.itemsize
    n_rows = -(-_BLOCK_BYTES // row_bytes)
    for plane in _planes(page, indices):
        tiff.filehandle.seek(page.dataoffsets[0] + plane * depth * height * row_bytes)
        for top in range(0, height, n_rows):
            data = tiff.filehandle.read(min(n_rows, height - top) * row_bytes)
            yield plane, top, 0, np.frombuffer(data, dtype).reshape(-1, width, n_interleaved)


def _segments(tiff: Any, page: Any, indices: list[int]) -> Iterator[Piece]:
    """The decoded strips or tiles of the wanted planes. Of a volume, those of the first slice."""
    _check_segment(math.prod(page.chunks) * page.dtype.itemsize)
    n_planes, depth, *_ = page.shaped
    per_plane = math.prod(page.chunked) // n_planes
    per_slice = per_plane // -(-depth // page.tiledepth)
    for plane in _planes(page, indices):
        for index in range(plane * per_plane, plane * per_plane + per_slice):
            if not (page.dataoffsets[index] and page.databytecounts[index]):
                continue
            tiff.filehandle.seek(page.dataoffsets[index])
            data = tiff.filehandle.read(page.databytecounts[index])
            if page.compression == COMPRESSION.JPEG and b"\xff\xd9" not in data:
                raise ImageError(TRUNCATED)  # with no end marker, libjpeg would fill in grey
            segment, (_, _, top, left, _), _ = page.decode(
                data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader
            )
            yield plane, top, left, segment[0]


def _real(values: Array) -> Array:
    """The amplitude of complex samples, as radar images have."""
    return np.abs(values) if values.dtype.kind == "c" else values
