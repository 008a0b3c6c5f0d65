"""The images that we read: their largest size, their suffixes by decoder, their bands."""

from collections.abc import Iterable

MAX_PIXELS = 300_000_000

# Only these decoders see a file, whatever its name: Pillow would hand EPS to Ghostscript.
IMAGE_FORMATS = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png .apng",
    "BMP": ".bmp",
    "GIF": ".gif",
    "PPM": ".pbm .pgm .ppm .pnm .pfm",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "AVIF": ".avif .avifs",
    "HEIF": ".heic .heif .heics .heifs .hif",
    "JPEG2000": ".jp2 .j2k .jpx",
    "QOI": ".qoi",
    "TGA": ".tga",
}
IMAGE_SUFFIXES = frozenset(" ".join(IMAGE_FORMATS.values()).split())


def band_numbers(bands: object) -> tuple[int, ...]:
    """One band or three, from numbers or text such as "4,3,2". A ValueError says what to use."""
    if isinstance(bands, str):
        bands = bands.replace(",", " ").split()
    parts = bands if isinstance(bands, Iterable) else [bands]
    numbers = tuple(int(text) if text.isdecimal() else 0 for text in map(str, parts))
    if len(numbers) not in (1, 3) or min(numbers) < 1:
        raise ValueError("three band numbers counted from 1, such as 4,3,2, or one for grey")
    return numbers
