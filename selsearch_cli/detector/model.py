"""A trained detector, and its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from selsearch_cli import api, images
from selsearch_cli._support.arrays import Array
from selsearch_cli._support.hdf5 import (
    create_versioned,
    read_texts,
    read_versioned,
    write_arrays,
    write_texts,
)
from selsearch_cli.boxes import overlaps, suppress
from selsearch_cli.detector.calibration import Calibration
from selsearch_cli.detector.config import DetectorConfig, parse_detector_config
from selsearch_cli.detector.spatial_pyramid import LANES, SpatialPyramid
from selsearch_cli.detector.words import Codebook, to_grid, word_maps
from selsearch_cli.errors import UsageError

KIND, FORMAT_VERSION = "detector model", 2
DEFAULT_TOP = 100
_RELATIVE = 0.75  # how far a box's promise is measured from its class's best, and not from 0
_CROWD = 5  # objects


class Detections(NamedTuple):
    """One image's detections, best first. A score of 0 is the SVM's boundary."""

    boxes: Array  # (n, 4)
    labels: Array  # (n,) indices into the model's classes
    scores: Array  # (n,) float32


class Classifiers(NamedTuple):
    """Class c's f_d at knot k is `table[d, k, c] * knot_scales[k] * class_scales[c]`."""

    table: Array  # (n_dimensions + LANES, n_knots, n_classes) int8; the last rows are padding
    knot_scales: Array
    class_scales: Array
    biases: Array

    @classmethod
    def rounded(
        cls, tables: Sequence[Array], biases: Sequence[float], pyramid: SpatialPyramid
    ) -> Classifiers:
        """From the solver's float tables. At a byte a weight, far more stay in the cache."""
        peaks = np.array([np.abs(table).max(axis=0) for table in tables]).clip(1e-20)
        knot_scales = (peaks / peaks.max(axis=1, keepdims=True)).mean(axis=0)
        class_scales = (peaks / knot_scales).max(axis=1) / 127
        by_class = [
            np.rint(table / (knot_scales * scale)).astype(np.int8)
            for table, scale in zip(tables, class_scales, strict=True)
        ]
        table = np.pad(pyramid.unfolded(np.stack(by_class, axis=2)), ((0, LANES), (0, 0), (0, 0)))
        return cls(table, knot_scales, class_scales, np.array(biases, np.float32))


