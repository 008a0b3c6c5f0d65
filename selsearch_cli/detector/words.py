"""Visual words: learning codebooks, and labelling each point of an image's grid with a word."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.batches import batches
from selsearch_cli.detector.config import DetectorConfig
from selsearch_cli.recognition import sift
from selsearch_cli.search.scaling import working_size

_CHANNELS = {
    "sift": np.array([[0.299, 0.587, 0.114]]),
    "opponent": np.array([[1, -1, 0], [1, 1, -2], [1, 1, 1]]) / np.sqrt([[2], [6], [3]]),
    "rgb": np.eye(3),
}
_BATCH = 512  # descriptors that stay in the cache between being made and being projected
_BAND_FLOATS = 2**22  # bounds the memory of an image's projected descriptors and their distances


class Codebook(NamedTuple):
    """A two-level tree of words. Word `branch * n_leaves + leaf` is `leaves[branch, leaf]`.

    In a mirrored codebook, word `w + n_words / 2` is the mirror image of word `w`.
    """

    projection: Array  # (length, n_components), or empty where descriptors are used whole
    branches: Array  # (n_branches, n_components)
    leaves: Array  # (n_branches, n_leaves, n_components)

    def project(self, descriptors: Array) -> Array:
        return descriptors @ self.projection if self.projection.size else descriptors

    def words(self, projected: Array) -> Array:
        """(n,) uint16: the nearest leaf of the nearest branch."""
        words = np.empty(len(projected), np.uint16)
        for branch, members in enumerate(_members(projected, self.branches)):
            leaves = self.leaves[branch]
            words[members] = branch * len(leaves) + _nearest(projected.take(members, 0), leaves)
        return words


def word_maps(pixels: Array, codebooks: Sequence[Codebook], config: DetectorConfig) -> Array:
    """(n_descriptors, rows, columns) uint16 words of an (h, w, 3) uint8 RGB image."""
    maps = []
    for grid, codebook in zip(_grids(pixels, config), codebooks, strict=True):
        words = []
        for band in batches(np.arange(len(grid)), _BAND_FLOATS // max(codebook.leaves.shape)):
            projected = [codebook.project(grid.at(batch)) for batch in batches(band, _BATCH)]
            words.append(codebook.words(np.concatenate(projected)))
        maps.append(np.concatenate(words).reshape(grid.shape))
    return np.stack(maps)


def to_grid(boxes: Array, width: int, height: int, config: DetectorConfig) -> Array:
    """(n, 4) int32: the points of the word maps, one at least, in each box."""
    size = working_size(width, height, config.max_megapixels)
    limits = sift.grid_shape(size[1], size[0], config.step)[::-1]
    zoom = np.divide(size, (width, height)) / config.step
    first = np.ceil(boxes[:, :2] * zoom - 0.5).clip(0, np.subtract(limits, 1))
    end = np.ceil(boxes[:, 2:] * zoom - 0.5).clip(first + 1, limits)
    return np.hstack([first, end]).astype(np.int32)


def sample_descriptors(
    pixels: Array, config: DetectorConfig, count: int, rng: np.random.Generator
) -> list[Array]:
    """For each of the config's descriptors, up to (count, length) of them at random points."""
    return [
        grid.at(rng.choice(len(grid), min(count, len(grid)), replace=False))
        for grid in _grids(pixels, config)
    ]


