"""The object inside a box, from all hierarchies together and without the image.

Two cues are sampled on a grid over the box:

- A vote. Every node of every hierarchy votes for its pixels, and counts the more, the closer its
  bounds are to the box.
- Centrality. Each starting region takes the mean of a Gaussian around the box's centre, in which
  its pixels outside the box count as 0, so background that runs out of the box scores low. An
  object reaches every row and column of its box, so the score is relative to their highest.

Their weighted sum is smoothed, enlarged and cut at a threshold. The constants were chosen on the
VOC 2007 and COCO images that docs/figures/search.md names, and none of them is reported on.
"""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel
from selsearch_cli.boxes import areas, overlaps
from selsearch_cli.masks.patches import paint
from selsearch_cli.search.regions import Held, KeptRegions, Regions, Window

GRID = 64  # the most samples along a side of the box
VOTE_POWER = 6  # a node's weight is its bounds' IoU with the box, to this power
LEAST_OVERLAP = 0.2  # below this, the weight is not worth computing
CENTRE_FALL = 0.8  # the Gaussian is exp(-CENTRE_FALL) at the middle of a side
VOTE_SHARE = 0.55
THRESHOLD = 0.53
SMOOTHING = 0.015  # the sigma of the blur, as a share of the box's sides
LEAST_COVER = 1 / 8  # a tile that holds less of the box cannot tell an object from its ground
SEGMENTATIONS_HELD = 512


class _Measured(NamedTuple):
    """One segmentation's t hierarchies over n starting regions, in full-size pixels."""

    labels: Array  # (h, w) int32
    leaf_areas: Array  # (n,) float32
    merges: Array  # (t, n - 1, 2) int32
    bounds: Array  # (t, 2n - 1, 4) float32


class _Cues(NamedTuple):
    """Sums over the segmentations that cover each sample; all are (rows, columns) float32."""

    votes: Array
    vote_weights: Array
    centrality: Array
    n_hierarchies: Array


class Segmenter:
    """Masks for any boxes of one image. It keeps what it has measured for the next box."""

    def __init__(self, regions: Held, boxes: Array, width: int, height: int) -> None:
        self._regions, self._boxes, self._size = regions, boxes, (width, height)
        self._measured: dict[int, _Measured] = {}

    def __call__(self, box: Window) -> Array:
        """The (y1 - y0, x1 - x0) bool mask for a box that lies in the image. It is never empty."""
        x0, y0, x1, y1 = box
        scores = self._scores(box, min(GRID, y1 - y0), min(GRID, x1 - x0))
        n_rows, n_columns = scores.shape
        scores = cv2.GaussianBlur(
            scores, (0, 0), sigmaX=SMOOTHING * n_columns, sigmaY=SMOOTHING * n_rows
        )
        # Bytes, since a box can hold hundreds of megapixels.
        levels = cv2.resize(cv2.convertScaleAbs(scores, alpha=255), (x1 - x0, y1 - y0))
        least = min(round(255 * THRESHOLD), int(levels.max()))
        return cv2.threshold(levels, least - 1, 1, cv2.THRESH_BINARY, levels)[1].view(bool)

    def _scores(self, box: Window, n_rows: int, n_columns: int) -> Array:
        gaussian = np.outer(_gaussian(n_rows), _gaussian(n_columns))
        cues = _Cues(*np.zeros((len(_Cues._fields), n_rows, n_columns), np.float32))
        if isinstance(self._regions, Regions):
            for index in self._covering(self._regions, box):
                window = self._regions.window(index, *self._size)
                _add_cues(*self._measure(self._regions, index), window, box, gaussian, *cues)
        else:
            self._add_kept_votes(self._regions, box, cues)
        # Where no region has a say, the ellipse that fills the box stands in.
        ellipse = (gaussian > np.exp(-CENTRE_FALL)).astype(np.float32)
        vote = np.divide(cues.votes, cues.vote_weights, out=ellipse, where=cues.vote_weights > 0)
        central = np.divide(
            cues.centrality, cues.n_hierarchies, out=gaussian.copy(), where=cues.n_hierarchies > 0
        )
        highest = np.minimum(central.max(axis=0), central.max(axis=1, keepdims=True))
        return VOTE_SHARE * vote + (1 - VOTE_SHARE) * central / (highest + 1e-3)

    @cached_property
    def _used(self) -> Array:
        """The segmentations that a hierarchy starts from."""
        assert isinstance(self._regions, Regions)
        return np.flatnonzero(np.bincount(self._regions.segmentations))

    def _covering(self, regions: Regions, box: Window) -> list[int]:
        """The segmentations whose tiles hold the box or, if none does, a part of it."""
        used = self._used
        if regions.windows is None:
            return used.tolist()
        windows = regions.windows[used]
        covers = areas(windows.clip(box[:2] * 2, box[2:] * 2)) / areas(np.array([box]))
        if covers.max() < LEAST_COVER:
            return []
        return used[covers == 1 if covers.max() == 1 else covers > 0].tolist()

    def _measure(self, regions: Regions, index: int) -> _Measured:
        if (measured := self._measured.get(index)) is None:
            trees = np.flatnonzero(regions.segmentations == index).tolist()
            merges = np.array([regions.hierarchies[tree].merges for tree in trees], np.int32)
            labels = np.ascontiguousarray(regions.labels[index], np.int32)
            leaf_areas, bounds = _measure(labels, merges, regions.window(index, *self._size))
            if len(self._measured) >= SEGMENTATIONS_HELD:
                self._measured = {}
            measured = self._measured[index] = _Measured(labels, leaf_areas, merges, bounds)
        return measured

    def _add_kept_votes(self, patches: KeptRegions, box: Window, cues: _Cues) -> None:
        """Without hierarchies, the kept boxes' own regions are the only voters."""
        fits = overlaps(np.array([box]), self._boxes)[0]
        voters = np.flatnonzero(fits > max(LEAST_OVERLAP, fits.max(initial=0) / 2))
        masks = paint([patches[i] for i in voters.tolist()], box, *cues.votes.shape)
        weights = fits[voters] ** VOTE_POWER
        cues.votes[:] = (masks * weights[:, None, None]).sum(axis=0)
        cues.vote_weights[:] = weights.sum()


