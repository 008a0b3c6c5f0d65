"""Overlap and suppression of boxes: rows of x0, y0, x1, y1 with the far edges exclusive."""

from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step

Box = tuple[Any, Any, Any, Any]


def areas(boxes: Array) -> Array:
    """(n,) float64 areas of (n, 4) boxes."""
    sides = np.subtract(boxes[:, 2:], boxes[:, :2], dtype=np.float64)
    return sides[:, 0] * sides[:, 1]


def overlaps(first: Array, second: Array) -> Array:
    """(n, m) float64 intersection over union of (n, 4) and (m, 4) boxes. Fastest with m > n."""
    return _overlaps(_columns(first), _columns(second))


def suppress(boxes: Array, threshold: float, limit: int | None = None) -> Array:
    """Indices of the first `limit` boxes that overlap no earlier kept box by over `threshold`."""
    return _suppress(_columns(boxes), float(threshold), len(boxes) if limit is None else limit)


def _columns(boxes: Array) -> Array:
    """(4, n) float64: loops over a row of this layout vectorise."""
    return np.array(np.reshape(boxes, (-1, 4)).T, dtype=np.float64, order="C")


@step
def box_at(columns: Array, i: Any) -> Box:
    return columns[0, i], columns[1, i], columns[2, i], columns[3, i]


@step
def overlap(a: Box, b: Box) -> Any:
    """Intersection over union in the boxes' own float type, for use inside kernels."""
    zero, tiny = np.float32(0), np.float32(1e-12)
    width = max(min(a[2], b[2]) - max(a[0], b[0]), zero)
    height = max(min(a[3], b[3]) - max(a[1], b[1]), zero)
    shared = width * height
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / max(union, tiny)


@kernel
def _overlaps(first: Array, second: Array) -> Array:
    result = np.empty((first.shape[1], second.shape[1]))
    for i in range(first.shape[1]):
        box = box_at(first, i)
        for j in range(second.shape[1]):
            result[i, j] = overlap(box, box_at(second, j))
    return result


@kernel
def _suppress(columns: Array, threshold: float, limit: int) -> Array:
    kept = np.empty(columns.shape[1], np.int64)
    kept_columns = np.empty(columns.shape)
    n_kept = 0
    for i in range(columns.shape[1]):
        if n_kept == limit:
            break
        box = box_at(columns, i)
        covered = False
        for j in range(n_kept):
            covered |= overlap(box, box_at(kept_columns, j)) > threshold
        if not covered:
            kept[n_kept] = i
            for side in range(4):
                kept_columns[side, n_kept] = columns[side, i]
            n_kept += 1
    return kept[:n_kept]
