"""What annotations of every format offer, in our box convention."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import UsageError
from selsearch_cli.sources.listing import Listing


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """One image's objects. `index` is its place in the annotations; a side of 0 was not stated.

    `boxes` is (n, 4) float64: x0, y0, x1, y1, 0-based, far edges exclusive. `ignored`, (n,) bool,
    marks difficult and crowd objects. `stated_areas`, (n,), are COCO's mask areas, or else 0.
    """

    index: int
    name: str
    width: int
    height: int
    boxes: Array
    classes: tuple[str, ...]
    ignored: Array
    stated_areas: Array

    @property
    def areas(self) -> Array:
        """(n,) each object's stated area, or else its box's."""
        from selsearch_cli.boxes import areas  # loads numba, which exports do without

        return np.where(self.stated_areas > 0, self.stated_areas, areas(self.boxes))

    def counted(self, include_ignored: bool = False) -> "AnnotatedImage":
        """The same, with only the objects that count."""
        kept = ~self.ignored | include_ignored
        return replace(
            self, boxes=self.boxes[kept], classes=tuple(compress(self.classes, kept)),
            ignored=self.ignored[kept], stated_areas=self.stated_areas[kept],
        )  # fmt: skip


class Masks(NamedTuple):
    """A (height, width) bool mask, or None, for each object in turn; and the unlabelled pixels."""

    objects: Iterator[Array | None]
    void: Array | None


class Annotations(ABC):
    """Annotated images in the annotations' own order, as `open_annotations` gives them.

    `names` are COCO's file names or VOC's ids. `ids` and `category_ids` are what a loader knows
    the images and the classes by.
    """

    path: Path
    ids: Sequence[int | str]
    names: Sequence[str]
    category_ids: Sequence[int | str] = ()
    ignored_as: str  # the format's word for an ignored object

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[AnnotatedImage]:
        return (self[index] for index in range(len(self)))

    def __str__(self) -> str:
        return str(self.path)

    @abstractmethod
    def __getitem__(self, index: int) -> AnnotatedImage: ...

    @abstractmethod
    def masks(self, image: AnnotatedImage) -> Masks | None:
        """None if the image was not annotated with masks."""

    def stated_size(self, index: int) -> tuple[int, int]:
        image = self[index]
        return image.width, image.height

    def images(self) -> Listing:
        """The images, where the format says where they lie."""
        raise UsageError(f"Give the folder of the images of {self} with --images.")

    def files(self) -> Iterator[Path | str]:
        yield self.path
