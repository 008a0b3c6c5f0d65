"""An image's size and orientation, from its header where that can be trusted."""

from contextlib import suppress
from typing import BinaryIO

from selsearch_cli.images.headers import TIFF_SIGNATURES
from selsearch_cli.images.orientation import turned_size
from selsearch_cli.images.reading import read_image

_PNG_METADATA = (b"eXIf", b"Xtexif", b"XtRaw profile type exif", b"XtXML:com.adobe.xmp")


def read_geometry(file: BinaryIO) -> tuple[int, int, int]:
    """The width, height and orientation that `read_image` would give."""
    # Whatever is wrong with a header, decoding the image will get past it or say what it is.
    with suppress(Exception):
        size, orientation = _from_header(file)
        return *turned_size(size, orientation), orientation
    image = read_image(file)
    return *image.size, image.orientation


def _from_header(file: BinaryIO) -> tuple[tuple[int, int], int]:
    is_tiff = file.read(4) in TIFF_SIGNATURES
    file.seek(0)
    if is_tiff:
        from selsearch_cli.images.tiff import displayed_size

        return displayed_size(file), 1  # Pillow, whose frame counts, turns a TIFF as it loads it
    from selsearch_cli.images import with_pillow

    with with_pillow.opened(file) as header:
        is_plain = header.format == "PNG" and not _may_hold_a_turn(file)
        return header.size, 1 if is_plain else with_pillow.frames_of(header).pillow


def _may_hold_a_turn(png: BinaryIO) -> bool:
    """Such chunks may follow the pixels, which Pillow would decode to get there."""
    png.seek(0)
    content = png.read()
    return any(chunk in content for chunk in _PNG_METADATA)
