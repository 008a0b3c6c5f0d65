"""The boxes that an SVM learns from: first examples, then hard negative mining (section 4)."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.files import atomic_write
from selsearch_cli.annotations.base import AnnotatedImage
from selsearch_cli.boxes import overlaps, suppress
from selsearch_cli.detector.config import DetectorConfig
from selsearch_cli.detector.model import Detector
from selsearch_cli.detector.words import to_grid

NEAR_MISS = 0.2, 0.5  # a first negative's overlap with a positive
DUPLICATE = 0.7
GOOD_PROPOSAL = 0.6
CLEAR_MISS = 0.3  # in an image that has the class, a hard negative overlaps it by less

# An example is a row of int32: its label (1 or −1), its image, and its box on that image's grid.
_NO_EXAMPLES = np.empty((0, 6), np.int32)


class WordStore:
    """The word maps and proposals of all training images, mapped from one file that workers share.

    `index` has a row for each image: its offset in the file, width, height, number of boxes, and
    the three sides of its maps. An image that failed has zeros.
    """

    def __init__(self, path: Path, index: Array) -> None:
        self._path, self._index = path, index

    @staticmethod
    def write(path: Path, n_images: int, images: Iterable[tuple[Any, ...]]) -> Array:
        """Store images, each given as its row, width, height, boxes and maps. Returns the index."""
        index = np.zeros((n_images, 7), np.int64)
        with atomic_write(path) as draft, draft.open("wb") as file:
            for row, width, height, boxes, maps in images:
                index[row] = file.tell(), width, height, len(boxes), *maps.shape
                file.write(boxes.astype(np.int32).tobytes() + maps.tobytes())
                file.write(bytes(-file.tell() % 4))
        return index

    def __reduce__(self) -> tuple[Any, ...]:
        return WordStore, (self._path, self._index)

    @cached_property
    def _bytes(self) -> Any:
        return np.memmap(self._path, mode="r")

    def size(self, image: int) -> tuple[int, int]:
        return tuple(self._index[image, 1:3].tolist())

    def boxes(self, image: int) -> Array:
        offset, _, _, n_boxes = self._index[image, :4].tolist()
        return np.ndarray((n_boxes, 4), np.int32, self._bytes, offset)

    def maps(self, image: int) -> Array:
        offset, _, _, n_boxes, *shape = self._index[image].tolist()
        return np.ndarray(shape, np.uint16, self._bytes, offset + 16 * n_boxes)


def first_examples(
    images: Sequence[AnnotatedImage],
    classes: Sequence[str],
    store: WordStore,
    config: DetectorConfig,
) -> list[Array]:
    """For each class, its annotated boxes and the proposals that narrowly miss them."""
    positives, negatives = ({name: [_NO_EXAMPLES] for name in classes} for _ in range(2))
    for image in images:
        proposals = store.boxes(image.index)
        for name in set(image.classes).intersection(positives):
            own = np.array(image.classes) == name
            counted = ~image.ignored[own]
            overlap = overlaps(image.boxes[own], proposals)
            near = overlap[counted].max(axis=0, initial=0) >= NEAR_MISS[0]
            misses = proposals[near & (overlap.max(axis=0) < NEAR_MISS[1])]
            hits = image.boxes[own][counted]
            if config.proposal_positives:
                good = [row.argmax() for row in overlap[counted] if (row >= GOOD_PROPOSAL).any()]
                hits = np.vstack([hits, proposals[good]])
            for examples, label, boxes in (
                (positives, 1, hits),
                (negatives, -1, misses[suppress(misses, DUPLICATE)]),
            ):
                on_grid = to_grid(boxes, *store.size(image.index), config)
                examples[name].append(_examples(label, image.index, on_grid))
    rng = np.random.default_rng(config.seed)
    drawn = (
        rng.permutation(np.vstack(negatives[name]))[: config.max_negatives] for name in classes
    )
    return [np.vstack([*positives[name], some]) for name, some in zip(classes, drawn, strict=True)]


def hard_negatives(detector: Detector, store: WordStore, image: AnnotatedImage) -> Array:
    """(n_classes, 6): the image's best-scoring wrong box for each class, or a row of zeros."""
    proposals = store.boxes(image.index)
    if not len(proposals):
        return np.zeros((len(detector.classes), 6), np.int32)
    on_grid = to_grid(proposals, *store.size(image.index), detector.config)
    barred = np.zeros((len(proposals), len(detector.classes)), bool)
    for name, ignored, overlap in zip(
        image.classes, image.ignored, overlaps(image.boxes, proposals), strict=True
    ):
        if name in detector.classes:
            # A crowd's box says nothing of where its members are.
            all_unsafe = ignored or not detector.config.mine_positive_images
            barred[all_unsafe | (overlap >= CLEAR_MISS), detector.classes.index(name)] = True
    scores = detector.grid_scores(
        store.maps(image.index), on_grid, detector.config.shortlist, barred
    )
    best = _examples(-1, image.index, on_grid[scores.argmax(axis=0)])
    return best * np.isfinite(scores.max(axis=0))[:, None]


def _examples(label: int, image: int, boxes: Array) -> Array:
    return np.hstack([np.tile([label, image], (len(boxes), 1)), boxes]).astype(np.int32)
