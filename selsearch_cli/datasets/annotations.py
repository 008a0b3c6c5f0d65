"""What every kind of annotated dataset offers, in our box convention."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from selsearch_cli.arrays import Array
from selsearch_cli.datasets.names import match_names
from selsearch_cli.errors import SelsearchError


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """One image's objects. `index` is its place in the dataset; a side of 0 was not stated.

    `boxes` is (n, 4) float64: x0, y0, x1, y1, 0-based, far edges exclusive. `ignored`, (n,) bool,
    marks difficult and crowd objects. `areas`, (n,), are COCO's mask areas, or else the boxes'.
    """

    index: int
    id: int | str
    width: int
    height: int
    boxes: Array
    classes: tuple[str, ...]
    ignored: Array
    areas: Array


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

    def check_size(self, image: AnnotatedImage, width: int, height: int) -> None:
        """Refuse annotations that were made on an image of another size."""
        stated = (image.width or width, image.height or height)
        if stated == (width, height):
            return
        way_out = (
            "It was probably annotated without its EXIF rotation: turn the annotations, "
            "or remove the image's orientation tag."
            if stated == (height, width)
            else "Use the images that were annotated, or correct the annotation."
        )
        raise SelsearchError(
            f"{self.source} gives {self.names[image.index]} as {stated[0]}×{stated[1]}, "
            f"but the image is {width}×{height}. {way_out}"
        )
