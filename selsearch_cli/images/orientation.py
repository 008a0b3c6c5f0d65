"""EXIF orientations: applying one, and what other programs' loaders make of it."""

import re
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array

UNKNOWN = 0
TURNS = range(2, 9)
TRANSPOSING = (5, 6, 7, 8)  # the orientations that swap width and height
MIRRORING_X, MIRRORING_Y = (2, 3, 6, 7), (3, 4, 7, 8)  # after any transposition

_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # for cv2.flip, after any transposition


class Frames(NamedTuple):
    """For each kind of loader, the EXIF orientation that would turn its pixels into ours.

    It is 1 where the loader gives the image as it is displayed, and `UNKNOWN` where its versions
    disagree. docs/images.md has the measurements.
    """

    pillow: int = 1
    opencv: int = 1
    detectron2: int = 1


UPRIGHT = Frames()


def turned(pixels: Array, orientation: int) -> Array:
    """Stored pixels as they are displayed. `pixels` may be overwritten."""
    if orientation not in TURNS:
        return pixels
    import cv2

    if orientation in TRANSPOSING:
        pixels = cv2.transpose(pixels)
    if orientation in _FLIP_CODES:
        cv2.flip(pixels, _FLIP_CODES[orientation], pixels)
    return pixels


def turned_boxes(boxes: Array, width: int, height: int, orientation: int) -> Array:
    """(n, 4) boxes in stored pixels as they are displayed, which is at `width` × `height`."""
    x0, y0, x1, y1 = boxes.T
    if orientation in TRANSPOSING:
        x0, y0, x1, y1 = y0, x0, y1, x1
    if orientation in MIRRORING_X:
        x0, x1 = width - x1, width - x0
    if orientation in MIRRORING_Y:
        y0, y1 = height - y1, height - y0
    return np.stack([x0, y0, x1, y1], axis=1)


def turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """A stored width and height as they are displayed."""
    return (size[1], size[0]) if orientation in TRANSPOSING else size


def inverse(orientation: int) -> int:
    """The orientation that undoes this one. All but the two quarter turns undo themselves."""
    return {6: 8, 8: 6}.get(orientation, orientation)


def xmp_orientation(xmp: object) -> int:
    """The orientation in an XMP packet, or 1."""
    packet = xmp.encode() if isinstance(xmp, str) else xmp
    found = isinstance(packet, bytes) and re.search(rb'tiff:Orientation(?:="|>)([1-8])', packet)
    return int(found[1]) if found else 1
