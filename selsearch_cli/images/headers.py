"""Telling files apart by their headers, and what to say of one that we do not read."""

import re

from selsearch_cli._support.image_formats import MAX_PIXELS
from selsearch_cli.errors import ImageError

HEAD_BYTES = 512  # enough for every signature here
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
TOO_LARGE = f"the image has over {MAX_PIXELS:,} pixels. Shrink it or cut it into tiles."
TRUNCATED = "the file is truncated."

_OTHER_IMAGES = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc",
    "PAM": rb"P7\s",
    "colour PFM": rb"PF\s",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
    "DICOM": rb".{128}DICM",
    "FITS": rb"SIMPLE  =",
    "NumPy": rb"\x93NUMPY",
    "ICO": rb"\0\0\x01\0[^\0]\0",
    "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
    "PDF": rb"%PDF",
    "SVG": rb"\s*(<[?!][^>]*>\s*)*<svg",
}
_NO_IMAGES = {
    "the file is empty.": rb"\Z",
    "the file is a web page, not an image. Download it again.": rb"(?i)\s*<(!doctype )?html",
    "the file is a Git LFS pointer. Get the image with: git lfs pull": rb"version \S*git-lfs",
}


def check_size(width: int, height: int) -> None:
    """Refuse an image by the size in its header, before any pixel is decoded."""
    if width * height > MAX_PIXELS:
        raise ImageError(TOO_LARGE)


def why_unknown(head: bytes) -> str:
    """What to say of a file that starts with `head` and that no decoder of ours recognises."""
    for name, signature in _OTHER_IMAGES.items():
        if re.match(signature, head, re.DOTALL):
            return f"selsearch does not read {name} files. Convert it to PNG or TIFF."
    for message, signature in _NO_IMAGES.items():
        if re.match(signature, head):
            return message
    return "the file is in no known image format."
