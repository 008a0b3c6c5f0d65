"""From our boxes to other conventions. Each function takes and gives (n, 4) integers."""

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.images.orientation import TRANSPOSING


def exclusive(boxes: Array) -> Array:
    return boxes


def inclusive(boxes: Array) -> Array:
    """The far corner is the box's last pixel."""
    x0, y0, x1, y1 = boxes.T
    return np.stack([x0, y0, x1 - 1, y1 - 1], axis=1)


def matlab(boxes: Array) -> Array:
    """First row, first column, last row and last column, counted from 1."""
    x0, y0, x1, y1 = boxes.T
    return np.stack([y0 + 1, x0 + 1, y1, x1], axis=1)


def unturned(boxes: Array, width: int, height: int, orientation: int) -> Array:
    """Boxes of a displayed width × height image, in the frame that `orientation` turns into it."""
    x0, y0, x1, y1 = boxes.T
    if orientation in (2, 3, 6, 7):
        x0, x1 = width - x1, width - x0
    if orientation in (3, 4, 7, 8):
        y0, y1 = height - y1, height - y0
    return np.stack((y0, x0, y1, x1) if orientation in TRANSPOSING else (x0, y0, x1, y1), axis=1)
