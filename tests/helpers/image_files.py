"""Image files of many kinds, in memory, and the ways in which trainers read them."""

import io
import struct

import cv2
import numpy as np
import PIL.Image
import tifffile
from PIL import PngImagePlugin

RGB = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
RGB[:2], RGB[-2:] = 0, 255
GREY = RGB[..., 0]
SIX = np.dstack([RGB, np.roll(RGB, 9, axis=1) // 3 * 3])
TURNS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels, -1),
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: np.rot90,
}


def saved(pixels, kind="PNG", **options):
    file = io.BytesIO()
    image = pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)
    image.save(file, kind, **options)
    return file


def tiff(samples, no_data=None, orientation=None, **options):
    """A TIFF's bytes. The last axis of a 3-D array holds the bands."""
    tags = [] if no_data is None else [(42113, "s", 0, str(no_data))]
    tags += [] if orientation is None else [(274, "H", 1, orientation)]
    if samples.ndim == 3:
        options = {"photometric": "minisblack", "planarconfig": "contig"} | options
        if options["planarconfig"] == "separate":
            samples = samples.transpose(2, 0, 1)
    file = io.BytesIO()
    tifffile.imwrite(file, samples, extratags=tags, **options)
    return file.getvalue()


def turned_file(kind, place, orientation):
    """Blocks of colour, with an orientation in the file's EXIF, its XMP, or both."""
    pixels = RGB[2:5, :5].repeat(16, 0).repeat(16, 1)
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    xmp = f'<x:xmpmeta><rdf:Description tiff:Orientation="{orientation}"/></x:xmpmeta>'.encode()
    if place == "tiles":
        return tiff(pixels, orientation=orientation, photometric="rgb", tile=(16, 16))
    if place == "exif":
        return saved(pixels, kind, exif=exif).getvalue()
    if kind == "PNG":
        text = PngImagePlugin.PngInfo()
        text.add_itxt("XML:com.adobe.xmp", xmp.decode())
        return saved(pixels, kind, pnginfo=text).getvalue()
    if kind == "JPEG":
        jpeg = saved(pixels, kind, exif=exif if place == "both" else b"").getvalue()
        xmp = b"http://ns.adobe.com/xap/1.0/\0" + xmp
        return jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(xmp) + 2) + xmp + jpeg[2:]
    return saved(pixels, kind, xmp=xmp).getvalue()


def as_detectron2_reads(file):
    image = PIL.Image.open(io.BytesIO(file))
    orientation = image.getexif().get(0x0112, 1)
    return TURNS[orientation](np.asarray(image.convert("RGB")))


LOADERS = {
    "pillow": lambda file: np.asarray(PIL.Image.open(io.BytesIO(file)).convert("RGB")),
    "opencv": lambda file: cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR),
    "detectron2": as_detectron2_reads,
}
