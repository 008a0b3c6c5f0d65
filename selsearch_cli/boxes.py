"""Overlap and suppression of boxes: rows of x0, y0, x1, y1 with the far edges exclusive."""

from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step

type Box = tuple[Any, Any, Any, Any]


def areas(boxes: Array) -> Array:
    """The area of each box.

    Parameters
    ----------
    boxes : (n, 4) array

    Returns
    -------
    (n,) float64 array

    Examples
    --------
    >>> areas(np.array([[0, 0, 4, 3], [5, 5, 6, 7]])).tolist()
    [12.0, 2.0]
    """
    sides = np.subtract(boxes[:, 2:], boxes[:, :2], dtype=np.float64)
    return sides[:, 0] * sides[:, 1]


def overlaps(first: Array, second: Array) -> Array:
    """The intersection over union (IoU) of every pair of boxes from two sets.

    Parameters
    ----------
    first : (n, 4) or (4,) array
    second : (m, 4) or (4,) array
        The loop over these is vectorised, so give the larger set here.

    Returns
    -------
    (n, m) float64 array
        From 0 to 1. Two empty boxes have an IoU of 0.

    Examples
    --------
    >>> overlaps(np.array([[0, 0, 4, 4]]), np.array([[0, 0, 4, 2], [4, 0, 8, 4]])).tolist()
    [[0.5, 0.0]]
    """
    return _overlaps(_columns(first), _columns(second))


def suppress(boxes: Array, threshold: float, limit: int | None = None) -> Array:
    """Greedy non-maximum suppression of boxes that are already ranked.

    Parameters
    ----------
    boxes : (n, 4) array
        The best box comes first.
    threshold : float
        A box is dropped if its IoU with an earlier kept box is above this.
    limit : int, optional
        Stop once this many boxes are kept.

    Returns
    -------
    (k,) int64 array
        The indices of the kept boxes, in rising order.

    Examples
    --------
    >>> suppress(np.array([[0, 0, 10, 10], [0, 0, 10, 9], [20, 0, 30, 10]]), 0.5).tolist()
    [0, 2]
    """
    return _suppress(_columns(boxes), float(threshold), len(boxes) if limit is None else limit)


def _columns(boxes: Array) -> Array:
    """Boxes as a (4, n) float64 array, a layout in which loops over boxes vectorise."""
    return np.array(np.reshape(boxes, (-1, 4)).T, dtype=np.float64, order="C")


@step
def box_at(columns: Array, i: Any) -> Box:
    """Box `i` of a (4, n) array, for use inside kernels."""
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


class _Grid(NamedTuple):
    """Square cells over a set of boxes."""

    x: float
    y: float
    side: float
    n_columns: int
    n_rows: int


@kernel
def _grid_for(columns: Array) -> _Grid:
    """Cells twice as wide as a typical box, so that a box touches few, and no more than boxes."""
    n = columns.shape[1]
    # Loops, since a kernel with NumPy's reductions has numba import SciPy whenever it is loaded.
    (x, y, right, bottom), squares = box_at(columns, 0), 0.0
    for i in range(n):
        x0, y0, x1, y1 = box_at(columns, i)
        x, y, right, bottom = min(x, x0), min(y, y0), max(right, x1), max(bottom, y1)
        squares += max(x1 - x0, y1 - y0) ** 2
    width, height = max(right - x, 0), max(bottom - y, 0)
    side = max(2 * np.sqrt(squares / n), max(width, height) / np.sqrt(n), 1e-9)
    return _Grid(x, y, side, int(width / side) + 1, int(height / side) + 1)


@step
def _cells_under(box: Box, grid: _Grid) -> tuple[range, range]:
    """The rows and the columns that a box touches."""
    x0, y0, x1, y1 = box
    return (
        range(int((y0 - grid.y) / grid.side), int((y1 - grid.y) / grid.side) + 1),
        range(int((x0 - grid.x) / grid.side), int((x1 - grid.x) / grid.side) + 1),
    )


@kernel
def _suppress(columns: Array, threshold: float, limit: int) -> Array:
    """Each cell of a grid lists the kept boxes that touch it, so far-off boxes are not compared."""
    kept, n_kept = np.empty(columns.shape[1], np.int64), 0
    if not len(kept):
        return kept
    grid = _grid_for(columns)
    room = np.zeros((grid.n_rows, grid.n_columns), np.int64)
    for i in range(len(kept)):
        rows, across = _cells_under(box_at(columns, i), grid)
        for row in rows:
            for column in across:
                room[row, column] += 1
    starts, n_listed = np.empty_like(room), 0
    for row in range(grid.n_rows):
        for column in range(grid.n_columns):
            starts[row, column] = n_listed
            n_listed += room[row, column]
    ends, listed = starts.copy(), np.empty((4, n_listed))
    for i in range(len(kept)):
        if n_kept == limit:
            break
        box, covered = box_at(columns, i), False
        rows, across = _cells_under(box, grid)
        for row in rows:
            for column in across:
                for j in range(starts[row, column], ends[row, column] * (not covered)):
                    covered |= overlap(box, box_at(listed, np.uint64(j))) > threshold
        if covered:
            continue
        kept[n_kept], n_kept = i, n_kept + 1
        for row in rows:
            for column in across:
                for side in range(4):
                    listed[side, ends[row, column]] = box[side]
                ends[row, column] += 1
    return kept[:n_kept]