@dataclass(frozen=True, eq=False)
class Detector:
    """A trained detector, as `load_detector` gives it.

    Attributes
    ----------
    classes : tuple of str
        The names of what it finds.
    config : DetectorConfig
        The settings that it was trained with.
    calibration : Calibration or None
        None if it has no `confidence`.

    Examples
    --------
    >>> load_detector("detector.h5").classes
    ('disc', 'square')
    """

    config: DetectorConfig
    classes: tuple[str, ...]
    codebooks: tuple[Codebook, ...]
    classifiers: Classifiers
    calibration: Calibration | None = None

    def detect(
        self,
        image: images.Encoded | Array | images.Image,
        boxes: Array | None = None,
        top: int = DEFAULT_TOP,
    ) -> Detections:
        """Find objects in one image.

        Parameters
        ----------
        image : path, bytes, file object or array
            As for `propose`.
        boxes : (m, 4) array, optional
            The proposals to classify, as x0, y0, x1, y1. By default it searches for its own.
        top : int
            The most detections to return, after non-maximum suppression within each class.

        Returns
        -------
        Detections
            (n, 4) ``boxes``, (n,) ``labels`` that index `classes`, and (n,) ``scores``, best first.

        Examples
        --------
        >>> load_detector("detector.h5").detect("photo.jpg", top=3).boxes.shape
        (3, 4)
        """
        pixels = images.as_image(image).pixels
        boxes = search_boxes(pixels, self.config) if boxes is None else np.asarray(boxes)
        if boxes.shape[1:] != (4,) or not np.isfinite(boxes).all() or top < 1:
            raise UsageError("Give boxes as finite rows of x0, y0, x1, y1, and a top of 1 or more.")
        return self.select(boxes, self.scores(pixels, boxes, self.config.shortlist), top)

    def confidence(self, found: Detections) -> Array:
        """The chance that each detection is right, in images like those of the training.

        Parameters
        ----------
        found : Detections
            From `detect`.

        Returns
        -------
        (n,) float array
            From 0 to 1. Within a class it never rises as the score falls.

        Examples
        --------
        >>> detector = load_detector("detector.h5")
        >>> detector.confidence(detector.detect("photo.jpg", top=3)).shape
        (3,)
        """
        return self.check_confidence().confidence(found.labels, found.scores)

    def check_confidence(self) -> Calibration:
        if self.calibration is None:
            raise UsageError(
                "This detector has no confidence: it is from release 0.1.0, or learned from too "
                "few objects. Train it again, or choose detections by score (--min-score)."
            )
        return self.calibration

    def scores(self, pixels: Array, boxes: Array, shortlist: int | None = None) -> Array:
        """(n, n_classes) float32 for (n, 4) boxes of an (h, w, 3) uint8 RGB image."""
        on_grid = to_grid(boxes, pixels.shape[1], pixels.shape[0], self.config)
        return self.grid_scores(word_maps(pixels, self.codebooks, self.config), on_grid, shortlist)

    def grid_scores(
        self, maps: Array, boxes: Array, shortlist: int | None = None, barred: Array | None = None
    ) -> Array:
        """A cascade of two stages: part of the sum for all boxes, and the rest for a `shortlist`.

        The others score −∞, unless the shortlist shows a crowd, of which it would miss some. That
        does not matter in a search for the best boxes that are not `barred`, (n, n_classes) bool.
        """
        table, knot_scales, class_scales, biases = self.classifiers
        pyramid = self._pyramid
        partial = pyramid.sums(maps, boxes, table, knot_scales, pyramid.first_stage) * class_scales
        if barred is not None:
            partial[barred] = -np.inf
        scores = np.full_like(partial, -np.inf)
        if not len(boxes):
            return scores
        estimate = partial * len(self.config.pyramid) + biases
        promise = estimate - _RELATIVE * np.nan_to_num(estimate.max(axis=0), neginf=0)
        order = np.argsort(-promise.max(axis=1), kind="stable")
        for kept in np.split(order, [shortlist or len(boxes)]):
            rest = pyramid.sums(maps, boxes[kept], table, knot_scales, pyramid.second_stage)
            scores[kept] = partial[kept] + rest * class_scales + biases
            if barred is not None or not self._is_crowded(boxes, scores):
                break
        return scores

    def _is_crowded(self, boxes: Array, scores: Array) -> bool:
        rows, labels = np.nonzero(scores > 0)
        order = np.argsort(-scores[rows, labels], kind="stable")
        return len(self._suppress(boxes[rows[order]], labels[order], _CROWD)) == _CROWD

    def select(self, boxes: Array, scores: Array, top: int = DEFAULT_TOP) -> Detections:
        """The best `top` boxes and classes, after non-maximum suppression within each class."""
        flat, considered = scores.ravel(), 16 * top
        while True:
            least = (
                np.partition(flat, -considered)[-considered] if considered < len(flat) else -np.inf
            )
            best = np.flatnonzero((flat >= least) & (flat > -np.inf))
            rows, labels = np.divmod(
                best[np.argsort(-flat[best], kind="stable")], len(self.classes)
            )
            kept = self._suppress(boxes[rows], labels, top)
            if len(kept) == top or considered >= len(flat):
                break
            considered *= 4
        found = Detections(boxes[rows[kept]], labels[kept], scores[rows[kept], labels[kept]])
        return self._voted(found, boxes, scores) if self.config.voting and len(kept) else found

    def _voted(self, found: Detections, boxes: Array, scores: Array) -> Detections:
        """Box voting: move each detection to the mean of those it suppressed, weighted by score."""
        lead = np.maximum(found.scores[:, None] - scores.T[found.labels], 0)
        near = overlaps(found.boxes, boxes) > self.config.suppression
        votes = near * np.exp(-lead / self.config.voting)
        means = (votes @ boxes + 1e-9 * found.boxes) / (votes.sum(axis=1, keepdims=True) + 1e-9)
        moved = np.floor(means + 0.5).astype(boxes.dtype)
        kept = self._suppress(moved, found.labels, len(moved))
        return Detections(moved[kept], found.labels[kept], found.scores[kept])

    def _suppress(self, boxes: Array, labels: Array, top: int) -> Array:
        """Each class is shifted to a place of its own, so that one pass serves them all."""
        shifts = labels[:, None] * (2 * np.abs(boxes, dtype=np.float64).max(initial=0) + 1)
        return suppress(boxes + shifts, self.config.suppression, top)

    @cached_property
    def _pyramid(self) -> SpatialPyramid:
        return SpatialPyramid(self.config)

    def save(self, path: str | Path) -> None:
        """Write the model to a file that `load_detector` reads.

        Parameters
        ----------
        path : path
            A file that is there is replaced.

        Examples
        --------
        >>> load_detector("detector.h5").save("copy.h5")
        """
        with create_versioned(Path(path), KIND, FORMAT_VERSION) as file:
            file.attrs["config"] = self.config.to_yaml()
            write_texts(file, "classes", self.classes)
            for index, codebook in enumerate(self.codebooks):
                write_arrays(file.create_group(f"codebooks/{index}"), codebook._asdict())
            unpadded = self.classifiers._replace(table=self.classifiers.table[:-LANES])
            write_arrays(file.create_group("classifiers"), unpadded._asdict())
            if self.calibration:
                write_arrays(file.create_group("calibration"), self.calibration._asdict())


