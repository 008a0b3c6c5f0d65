"""Turned boxes, polygons and COCO's run lengths, as boxes and masks. Bad ones raise ValueError."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.image_formats import MAX_PIXELS
from selsearch_cli.annotations.base import AnnotatedImage, Mask, Masks, cause_of
from selsearch_cli.annotations.omissions import NO_MASK, UNUSABLE, Omission
from selsearch_cli.errors import MALFORMED

# In a run-length string, each character less "0" holds five bits of a number, lowest first.
_VALUE_BITS, _SIGN_BIT, _MORE_BIT = 0x1F, 0x10, 0x20


def rotated_bounds(box: Sequence[float], degrees: float, size: Sequence[int]) -> Sequence[float]:
    """The bounds of a box that is turned about its centre, as in CVAT, within a stated size."""
    if not degrees:
        return box
    x0, y0, x1, y1 = box
    cos, sin = (abs(round(one(math.radians(degrees)), 12)) for one in (math.cos, math.sin))
    centre = np.array([x0 + x1, y0 + y1]) / 2
    reach = np.array([[cos, sin], [sin, cos]]) @ (x1 - x0, y1 - y0) / 2
    limits = [side or math.inf for side in size]
    return [*np.maximum(centre - reach, 0), *np.minimum(centre + reach, limits)]


def masks_of(image: AnnotatedImage, draw: Callable[[int], Mask | None], place: str) -> Masks | None:
    """The masks that `draw` makes from the number of each of an image's objects with an outline."""
    if image.outlines and not any(outline is not None for outline in image.outlines):
        return None

    def each() -> Iterator[Mask | Omission]:
        for number, outline in enumerate(image.outlines):
            try:
                yield (outline is not None and draw(number)) or Omission(NO_MASK)
            except MALFORMED as error:
                note = f"{place}, the mask of a {image.classes[number]}: {cause_of(error)}"
                yield Omission(UNUSABLE, 1, note)

    return Masks(each(), None)


def polygon_mask(polygons: Sequence[Array], width: int, height: int) -> Mask | None:
    """The union of (k, 2) polygons as pycocotools fills it, or None if it has no pixel."""
    from pycocotools import mask as coco_masks

    _check_size(width, height)
    outlines = [polygon.ravel() for polygon in polygons if len(polygon) >= 3]
    # pycocotools walks each edge in memory, so a stray vertex could exhaust it.
    if not all((abs(outline) <= 10 * max(width, height)).all() for outline in outlines):
        raise ValueError("a polygon has a point far outside the image")
    if not outlines:
        return None
    encoded = coco_masks.merge(coco_masks.frPyObjects(outlines, height, width))
    return run_length_mask(encoded["counts"].decode(), width, height)


def run_length_mask(counts: Any, width: int, height: int) -> Mask | None:
    """A mask from runs down the columns, as a list or a string, or None if it has no pixel.

    pycocotools would decode a cut-off string to stray memory, and each mask at the image's size.
    """
    _check_size(width, height)
    lengths = _unpacked(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    in_range = lengths.ndim == 1 and ((lengths >= 0) & (lengths <= width * height)).all()
    if not in_range or lengths.sum() != width * height:
        raise ValueError("its 'counts' do not add up to the image's area")
    ends, lengths = lengths.cumsum()[1::2], lengths[1::2]
    starts, ends = (ends - lengths)[lengths > 0], ends[lengths > 0]
    if not len(starts):
        return None
    (first_x, first_y), (last_x, last_y) = np.divmod(starts, height), np.divmod(ends - 1, height)
    left, right = int(first_x[0]), int(last_x[-1]) + 1
    top, bottom = int(first_y.min()), int(last_y.max()) + 1
    if (first_x != last_x).any():
        top, bottom = 0, height
    starts, ends = (
        (x - left) * (bottom - top) + y - top for x, y in ((first_x, first_y), (last_x, last_y + 1))
    )
    edges = np.column_stack([starts, ends]).ravel()
    lengths = np.diff(edges, prepend=0, append=(right - left) * (bottom - top))
    columns = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
    return Mask(columns.reshape(right - left, bottom - top).T, left, top)


def bounds_of(mask: Mask) -> list[float]:
    height, width = mask.pixels.shape
    return [mask.left, mask.top, mask.left + width, mask.top + height]


def _check_size(width: int, height: int) -> None:
    if min(width, height) <= 0 or width * height > MAX_PIXELS:
        raise ValueError(f"masks need the image's true size, not {width}×{height}")


def _unpacked(text: str) -> Array:
    """A run-length string's numbers. From the fourth on, each is stored less the last but one."""
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - ord("0")
    if not len(codes) or codes[-1] & _MORE_BIT or ((codes < 0) | (codes >= 2 * _MORE_BIT)).any():
        raise ValueError("its 'counts' are cut off, or are not run lengths")
    lasts = np.flatnonzero(codes & _MORE_BIT == 0)
    n_codes = np.diff(lasts, prepend=-1)
    firsts = lasts + 1 - n_codes
    shifts = 5 * (np.arange(len(codes)) - firsts.repeat(n_codes))
    numbers = np.add.reduceat((codes & _VALUE_BITS) << shifts, firsts)
    numbers -= np.where(codes[lasts] & _SIGN_BIT, 1 << 5 * n_codes, 0)
    numbers[1::2], numbers[2::2] = numbers[1::2].cumsum(), numbers[2::2].cumsum()
    return numbers