def _gaussian(length: int) -> Array:
    from_centre = (2 * np.arange(length, dtype=np.float32) + 1) / length - 1
    return np.exp(-CENTRE_FALL * from_centre**2)


@kernel
def _measure(labels: Array, merges: Array, window: Window) -> tuple[Array, Array]:
    """`_Measured.leaf_areas` and `_Measured.bounds`."""
    (height, width), n_leaves, (x0, y0, x1, y1) = labels.shape, merges.shape[1] + 1, window
    x_step, y_step = (x1 - x0) / width, (y1 - y0) / height
    leaf_areas = np.zeros(n_leaves, np.float32)
    left, right = np.full(n_leaves, width), np.zeros(n_leaves, np.int64)
    top, bottom = np.full(n_leaves, height), np.zeros(n_leaves, np.int64)
    for y in range(height):
        row, start = labels[y], 0
        for x in range(1, width + 1):
            if x == width or row[x] != row[start]:
                leaf = np.uint32(row[start])
                leaf_areas[leaf] += (x - start) * x_step * y_step
                left[leaf], right[leaf] = min(left[leaf], start), max(right[leaf], x)
                top[leaf], bottom[leaf], start = min(top[leaf], y), y + 1, x
    bounds = np.empty((len(merges), 2 * n_leaves - 1, 4), np.float32)
    for tree in range(len(merges)):
        own = bounds[tree]
        for i in range(n_leaves):
            own[i, 0], own[i, 1] = x0 + left[i] * x_step, y0 + top[i] * y_step
            own[i, 2], own[i, 3] = x0 + right[i] * x_step, y0 + bottom[i] * y_step
        for i in range(n_leaves - 1):
            a, b = np.uint32(merges[tree, i, 0]), np.uint32(merges[tree, i, 1])
            for near in range(2):
                own[n_leaves + i, near] = min(own[a, near], own[b, near])
                own[n_leaves + i, near + 2] = max(own[a, near + 2], own[b, near + 2])
    return leaf_areas, bounds


