"""The object's outline: a template over histograms of oriented gradients (HOG).

It is a linear discriminant with the background's covariance (Hariharan, Malik and Ramanan, ECCV
2012). The covariance is taken to be the same everywhere, so it is inverted frequency by frequency.
No boxes are needed, since the parts' centres line the training images up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.batches import batches
from selsearch_cli._support.jit import kernel

CELL = 8  # pixels between the nodes of the grid, whose first node is the top left corner
ORIENTATIONS = 9
_CANVAS = 48  # nodes on a side of the Fourier transforms; it holds any template with a margin
_FAINT = 2.0  # grey levels; a weaker gradient is not blown up to full length
_RIDGE = 0.005
_OUTLIERS = 0.01  # the share of the template's weight that may lie beyond each side of the box
_MARGIN = 0.025  # of the box, added on each side, since outermost edges vary too much to show
_MIRRORED = -np.arange(ORIENTATIONS) % ORIENTATIONS


def histograms(grey: Array) -> Array:
    """(h // CELL + 1, w // CELL + 1, ORIENTATIONS) float32: a histogram for each node."""
    dx, dy = (cv2.Sobel(grey, cv2.CV_32F, *axis, ksize=1) for axis in ((1, 0), (0, 1)))
    sums = _spread(*cv2.cartToPolar(dx, dy))
    energy = cv2.blur(np.einsum("yxo,yxo->yx", sums, sums), (3, 3))
    return np.sqrt(sums / np.sqrt(energy + np.float32(_FAINT**2))[..., None])


@dataclass(frozen=True)
class Template:
    """`weights` lie around the object's centre, and apply to histograms less the background's
    `mean`. They are scaled so that responses to background have a standard deviation of 1."""

    mean: Annotated[Array, "O"]
    weights: Annotated[Array, "HWO"]

    @classmethod
    def learn(
        cls, objects: Sequence[Array], centres: Array, background: Sequence[Array], reach: Array
    ) -> tuple[Self, Array]:
        """A template that reaches (2,) nodes from the (N, 2) centres of N grey images, and the
        box, from the centre, that holds its edges."""
        mean, spectrum = _statistics(background)
        typical, coverage = np.zeros((_CANVAS, _CANVAS, ORIENTATIONS)), np.zeros((_CANVAS, _CANVAS))
        for grey, centre in zip(objects, centres, strict=True):
            patch, inside = _centred(grey, centre)
            typical += (patch - mean) / len(objects)
            coverage += inside / len(objects)
        whitened = np.linalg.solve(
            spectrum + _RIDGE * np.eye(ORIENTATIONS), _transform(typical)[..., None]
        )
        weights = np.fft.ifft2(whitened[..., 0], axes=(0, 1)).real * coverage[..., None]
        box = _extent((weights.clip(0) * typical.clip(0)).sum(2), coverage)

        across, down = (slice(_CANVAS // 2 - n, _CANVAS // 2 + n + 1) for n in reach)
        weights = weights[down, across]
        waves = _transform(weights)
        variance = np.einsum("yxi,yxij,yxj", waves.conj(), spectrum, waves).real / _CANVAS**2
        return cls(mean, (weights / math.sqrt(variance + 1e-12)).astype(np.float32)), box

    def responses(self, found: Array) -> Array:
        """(2, rows, columns): the response at each node of `histograms`, as learnt and mirrored."""
        n_rows, n_columns = found.shape[:2]
        height, width = self.weights.shape[:2]
        # Beyond the image lies average background. The outermost nodes see too few pixels to count.
        padded = np.zeros((n_rows, n_columns + width - 1, ORIENTATIONS), np.float32)
        padded[1:-1, width // 2 + 1 : width // 2 + n_columns - 1] = found[1:-1, 1:-1] - self.mean
        runs = sliding_window_view(padded.reshape(n_rows, -1), width * ORIENTATIONS, axis=1)
        runs = runs[:, ::ORIENTATIONS].reshape(n_rows * n_columns, -1)
        both = np.stack([self.weights, self.weights[:, ::-1, _MIRRORED]], axis=1)
        by_row = (both.reshape(2 * height, -1) @ runs.T).reshape(height, 2, n_rows, n_columns)
        total = np.zeros((2, n_rows + height - 1, n_columns), np.float32)
        for shift, products in enumerate(by_row[::-1]):
            total[:, shift : shift + n_rows] += products
        return total[:, height // 2 : height // 2 + n_rows]


def _transform(nodes: Array) -> Array:
    return np.fft.fft2(nodes, (_CANVAS, _CANVAS), axes=(0, 1))


def _statistics(greys: Sequence[Array]) -> tuple[Array, Array]:
    """The mean histogram, and the covariance of the orientations at each frequency."""
    found = [histograms(grey)[1:-1, 1:-1] for grey in greys]
    nodes = np.concatenate([one.reshape(-1, ORIENTATIONS) for one in found])
    mean = nodes.mean(0, dtype=np.float64)
    mean = (mean + mean[_MIRRORED]) / 2  # so that both facings have one background
    spectrum = np.zeros((_CANVAS, _CANVAS, ORIENTATIONS, ORIENTATIONS), complex)
    for batch in batches(found, 100):
        waves = np.stack([_transform(one - mean) for one in batch], axis=-1)
        spectrum += waves @ waves.conj().swapaxes(2, 3)
    mirrored = spectrum[:, -np.arange(_CANVAS)][:, :, _MIRRORED][..., _MIRRORED]
    return mean.astype(np.float32), (spectrum + mirrored) / (2 * len(nodes))


def _centred(grey: Array, centre: Array) -> tuple[Array, Array]:
    """The histograms on a canvas around a centre, and which nodes lie inside the image.

    The others repeat the nearest one inside. A constant would draw the image's frame.
    """
    (column, row), (left, top) = np.divmod(np.rint(centre).astype(int), CELL)
    found = histograms(np.pad(grey, ((CELL - top, CELL), (CELL - left, CELL)), "edge"))
    rows, columns = (np.arange(_CANVAS) - _CANVAS // 2 + node + 1 for node in (row, column))
    nearest_rows, nearest_columns = (
        rows.clip(2, len(found) - 3),
        columns.clip(2, found.shape[1] - 3),
    )
    inside = np.outer(rows == nearest_rows, columns == nearest_columns)
    return found[nearest_rows][:, nearest_columns], inside


def _extent(gains: Array, coverage: Array) -> Array:
    """The box, in pixels from the canvas's middle, of the nodes that gain more than the average."""
    gains = gaussian_filter(gains, 1)
    mass = np.sqrt((gains - (gains * coverage).sum() / (coverage.sum() + 1e-9)).clip(0)) + 1e-12
    borders = (np.arange(_CANVAS + 1) - _CANVAS // 2 - 0.5) * CELL
    shares = (np.r_[0, mass.sum(axis).cumsum()] / mass.sum() for axis in (0, 1))
    (x0, x1), (y0, y1) = (np.interp([_OUTLIERS, 1 - _OUTLIERS], one, borders) for one in shares)
    across, down = _MARGIN * (x1 - x0), _MARGIN * (y1 - y0)
    return np.array([x0 - across, y0 - down, x1 + across, y1 + down])


@kernel
def _spread(magnitude: Array, angle: Array) -> Array:
    """Each node's mean gradient: a pixel is shared among 2 × 2 nodes and 2 orientations."""
    height, width = magnitude.shape
    sums = np.zeros((height // CELL + 2, (width // CELL + 2) * ORIENTATIONS), np.float32)
    line = np.zeros(sums.shape[1], np.float32)
    count = np.uint32(ORIENTATIONS)
    for y in range(height):
        for x in range(width):
            turn = angle[y, x] * np.float32(ORIENTATIONS / math.pi)
            low, node = np.uint32(turn), np.uint32(x // CELL * ORIENTATIONS)
            upper = magnitude[y, x] * (turn - np.float32(low))
            lower = magnitude[y, x] - upper
            right = np.float32((x % CELL + 0.5) / CELL)
            a, b = node + low % count, node + (low + np.uint32(1)) % count
            line[a] += lower - lower * right
            line[b] += upper - upper * right
            line[a + count] += lower * right
            line[b + count] += upper * right
        down = np.float32((y % CELL + 0.5) / CELL)
        above, below = sums[y // CELL], sums[y // CELL + 1]
        for i in range(len(line)):
            above[i] += line[i] - line[i] * down
            below[i] += line[i] * down
            line[i] = 0
    return sums.reshape(len(sums), -1, ORIENTATIONS)[:-1, :-1] / np.float32(CELL * CELL)
