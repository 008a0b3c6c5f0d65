"""What a recogniser supplies, so that `applying.apply_model` can run it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.sources.image import SourceImage


class Found(NamedTuple):
    """One image's n objects, best first.

    `boxes`, (n, 4), are in the displayed pixels. `labels`, (n,) int, count into the finder's
    classes. `confidence`, (n,), is None if the model has none. `notes` is anything else that the
    finder's own output needs, in values that JSON can hold.
    """

    boxes: Array
    labels: Array
    scores: Array
    confidence: Array | None = None
    notes: Any = None

    def only(self, chosen: Array) -> Found:
        """The objects at some indices or under a mask. The notes stay as they are."""
        confidence = None if self.confidence is None else self.confidence[chosen]
        columns = self.boxes[chosen], self.labels[chosen], self.scores[chosen]
        return Found(*columns, confidence, self.notes)

    def packed(self) -> bytes:
        return json.dumps(self, default=lambda array: array.tolist()).encode()

    @classmethod
    def unpacked(cls, packed: bytes) -> Found:
        boxes, labels, scores, confidence, notes = json.loads(packed)
        confidence = None if confidence is None else np.array(confidence)
        columns = np.array(boxes).reshape(-1, 4), np.array(labels, int), np.array(scores)
        return cls(*columns, confidence, notes)


class Finder(ABC):
    """A loaded model with one command's options. It is sent to each worker once.

    `files` are those whose bytes decide a result, such as {"model": path}, and `options` are the
    JSON values that do. Unfinished work is carried on only if both are the same. So apply
    thresholds in `chosen`, and they are free to change.

    `description` and `mark` are those of the recogniser's own JSON file: see `guard.Kind`.
    """

    description: ClassVar[str]
    mark: ClassVar[bytes]
    classes: Sequence[str]
    files: Mapping[str, Path]
    options: Mapping[str, Any]

    @abstractmethod
    def prepare(self) -> None:
        """Compile the kernels. One worker does it before any image is begun."""

    @abstractmethod
    def find(self, pixels: Array, image: SourceImage, digest: int) -> Found:
        """In a worker: the objects in (h, w, 3) uint8 RGB pixels, from bytes with this digest."""

    @abstractmethod
    def chosen(self, found: Found, as_labels: bool) -> Found:
        """The objects to write. Labels are trained on as if true, so they take only likely ones."""

    @abstractmethod
    def entries(self, name: str, found: Found) -> Iterable[dict[str, Any]]:
        """An image's entries in the recogniser's own JSON list, from the objects chosen."""

    def is_counted(self, found: Found) -> Array:
        """(n,) bool: the chosen objects that the closing message counts."""
        return np.ones(len(found.boxes), bool)
