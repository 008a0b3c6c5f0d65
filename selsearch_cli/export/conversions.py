"""From our boxes to other conventions. Each function takes and gives (n, 4) integers."""

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.images.orientation import TRANSPOSING, inverse, turned_boxes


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
    size = (height, width) if orientation in TRANSPOSING else (width, height)
    return turned_boxes(boxes, *size, inverse(orientation))