@kernel
def _samples(
    count: int, box: tuple[int, int], window: tuple[int, int], length: int
) -> tuple[int, Array]:
    """Along one axis, the first sample in a map's window, and the map's pixels under those."""
    indices, first, n_inside = np.empty(count, np.uint32), 0, 0
    for i in range(count):
        full = box[0] + (i + 0.5) * (box[1] - box[0]) / count
        index = int(np.floor((full - window[0]) * length / (window[1] - window[0])))
        first += index < 0
        if 0 <= index < length:
            indices[n_inside] = index
            n_inside += 1
    return first, indices[:n_inside]


@kernel
def _leaf_votes(merges: Array, bounds: Array, box: Window) -> tuple[Array, float]:
    """For each starting region, the weights of all nodes above it; and the weights of all nodes.

    Each tree is walked from its root, past the branches in which no node can fit the box. So a
    small box costs little, however large its tile is.
    """
    n_leaves, total = merges.shape[1] + 1, 0.0
    x0, y0, x1, y1 = np.float32(box[0]), np.float32(box[1]), np.float32(box[2]), np.float32(box[3])
    area, of_leaves = (x1 - x0) * (y1 - y0), np.zeros(n_leaves, np.float32)
    queue, inherited = np.empty(2 * n_leaves + 1, np.uint32), np.empty(2 * n_leaves + 1, np.float32)
    for tree in range(len(merges)):
        own, children = bounds[tree], merges[tree]
        queue[0], inherited[0], taken, n_queued = 2 * n_leaves - 2, 0, 0, 1
        while taken < n_queued:
            node, weight = queue[taken], inherited[taken]
            taken += 1
            left, top, right, bottom = own[node, 0], own[node, 1], own[node, 2], own[node, 3]
            wide, high = min(right, x1) - max(left, x0), min(bottom, y1) - max(top, y0)
            shared = max(wide, np.float32(0)) * high
            may_fit = shared > LEAST_OVERLAP * area  # The nodes below it share no more.
            if may_fit:
                fit = shared / (area + (right - left) * (bottom - top) - shared)
                if fit > LEAST_OVERLAP:
                    weight += fit**VOTE_POWER
                    total += fit**VOTE_POWER
            if node < n_leaves:
                of_leaves[node] += weight
            elif may_fit or weight > 0:
                for side in range(2):
                    queue[n_queued], inherited[n_queued] = children[node - n_leaves, side], weight
                    n_queued += 1
    return of_leaves, total


@kernel
def _add_cues(
    labels: Array, leaf_areas: Array, merges: Array, bounds: Array, window: Window, box: Window,
    gaussian: Array, votes: Array, vote_weights: Array, centrality: Array, n_hierarchies: Array,
) -> None:  # fmt: skip
    (x0, y0, x1, y1), (left, top, right, bottom), (n_rows, n_columns) = box, window, votes.shape
    first_row, rows = _samples(n_rows, (y0, y1), (top, bottom), labels.shape[0])
    first_column, columns = _samples(n_columns, (x0, x1), (left, right), labels.shape[1])
    # An object that the tile's edge cuts has the bounds of the box's part in the tile.
    seen = max(x0, left), max(y0, top), min(x1, right), min(y1, bottom)
    leaf_votes, total = _leaf_votes(merges, bounds, seen)
    means, counts = np.zeros(len(leaf_areas), np.float32), np.zeros(len(leaf_areas), np.float32)
    for i in range(len(rows)):
        row, weights = labels[rows[i]], gaussian[first_row + i, first_column:]
        for j in range(len(columns)):
            leaf = np.uint32(row[columns[j]])
            means[leaf] += weights[j]
            counts[leaf] += 1
    per_sample, one = np.float32(votes.size / ((x1 - x0) * (y1 - y0))), np.float32(1)
    for i in range(len(means)):
        means[i] *= np.float32(len(merges)) / max(leaf_areas[i] * per_sample, counts[i], one)
    for i in range(len(rows)):
        row, y = labels[rows[i]], first_row + i
        row_votes, row_centrality = votes[y, first_column:], centrality[y, first_column:]
        for j in range(len(columns)):
            leaf = np.uint32(row[columns[j]])
            row_votes[j] += leaf_votes[leaf]
            row_centrality[j] += means[leaf]
        row_weights, row_counts = vote_weights[y, first_column:], n_hierarchies[y, first_column:]
        for j in range(len(columns)):
            row_weights[j] += np.float32(total)
            row_counts[j] += np.float32(len(merges))
