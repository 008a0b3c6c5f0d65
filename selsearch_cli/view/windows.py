"""Which part of an image a picture shows. A window is x0, y0, x1, y1 in full-size pixels."""

from collections.abc import Sequence

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import UsageError
from selsearch_cli.search.regions import Window

_MOST_CANDIDATES = 1000  # `busiest` compares every pair of them


def checked_window(given: str | Sequence[float], width: int, height: int) -> Window:
    """A user's window, as four numbers or as they are typed, cut to fit the image."""
    try:
        sides = given.replace(",", " ").split() if isinstance(given, str) else given
        x0, y0, x1, y1 = (round(float(side)) for side in sides)
    except TypeError, ValueError, OverflowError:
        raise UsageError(f"--window is {given!r}; give four numbers: X0,Y0,X1,Y1.") from None
    x0, y0, x1, y1 = common((x0, y0, x1, y1), (0, 0, width, height))
    if x0 >= x1 or y0 >= y1:
        raise UsageError(
            f"--window {given!r} holds no part of the {width}×{height} image. "
            "Give its top-left and its bottom-right corner: X0,Y0,X1,Y1."
        )
    return x0, y0, x1, y1


def common(first: Window, second: Window) -> Window:
    """Their intersection. If they do not meet, it ends before it starts."""
    x0, y0 = map(max, first[:2], second[:2], strict=True)
    x1, y1 = map(min, first[2:], second[2:], strict=True)
    return x0, y0, x1, y1


def sampled(values: Array, covered: Window, shown: Window, size: tuple[int, int]) -> Array:
    """The `shown` part, at `size` (width, height), of a map that stands for `covered`."""
    indices = []
    for axis, length in enumerate(values.shape[::-1]):
        (start, end), (first, last) = covered[axis::2], shown[axis::2]
        centres = first + (np.arange(size[axis]) + 0.5) * (last - first) / size[axis]
        indices.append(((centres - start) * length / (end - start)).astype(int))
    columns, rows = indices
    return values[rows[:, None], columns]


def as_typed(window: Window) -> str:
    return ",".join(map(str, window))


def mostly_inside(boxes: Array, window: Window) -> Array:
    """(n,) bool: whether at least half of each box lies in the window."""
    cut = boxes.clip(window[:2] * 2, window[2:] * 2)
    return 2 * _sides(cut).prod(axis=1) >= _sides(boxes).prod(axis=1)


def typical_side(boxes: Array) -> float:
    """The median of the boxes' longer sides; infinity if there are none."""
    return float(np.median(_sides(boxes).max(axis=1))) if len(boxes) else np.inf


def around(box: Array, width: int, height: int) -> Window:
    """A square around a box, with room for its surroundings."""
    side = max(96, 2 * (box[2:] - box[:2]).max())
    return _centred((box[:2] + box[2:]) / 2, (side, side), width, height)


def busiest(boxes: Array, size: tuple[float, float], width: int, height: int) -> Window:
    """The window of about `size` (width, height) that holds most of the first boxes' centres."""
    centres = (boxes[:_MOST_CANDIDATES, :2] + boxes[:_MOST_CANDIDATES, 2:]) / 2
    near = (2 * abs(centres[:, None] - centres) <= size).all(axis=2)
    return _centred(centres[near.sum(axis=1).argmax()], size, width, height)


def _centred(centre: Array, size: tuple[float, float], width: int, height: int) -> Window:
    """It is moved and cut to fit the image."""
    fitted = np.minimum(size, (width, height)).astype(int)
    start = (centre - fitted / 2).clip(0, (width, height) - fitted).astype(int)
    x0, y0, x1, y1 = map(int, np.concatenate([start, start + fitted]))
    return x0, y0, x1, y1


def _sides(boxes: Array) -> Array:
    return np.subtract(boxes[:, 2:], boxes[:, :2], dtype=np.float64)
