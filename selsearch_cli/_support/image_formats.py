"""The images that we read: their largest size, and their suffixes by decoder."""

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
