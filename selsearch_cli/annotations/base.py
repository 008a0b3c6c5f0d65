"""What annotations of every format offer, in our box convention."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.omissions import UNUSABLE, Omission
from selsearch_cli.errors import MALFORMED, SelsearchError, UsageError
from selsearch_cli.sources.folder import Folder
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing, list_images

_BEYOND_ANY_IMAGE = 2**31
_UPLOAD_PREFIX = re.compile(r"(?<![^/\\])[0-9a-f]{8}-(?=[^/\\]+$)")


class AnnotatedObject(NamedTuple):
    """One object as its reader found it. `AnnotatedImage` explains the fields."""

    box: Sequence[float]
    name: str
    ignored: bool = False
    stated_area: float = 0
    outline: Any = None
    relative: bool = False


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """One image's objects. `index` is its place in the annotations; a side of 0 was not stated.

    `boxes` is (n, 4) float64: x0, y0, x1, y1, 0-based, far edges exclusive. `ignored`, (n,) bool,
    marks difficult and crowd objects. `stated_areas`, (n,), are COCO's mask areas, or else 0.
    `outlines` are what the reader makes masks from. Objects marked `relative` were given in shares
    of the image's sides, and their boxes stay so until they are paired with the image.
    `omissions` say what was left out.
    """

    index: int
    name: str
    width: int
    height: int
    boxes: Array
    classes: tuple[str, ...]
    ignored: Array
    stated_areas: Array
    outlines: tuple[Any, ...] = ()
    relative: tuple[bool, ...] = ()
    omissions: tuple[Omission, ...] = ()

    @property
    def areas(self) -> Array:
        """(n,) each object's stated area, or else its box's."""
        from selsearch_cli.boxes import areas  # loads numba, which exports do without

        return np.where(self.stated_areas > 0, self.stated_areas, areas(self.boxes))

    @property
    def problem(self) -> str:
        """Why the whole record is left out, or nothing if it can be used."""
        return next((one.note for one in self.omissions if one.whole_image), "")

    def counted(self) -> AnnotatedImage:
        """The same, without the ignored objects."""
        return self.only(~self.ignored)

    def only(self, kept: Array, *omissions: Omission) -> AnnotatedImage:
        """The same with the (n,) bool `kept` objects. `omissions` account for the others."""
        return replace(
            self,
            boxes=self.boxes[kept],
            classes=tuple(compress(self.classes, kept)),
            ignored=self.ignored[kept],
            stated_areas=self.stated_areas[kept],
            outlines=tuple(compress(self.outlines, kept)),
            relative=tuple(compress(self.relative, kept)),
            omissions=(*self.omissions, *omissions),
        )

    def left_out(self, reason: str, note: str) -> AnnotatedImage:
        """The same with no objects, as a record that cannot be used."""
        omission = Omission(reason, len(self.boxes), note, whole_image=True)
        return self.only(np.zeros(len(self.boxes), bool), omission)


class Mask(NamedTuple):
    """(h, w) bool `pixels` that lie in their image from the column `left` and the row `top`."""

    pixels: Array
    left: int = 0
    top: int = 0


class Masks(NamedTuple):
    """For each object in turn, its mask or why it has none; and the unlabelled pixels."""

    objects: Iterator[Mask | Omission]
    void: Mask | None


class Annotations(ABC):
    """Annotated images in the annotations' own order, as `open_annotations` gives them.

    They are as the files state them. Commands take them from `pairing`, which fits them to the
    images. `names` are the images' paths, with or without suffixes. `ids` and `category_ids` are
    what a loader knows the images and the classes by.
    """

    path: Path
    split: str | None = None
    ids: Sequence[int | str]
    names: Sequence[str]
    category_ids: Sequence[int | str] = ()
    class_names: dict[str, str]  # by category id, as text
    image_folder: Folder | None = None  # where `names` start, if the images came along
    omissions: Sequence[Omission] = ()  # records that belong to none of these images
    ignored_as = "crowd"  # the format's word for an ignored object
    states_sizes = True
    include_ignored = False
    frame: str | None = None  # the user's word on the frame of images that EXIF turns
    makers_frame: str | None = None  # that of the tool that signed the file
    usual_frame: str | None = None  # the format's own rule, which not every tool keeps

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
        """The masks at the size that `image` has, or None if it was not annotated with masks.

        Raises one of `MALFORMED` if none of them can be used.
        """

    def other_names(self) -> Sequence[str]:
        """What the images may be called if they do not go by `names`. Label Studio puts eight
        random digits before the name of each file that is uploaded to it."""
        return [_UPLOAD_PREFIX.sub("", name) for name in self.names]

    def class_of(self, category: int | str) -> str:
        """A category without a name goes by its id."""
        return self.class_names.get(str(category), str(category))

    def stated_size(self, index: int) -> tuple[int, int]:
        image = self[index]
        return image.width, image.height

    def own_image(self, index: int) -> SourceImage | None:
        """The image that came with a record, if it is there."""
        # The name may be ambiguous, or be none that a file can have.
        with suppress(SelsearchError, ValueError):
            if self.image_folder and (name := self.image_folder.find(self.names[index])):
                return SourceImage(self.image_folder, name)
        return None

    def images(self) -> Listing:
        """The images that came with the annotations."""
        if self.image_folder is None:
            raise UsageError(f"Give the folder of the images of {self} with --images.")
        return list_images([str(self.image_folder)])

    def files(self) -> Iterator[Path | str]:
        yield self.path
        with suppress(SelsearchError):  # there may be none
            yield from map(str, self.images())

    def _collected(
        self,
        index: int,
        size: tuple[int, int],
        records: Iterable[tuple[Any, Any]],
        read: Callable[[Any, Any], AnnotatedObject],
        place: str,
    ) -> AnnotatedImage:
        """An image from numbered records of objects. Those that `read` refuses are left out, and
        named by `place` and their number."""
        objects, omissions = [], []
        for number, record in records:
            try:
                one = read(number, record)
                x0, y0, x1, y1 = one.box
                if not abs(x0) + abs(y0) + abs(x1) + abs(y1) < _BEYOND_ANY_IMAGE:
                    raise ValueError("its box is not finite, or far beyond any image")
                if x1 <= x0 or y1 <= y0:
                    raise ValueError("its box is empty")
                objects.append(one)
            except MALFORMED as error:
                omissions.append(Omission(UNUSABLE, 1, f"{place} {number}: {cause_of(error)}"))
        columns = zip(*objects, strict=True) if objects else [()] * len(AnnotatedObject._fields)
        boxes, classes, ignored, stated_areas, outlines, relative = columns
        return AnnotatedImage(
            index, self.names[index], *size, np.array(boxes, np.float64).reshape(-1, 4), classes,
            np.zeros(len(objects), bool) if self.include_ignored else np.array(ignored, bool),
            np.array(stated_areas, np.float64), outlines, relative, tuple(omissions),
        )  # fmt: skip

    def _unreadable(self, index: int, note: str) -> AnnotatedImage:
        nothing = AnnotatedImage(
            index, self.names[index], 0, 0, np.empty((0, 4)), (), np.empty(0, bool), np.empty(0)
        )
        return nothing.left_out(UNUSABLE, note)


def cause_of(error: Exception) -> str:
    """What a parser's error says of a record, short enough for one line."""
    if isinstance(error, KeyError):
        return f"it has no {error}"
    return str(getattr(error, "strerror", None) or error)[:200]