def learn_codebook(descriptors: Array, config: DetectorConfig) -> Codebook:
    """PCA, k-means for the branches, then k-means within each branch.

    With `config.mirror`, half the tree is learned, from descriptors all turned to face one way,
    and the other half is its mirror image.
    """
    n_halves = 1 + config.mirror
    mirror = _mirror_order(descriptors.shape[1])
    axes = _principal_axes(descriptors, mirror if config.mirror else None)[:, : config.components]
    projection = axes if config.components else np.empty((0, 0), np.float32)
    codebook = Codebook(projection, np.empty(0), np.empty(0))
    projected = codebook.project(descriptors)
    reflect = codebook.project(axes[mirror].T if config.components else np.eye(len(mirror))[mirror])

    def with_mirror_images(centres: Array) -> Array:
        return np.concatenate([centres, centres @ reflect][:n_halves], dtype=np.float32)

    facing = projected
    if config.mirror:
        lopsided = (axes - axes[mirror]).T
        side = lopsided[np.argmax(np.linalg.norm(lopsided, axis=1) > 1)]
        mirrored = codebook.project(descriptors[:, mirror])
        facing = np.where(descriptors @ side[:, None] < 0, mirrored, projected)
        projected = np.concatenate([projected, mirrored])
    n_learned = config.branches // n_halves
    sparser = max(1, len(facing) // (1000 * n_learned))
    branches = with_mirror_images(_k_means(facing[::sparser], n_learned, config.seed))
    leaves = [
        _k_means(
            np.vstack([branch, projected[members]]), config.words // len(branches), config.seed
        )
        for branch, members in zip(
            branches[:n_learned], _members(projected, branches), strict=False
        )
    ]
    return Codebook(projection, branches, with_mirror_images(np.stack(leaves)))


def _grids(pixels: Array, config: DetectorConfig) -> Iterator[sift.DenseSift]:
    size = working_size(pixels.shape[1], pixels.shape[0], config.max_megapixels)
    colours = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    for descriptor in config.descriptors:
        channels = np.tensordot(_CHANNELS[descriptor.kind].astype(np.float32), colours, (1, 2))
        yield sift.DenseSift(
            channels, descriptor.sigma, config.step, config.min_contrast, config.root
        )


def _nearest(points: Array, centres: Array) -> Array:
    closeness = points @ centres.T
    closeness -= np.einsum("ij,ij->i", centres, centres) / 2
    return closeness.argmax(axis=1)


def _members(points: Array, centres: Array) -> list[Array]:
    """For each centre, the indices of the points nearest to it."""
    by_batch = [_nearest(batch, centres) for batch in batches(points, 4 * _BATCH)]
    nearest = np.concatenate(by_batch).astype(np.uint16)
    ends = np.bincount(nearest, minlength=len(centres)).cumsum()
    return np.split(nearest.argsort(kind="stable"), ends[:-1])


def _mirror_order(length: int) -> Array:
    """`descriptor[order]` is the descriptor of the same point in the mirrored image."""
    places = np.arange(length).reshape(-1, sift.CELLS, sift.DIRECTIONS)
    return places[:, ::-1, sift.DIRECTIONS // 2 - np.arange(sift.DIRECTIONS)].ravel()


def _principal_axes(descriptors: Array, mirror: Array | None) -> Array:
    """(length, length) float32, the widest first. Given `mirror`, mirroring keeps or negates each.

    That holds for a covariance averaged with its mirror image. Stretching the negated axes a
    little keeps it so where a kept and a negated axis would have the same variance.
    """
    covariance = np.cov(descriptors, rowvar=False, bias=True, dtype=np.float32).astype(np.float64)
    if mirror is not None:
        covariance += covariance[np.ix_(mirror, mirror)] - 1e-9 * np.eye(len(mirror))[mirror]
    return np.ascontiguousarray(np.linalg.eigh(covariance).eigenvectors[:, ::-1], np.float32)


def _k_means(points: Array, count: int, seed: int) -> Array:
    """(count, length) centres. Too few distinct points give repeated centres, which do no harm."""
    from sklearn.cluster import KMeans  # slow to import, and detection does without
    from sklearn.exceptions import ConvergenceWarning

    if len(points) <= count:
        return np.resize(points, (count, points.shape[1]))
    # The caller's limit does not reach libraries that the imports above have only just loaded.
    quietly = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
    with quietly, threadpool_limits(1):
        means = KMeans(count, init="random", n_init=1, max_iter=20, random_state=seed % 2**32)
        return means.fit(points).cluster_centers_