def search_boxes(pixels: Array, config: DetectorConfig) -> Array:
    return api.propose(pixels, config.proposals, top=config.top, regions=False).boxes


def load_detector(path: str | Path) -> Detector:
    """Read a model that ``selsearch detector train`` wrote.

    Parameters
    ----------
    path : path

    Returns
    -------
    Detector
        Its ``classes`` are the names that it knows, and ``detect`` finds them.

    Examples
    --------
    >>> len(load_detector("detector.h5").classes)
    2
    """
    with read_versioned(Path(path), KIND, FORMAT_VERSION) as (file, attributes):
        config = parse_detector_config(attributes["config"], "its config")
        classes = tuple(read_texts(file["classes"]))
        groups = (file[f"codebooks/{index}"] for index in range(len(config.descriptors)))
        codebooks = tuple(_read_codebook(group, config) for group in groups)
        classifiers = _read_classifiers(file["classifiers"], config, len(classes))
        has_confidence = "calibration" in file
        calibration = _read_calibration(file["calibration"], classes) if has_confidence else None
    return Detector(config, classes, codebooks, classifiers, calibration)


def _read_calibration(group: h5py.Group, classes: Sequence[str]) -> Calibration:
    read = Calibration(*(group[name][()] for name in Calibration._fields))
    if read.offsets.shape != (len(classes),) or read.scores.shape != read.log_odds.shape:
        raise ValueError("its calibration does not fit its classes")
    return read


# Kernels check no index, so these two hold the shapes to what the config implies.


def _read_codebook(group: h5py.Group, config: DetectorConfig) -> Codebook:
    codebook = Codebook(*(group[name][()] for name in Codebook._fields))
    tree = config.branches, config.words // config.branches
    if len(codebook.branches) != tree[0] or codebook.leaves.shape[:2] != tree:
        raise ValueError("a codebook does not fit its config")
    return codebook


def _read_classifiers(group: h5py.Group, config: DetectorConfig, n_classes: int) -> Classifiers:
    shape = config.dimensions, len(config.knots), n_classes
    stored = [group[name] for name in Classifiers._fields]
    if [one.shape for one in stored] != [shape, shape[1:2], shape[2:], shape[2:]]:
        raise ValueError("its classifiers do not fit its config")
    table = np.zeros((shape[0] + LANES, *shape[1:]), np.int8)
    stored[0].read_direct(table[:-LANES])
    return Classifiers(table, *(one[()].astype(np.float32) for one in stored[1:]))
