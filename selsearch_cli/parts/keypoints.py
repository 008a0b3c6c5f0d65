"""Scale-saliency keypoints (Kadir and Brady, IJCV 2001)."""

import math

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import float_kernel, kernel, step

BINS = 16


def find_keypoints(grey: Array, limit: int, radii: tuple[int, int], stride: int = 1) -> Array:
    """(n, 3) int64 column, row and radius of at most `limit` keypoints, most salient first.

    `grey` is (h, w) uint8. Discs from `radii[0]` to `radii[1]` are tried at every `stride`th
    pixel, if they lie inside the image together with the next larger one.
    """
    smallest, largest = radii
    margin = largest + 1  # a peak needs a neighbour on each side
    levels = np.pad(grey // (256 // BINS), margin)
    height, width = grey.shape
    saliency, radius = _saliency(_running_counts(levels, stride), height, width, smallest, largest)
    rows, columns = np.nonzero(saliency)
    order = np.argsort(-saliency[rows, columns], kind="stable")
    candidates = np.stack([columns * stride, rows * stride, radius[rows, columns]], axis=1)
    return _thin(candidates[order], limit)


@kernel
def _running_counts(levels: Array, stride: int) -> Array:
    """(h, stride, BINS, n) uint16: [y, x % stride, b, x // stride] counts level b left of (x, y).

    With this layout, one contiguous loop adds a row of every disc to every bin.
    """
    height, width = levels.shape
    counts = np.zeros((height, stride, BINS, width // stride + 1), np.uint16)
    for y in range(height):
        so_far = np.zeros(BINS, np.uint16)
        for x in range(1, width + 1):
            so_far[levels[y, x - 1]] += 1
            column, phase = divmod(x, stride)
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
    entropy = np.zeros((margin + 1, n_columns), np.float32)
    change = np.zeros((margin + 1, n_columns), np.float32)
    best = np.zeros((n_rows, n_columns), np.float32)
    best_radius = np.zeros((n_rows, n_columns), np.int64)
    for row in range(n_rows):
        y, inner_area = row * stride, 1
        for s in range(smallest - 1, margin + 1):
            area = _count_discs(runs, margin, margin + y, s, discs[s])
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
def _count_discs(runs: Array, x: int, y: int, radius: int, discs: Array) -> int:
    """Fill in the histograms of the discs along row y, from column x on. Returns a disc's area."""
    stride, area = runs.shape[1], 0
    for i in range(len(discs)):
        discs[i] = 0
    for dy in range(-radius, radius + 1):
        reach = int(math.sqrt(radius * radius - dy * dy))
        start, stop = x - reach, x + reach + 1
        left = runs[y + dy, start % stride, start // stride :]
        right = runs[y + dy, stop % stride, stop // stride :]
        for i in range(len(right)):
            discs[i] += right[i] - left[i]
        area += stop - start
    return area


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
def _thin(candidates: Array, limit: int) -> Array:
    """The first `limit` of (n, 3) candidates that lie within the radius of no earlier kept one."""
    kept = np.empty((limit, 3), np.int64)
    n_kept = 0
    for i in range(len(candidates)):
        if n_kept == limit:
            break
        covered = False
        for j in range(n_kept):
            dx, dy = candidates[i, 0] - kept[j, 0], candidates[i, 1] - kept[j, 1]
            covered |= dx * dx + dy * dy <= kept[j, 2] * kept[j, 2]
        if not covered:
            for field in range(3):
                kept[n_kept, field] = candidates[i, field]
            n_kept += 1
    return kept[:n_kept]
