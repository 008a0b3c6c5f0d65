"""An image's size and orientation, from its header where that can be trusted."""

from contextlib import suppress
from typing import BinaryIO

from selsearch_cli.images.orientation import TRANSPOSING
from selsearch_cli.images.reading import read_image

_PNG_METADATA = (b"eXIf", b"Xtexif", b"XtRaw profile type exif", b"XtXML:com.adobe.xmp")


def read_geometry(file: BinaryIO) -> tuple[int, int, int]:
    """The width, height and orientation that `read_image` would give."""
    from selsearch_cli.images import with_pillow

    # Whatever is wrong with a header, decoding the image will get past it or say what it is.
    with suppress(Exception), with_pillow.opened(file) as header:
        if header.format != "TIFF":
            is_plain = header.format == "PNG" and not _may_hold_a_turn(file)
            orientation = 1 if is_plain else with_pillow.frames_of(header).pillow
            width, height = header.size[:: -1 if orientation in TRANSPOSING else 1]
            return width, height, orientation
    image = read_image(file)
    return image.pixels.shape[1], image.pixels.shape[0], image.orientation


def _may_hold_a_turn(png: BinaryIO) -> bool:
    """Such chunks may follow the pixels, which Pillow would decode to get there."""
    png.seek(0)
    content = png.read()
    return any(chunk in content for chunk in _PNG_METADATA)
