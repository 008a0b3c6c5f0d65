"""What every kind of annotated dataset offers, in our box convention."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import SelsearchError
from selsearch_cli.sources.matching import match_names


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """One image's objects. `index` is its place in the dataset; a side of 0 was not stated.

    `boxes` is (n, 4) float64: x0, y0, x1, y1, 0-based, far edges exclusive. `ignored`, (n,) bool,
    marks difficult and crowd objects. `stated_areas`, (n,), are COCO's mask areas, or else 0.
    """

    index: int
    id: int | str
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


class Masks(NamedTuple):
    """A (height, width) bool mask, or None, for each object in turn; and the unlabelled pixels."""

    objects: Iterator[Array | None]
    void: Array | None


class Dataset(ABC):
    """Images in the annotations' own order. `names` are COCO's file names or VOC's ids."""

    source: Path
    ids: Sequence[int | str]
    names: Sequence[str]
    ignored_as: str  # the dataset's word for an ignored object

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[AnnotatedImage]:
        return (self[index] for index in range(len(self)))

    @abstractmethod
    def __getitem__(self, index: int) -> AnnotatedImage: ...

    @abstractmethod
    def masks(self, image: AnnotatedImage) -> Masks | None:
        """None if the image was not annotated with masks."""

    def match(self, names: Sequence[str]) -> list[int | None]:
        """For each image name, such as a stored one, its index here or None."""
        return match_names(names, self.names, self.source)

    def check_size(
        self, image: AnnotatedImage, width: int, height: int, what: str = "the image"
    ) -> None:
        """Refuse annotations that were made on an image of another size."""
        name, stated = self.names[image.index], (image.width, image.height)
        if all(stated):
            if stated == (width, height):
                return
            claim = f"gives {name} as {image.width}×{image.height}"
        else:
            # Without a stated size, only boxes that lie well outside can tell.
            right, bottom = image.boxes[:, 2:].max(axis=0, initial=0)
            if right <= 1.1 * width + 1 and bottom <= 1.1 * height + 1:
                return
            claim = f"has boxes in {name} that reach to x = {right:g} and y = {bottom:g}"
        way_out = (
            "It was probably annotated without its EXIF rotation: turn the annotations, "
            "or remove the image's orientation tag."
            if stated == (height, width)
            else "Use the images that were annotated, or correct the annotation."
        )
        raise SelsearchError(f"{self.source} {claim}, but {what} is {width}×{height}. {way_out}")
