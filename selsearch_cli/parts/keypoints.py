"""Scale-saliency keypoints (Kadir and Brady, IJCV 2001)."""

import math

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import float_kernel, kernel, step

BINS = 16


def find_keypoints(grey: Array, radii: tuple[int, int], stride: int = 1) -> Array:
    """(n, 3) int64 column, row and radius of an image's keypoints, most salient first.

    `grey` is (h, w) uint8. Discs from `radii[0]` to `radii[1]` are tried at every `stride`th
    pixel, if they lie inside the image together with the next larger one. Counts are kept in
    bytes, which allows a smallest radius of up to 9, and a largest of up to 36.
    """
    smallest, largest = radii
    margin = largest + 1  # a peak needs a neighbour on each side
    levels = np.pad(grey // (256 // BINS), margin)
    height, width = grey.shape
    saliency, radius = _saliency(_running_counts(levels, stride), height, width, smallest, largest)
    # Positive floats sort as their bits do. With the index below them, a plain sort is stable.
    peaks = np.flatnonzero(saliency)
    keys = -saliency.ravel()[peaks].view(np.int32).astype(np.int64) << 32 | peaks
    return _thin(np.sort(keys) & 0xFFFFFFFF, radius, stride)


@kernel
def _running_counts(levels: Array, stride: int) -> Array:
    """(h, stride, BINS, n) uint8: [y, x % stride, b, x // stride] counts level b left of (x, y).

    The counts are modulo 256. With this layout, one contiguous loop adds a row of every disc to
    every bin.
    """
    height, width = levels.shape
    counts = np.zeros((height, stride, BINS, width // stride + 1), np.uint8)
    so_far = np.zeros(BINS, np.uint8)
    for y in range(height):
        so_far[:] = 0
        for x in range(1, width + 1):
            so_far[levels[y, x - 1]] += 1
            column, phase = divmod(np.uint32(x), np.uint32(stride))
            for level in range(BINS):
                counts[y, phase, level, column] = so_far[level]
    return counts


@float_kernel
def _saliency(
    counts: Array, height: int, width: int, smallest: int, largest: int
) -> tuple[Array, Array]:
    """Each tried pixel's highest saliency at a peak of entropy (or 0), and that peak's radius."""
    stride, span, margin = counts.shape[1], counts.shape[3], largest + 1
    n_rows, n_columns = -(-height // stride), -(-width // stride)
    runs = counts.reshape(len(counts), stride, BINS * span)
    n_log_n = np.zeros((2 * margin + 1) ** 2, np.float32)
    for n in range(1, len(n_log_n)):
        n_log_n[n] = n * math.log(n)
    discs = np.zeros((margin + 1, BINS * span), np.uint16)  # the histograms, by radius
    row_pairs = np.zeros((margin + 1, stride, BINS * span), np.uint8)
    wrapped = np.zeros(BINS * span, np.uint8)
    entropy = np.zeros((margin + 1, n_columns), np.float32)
    change = np.zeros((margin + 1, n_columns), np.float32)
    best = np.zeros((n_rows, n_columns), np.float32)
    best_radius = np.zeros((n_rows, n_columns), np.int64)
    for row in range(n_rows):
        y, inner_area = row * stride, 1
        _add_row_pairs(runs, margin + y, row_pairs)
        for s in range(smallest - 1, margin + 1):
            area = _count_discs(row_pairs, margin, s, wrapped)
            _unwrap(wrapped, discs[s - 1], discs[s])
            _entropy(discs[s], area, n_log_n, entropy[s])
            _change(discs[s], area, discs[s - 1], inner_area, change[s])
            inner_area = area
        for s in range(smallest, min(margin, y, height - 1 - y)):
            weight = np.float32(s * s / (2 * s - 1))
            for x in range(s // stride + 1, (width - 2 - s) // stride + 1):
                # The tolerance keeps rounding from making peaks where the entropy is level.
                is_peak = entropy[s, x] > max(entropy[s - 1, x], entropy[s + 1, x]) + 1e-5
                saliency = entropy[s, x] * weight * change[s, x] * np.float32(is_peak)
                if saliency > best[row, x]:
                    best[row, x], best_radius[row, x] = saliency, s
    return best, best_radius


@step
def _add_row_pairs(runs: Array, y: int, row_pairs: Array) -> None:
    """Add up the rows at each distance above and below y, which a disc cuts at the same columns."""
    for dy in range(len(row_pairs)):
        for phase in range(runs.shape[1]):
            above, below, both = runs[y - dy, phase], runs[y + dy, phase], row_pairs[dy, phase]
            for i in range(len(both)):
                both[i] = above[i] + below[i] * np.uint8(dy > 0)


@step
def _count_discs(row_pairs: Array, x: int, radius: int, wrapped: Array) -> int:
    """Fill in the histograms, modulo 256, of a row's discs from column x on. Returns their area."""
    stride, area = row_pairs.shape[1], 0
    for i in range(len(wrapped)):
        wrapped[i] = 0
    for dy in range(radius + 1):
        reach = int(math.sqrt(radius * radius - dy * dy))
        start, stop = x - reach, x + reach + 1
        left = row_pairs[dy, start % stride, start // stride :]
        right = row_pairs[dy, stop % stride, stop // stride :]
        for i in range(len(right)):
            wrapped[i] += right[i] - left[i]
        area += (stop - start) * (2 if dy else 1)
    return area


@step
def _unwrap(wrapped: Array, inner: Array, outer: Array) -> None:
    """Recover the true counts: a disc has under 256 pixels more than the one inside it."""
    for i in range(len(outer)):
        outer[i] = inner[i] + np.uint8(wrapped[i] - inner[i])


@step
def _entropy(discs: Array, area: int, n_log_n: Array, entropy: Array) -> None:
    span = len(discs) // BINS
    for x in range(len(entropy)):
        total = np.float32(0)
        for level in range(BINS):
            total += n_log_n[discs[np.uintp(level * span + x)]]
        entropy[x] = (n_log_n[area] - total) / np.float32(area)


@step
def _change(outer: Array, outer_area: int, inner: Array, inner_area: int, change: Array) -> None:
    """The sum over the bins of |p(s) - p(s - 1)|."""
    span = len(outer) // BINS
    per_outer, per_inner = np.float32(1 / outer_area), np.float32(1 / inner_area)
    for x in range(len(change)):
        change[x] = 0
    for level in range(BINS):
        now, before = outer[level * span :], inner[level * span :]
        for x in range(len(change)):
            change[x] += abs(np.float32(now[x]) * per_outer - np.float32(before[x]) * per_inner)


@kernel
def _thin(peaks: Array, radius: Array, stride: int) -> Array:
    """(n, 3): those peaks, by flat index, that lie within the radius of no earlier kept one."""
    n_rows, n_columns = radius.shape
    covered = np.zeros(radius.shape, np.bool_)
    kept, n_kept = np.empty((len(peaks), 3), np.int64), 0
    for peak in peaks:
        row, column = divmod(peak, n_columns)
        if covered[row, column]:
            continue
        r = radius[row, column]
        kept[n_kept, 0], kept[n_kept, 1], kept[n_kept, 2] = column * stride, row * stride, r
        n_kept += 1
        reach = r // stride
        for y in range(max(row - reach, 0), min(row + reach + 1, n_rows)):
            for x in range(max(column - reach, 0), min(column + reach + 1, n_columns)):
                covered[y, x] |= ((x - column) ** 2 + (y - row) ** 2) * stride * stride <= r * r
    return kept[:n_kept].copy()
