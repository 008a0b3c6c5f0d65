"""Pairing images with their annotations: by name, checked by size, and in the displayed frame.

Every command takes its objects from a `Pairing`, so that all follow one rule.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.text import count
from selsearch_cli.annotations.base import AnnotatedImage, Annotations, Mask, Masks, cause_of
from selsearch_cli.annotations.frames import (
    COMPARED_BOXES,
    DISPLAYED,
    STORED,
    Geometry,
    Turned,
    decide_frames,
    is_same_size,
)
from selsearch_cli.annotations.omissions import OTHER_SIZE, UNUSABLE, Omission
from selsearch_cli.annotations.opening import FRAMES
from selsearch_cli.errors import MALFORMED, SelsearchError
from selsearch_cli.images.geometry import read_geometry
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import in_storage_order
from selsearch_cli.sources.matching import (
    NamedImages,
    find_entries,
    other_split,
    recogniser_of,
    with_folders,
)
from selsearch_cli.sources.source import UNKNOWN

log = logging.getLogger(__name__)

COMPARED_FILES = 20
FAR_OUTSIDE = 1.1  # without a stated size, only boxes that reach this far beyond can tell


@runtime_checkable
class SearchedImages(NamedImages, Protocol):
    """A proposals file, which knows its images without reading them. A failed one is 0 wide."""

    @property
    def widths(self) -> Array: ...
    @property
    def heights(self) -> Array: ...
    @property
    def orientations(self) -> Array: ...
    def column(self, key: str) -> Array: ...
    def read(self, index: int, top: int | None = None) -> Any: ...
    def source_image(self, index: int) -> SourceImage: ...


class _Record(NamedTuple):
    number: int
    image: SourceImage


class Pairing:
    """Annotated images, by their indices, fitted to the images at `positions` among `images`.

    Without `images`, they are fitted to those that came with the annotations, where there are any.
    If no image is to be looked at, they stay as they are stated.
    """

    def __init__(
        self,
        annotations: Annotations,
        images: NamedImages | None,
        positions: dict[int, int],
        look_at_images: bool = True,
    ) -> None:
        self.annotations, self.images, self.positions = annotations, images, positions
        self._searched = images if isinstance(images, SearchedImages) else None
        self._geometries = {} if look_at_images else dict.fromkeys(positions, Geometry())

    def __iter__(self) -> Iterator[AnnotatedImage]:
        self.look_at(self._indices)
        return map(self.objects, self.positions)

    def look_at(self, positions: Iterable[int]) -> None:
        """Read these images' headers in the order of storage, as a compressed container needs."""
        if self._searched is None:
            indices = (index for position in positions for index in self._indices.get(position, ()))
            unseen = (index for index in indices if index not in self._geometries)
            found = [_Record(index, image) for index in unseen if (image := self.image(index))]
            for record in in_storage_order(found)[0]:
                self.geometry(record.number)

    def objects(self, index: int) -> AnnotatedImage:
        """A record's objects in the pixels of its image as it is displayed, and with that size.

        One that cannot be used has no objects, and says why.
        """
        image, geometry = self.annotations[index], self.geometry(index)
        if geometry != (image.width, image.height, 1) or any(image.relative):
            image = self._fitted(image, geometry)
        inside = [
            x0 < image.width and y0 < image.height and x1 > 0 and y1 > 0
            for x0, y0, x1, y1 in image.boxes.tolist()
        ]
        if all(inside) or not (image.width and image.height):
            return image
        note = f"{self.annotations}, {image.name}: a box lies outside the image"
        return image.only(np.array(inside), Omission(UNUSABLE, inside.count(False), note))

    def records_of(self, position: int) -> list[AnnotatedImage]:
        """The records of one image. It has several if several people labelled it."""
        return list(map(self.objects, self._indices.get(position, ())))

    def masks(self, image: AnnotatedImage) -> Masks | Omission | None:
        """The masks of what `objects` gave, as displayed; why none can be used; or None if the
        image was not annotated with masks."""
        geometry, frame = self.geometry(image.index), self.frame(image.index)
        geometry = geometry if geometry.width else Geometry(image.width, image.height)
        width, height = geometry.size_in(frame)
        try:
            masks = self.annotations.masks(replace(image, width=width, height=height))
        except MALFORMED as error:
            return Omission(UNUSABLE, note=cause_of(error))
        if masks is None or not width:
            return masks
        objects = (
            geometry.displayed_mask(one, frame) if isinstance(one, Mask) else one
            for one in masks.objects
        )
        return Masks(objects, masks.void and geometry.displayed_mask(masks.void, frame))

    def misfit(self, index: int) -> str:
        """Why a record is not of its image's size, or nothing. Most need not be read for it."""
        geometry = self.geometry(index)
        if self.annotations.stated_size(index) == geometry.size_in(DISPLAYED):
            return ""
        return self._misfit(self.annotations[index], geometry)

    def frame(self, index: int) -> str:
        """Whether a record was made on its image as "displayed", or as "stored" before its turn."""
        if self.geometry(index).orientation == 1:
            return DISPLAYED
        return self._frames.get(index, DISPLAYED)

    def geometry(self, index: int) -> Geometry:
        if (file := self._searched) is not None:
            at = self.positions[index]
            return Geometry(file.widths.item(at), file.heights.item(at), file.orientations.item(at))
        if index not in self._geometries:
            self._geometries[index] = Geometry()
            with suppress(OSError, SelsearchError):  # whatever needs its pixels will name it
                if image := self.image(index):
                    with image.open() as encoded:
                        self._geometries[index] = Geometry(*read_geometry(encoded))
        return self._geometries[index]

    def image(self, index: int) -> SourceImage | None:
        if self.images is None:
            return self.annotations.own_image(index)
        return _image_at(self.images, self.positions[index])

    @cached_property
    def _indices(self) -> dict[int, list[int]]:
        indices: dict[int, list[int]] = {}
        for index, position in self.positions.items():
            indices.setdefault(position, []).append(index)
        return indices

    @cached_property
    def _frames(self) -> dict[int, str]:
        self.look_at(self._indices)
        turned = (index for index in self.positions if self.geometry(index).orientation != 1)
        records = [Turned(self.annotations[index], self.geometry(index)) for index in turned]
        records = [one for one in records if not self._misfit(*one)]
        frames, evidence = decide_frames(self.annotations, records, self._proposals)
        if stored := [one for one in records if frames[one.image.index] == STORED]:
            log.warning(
                "%s: %s, such as %s, %s annotated before the EXIF turn, %s. "
                "The boxes are turned to match.",
                self.annotations, count(len(stored), "image"), stored[0].image.name,
                "were" if stored[1:] else "was", evidence,
            )  # fmt: skip
        elif any(one.stated_frame == STORED for one in records):
            log.info(
                "%s states sizes from before the EXIF turn, but its boxes are taken to be in the "
                "displayed frame, %s.", self.annotations, evidence,
            )  # fmt: skip
        return frames

    def _proposals(self, index: int) -> Array:
        if self._searched is not None:
            return self._searched.read(self.positions[index], COMPARED_BOXES).boxes
        from selsearch_cli.api import propose

        with suppress(SelsearchError):
            if image := self.image(index):
                return propose(image.pixels(), top=COMPARED_BOXES).boxes
        return np.empty((0, 4))

    def _fitted(self, image: AnnotatedImage, geometry: Geometry) -> AnnotatedImage:
        if image.problem:
            return image
        if misfit := self._misfit(image, geometry):
            return image.left_out(OTHER_SIZE, misfit)
        if any(image.relative) and not (geometry.width or image.width) and self._searched is None:
            note = f"{self.annotations} needs the size of {image.name}, which cannot be read"
            return image.left_out(UNUSABLE, note)
        frame = self.frame(image.index)
        boxes = geometry.displayed_boxes(geometry.in_pixels(image, frame), frame)
        size = geometry.size_in(DISPLAYED) if geometry.width else (image.width, image.height)
        return replace(image, boxes=boxes, width=size[0], height=size[1])

    def _misfit(self, image: AnnotatedImage, geometry: Geometry) -> str:
        if not geometry.width:
            return ""
        sizes = {frame: geometry.size_in(frame) for frame in FRAMES}
        if image.width and image.height:
            if any(is_same_size((image.width, image.height), size) for size in sizes.values()):
                return ""
            claim = f"gives {image.name} as {image.width}×{image.height}"
        else:
            right, bottom = image.boxes[:, 2:].max(axis=0, initial=0)
            limits = (np.multiply(size, FAR_OUTSIDE) + 1 for size in sizes.values())
            if any(right <= width and bottom <= height for width, height in limits):
                return ""
            claim = f"has boxes in {image.name} that reach to x = {right:g} and y = {bottom:g}"
        is_sideways = (image.height, image.width) == sizes[DISPLAYED]
        hint = " and has no EXIF orientation that explains it" * is_sideways
        return (
            f"{self.annotations} {claim}, but the image is {geometry.width}×{geometry.height}{hint}"
        )


def pair(images: NamedImages, annotations: Annotations, fewer: str = "") -> Pairing:
    """Pair the annotated images that are among `images`.

    If all must be there, `fewer` tells the user how to ask for fewer.
    """
    entries = annotations.names
    if (others := annotations.other_names()) != entries:
        is_known = recogniser_of(images)
        entries = max(entries, others, key=lambda names: sum(map(is_known, names)))
    entries, compare = with_folders(images, entries), _comparer(images, annotations)
    positions = find_entries(
        images, entries, annotations, fewer, lambda entry, at: compare(entries.index(entry), at)
    )
    pairing = Pairing(annotations, images, positions)
    _warn_of_other_images(pairing, compare)
    return pairing


def pair_chosen(images: NamedImages, annotations: Annotations) -> Pairing:
    """Pair images that the user chose, so that any without annotations earn a warning."""
    pairing = pair(images, annotations)
    if unpaired := sorted(set(range(len(images.names))).difference(pairing.positions.values())):
        log.warning(
            "%s: %d of %d images, such as %s, match no annotation in %s and are left out.",
            images, len(unpaired), len(images.names), images.names[unpaired[0]], annotations,
        )  # fmt: skip
    return pairing


def pair_all(images: NamedImages, annotations: Annotations) -> Pairing:
    """Pair every annotated image."""
    return pair(images, annotations, "use annotations or a --split without them")


def pair_own(annotations: Annotations, look_at_images: bool = True) -> Pairing:
    """Every annotated image, for results that do not say where their images are."""
    positions = {index: index for index in range(len(annotations))}
    return Pairing(annotations, None, positions, look_at_images)


def joined(records: Sequence[AnnotatedImage]) -> AnnotatedImage:
    """One image's records as one, without their masks."""
    return replace(
        records[0],
        boxes=np.concatenate([one.boxes for one in records]),
        classes=tuple(name for one in records for name in one.classes),
        ignored=np.concatenate([one.ignored for one in records]),
        stated_areas=np.concatenate([one.stated_areas for one in records]),
        outlines=(), relative=(), omissions=(),
    )  # fmt: skip


def _warn_of_other_images(pairing: Pairing, compare: Callable[[int, int], bool | None]) -> None:
    """Names such as 0.bmp fit any folder. The annotations' own images, or their path, can tell."""
    images, annotations, indices = pairing.images, pairing.annotations, list(pairing.positions)
    if images is None or images.source is None or not indices:
        return
    is_confirmed = False
    for index in indices[:: 1 + (len(indices) - 1) // COMPARED_FILES]:
        is_same = compare(index, pairing.positions[index])
        if is_same is False:
            log.warning(
                "%s came with other images than these: its %s differs from %s. "
                "Check that the two belong together.",
                annotations, annotations.own_image(index), pairing.image(index),
            )  # fmt: skip
            return
        is_confirmed |= bool(is_same)
    path = f"{annotations.path.absolute()}/{annotations.split or ''}"
    image, is_bare = str(pairing.image(indices[0])), "/" not in annotations.names[indices[0]]
    if is_bare and not is_confirmed and (splits := other_split(path, image)):
        log.warning(
            "%s seems to be of the split '%s', but %s of '%s'. Check that the two belong together.",
            annotations.path.absolute(), splits[0], image, splits[1],
        )  # fmt: skip


def _comparer(images: NamedImages, annotations: Annotations) -> Callable[[int, int], bool | None]:
    """Whether a record's own image is the image at a position; None if unknown."""
    digests = cache(images.column) if isinstance(images, SearchedImages) else None

    def compare(index: int, position: int) -> bool | None:
        ours, theirs = _image_at(images, position), annotations.own_image(index)
        if ours is None or theirs is None:
            return None
        if str(ours) == str(theirs):
            return True
        with suppress(OSError, SelsearchError):
            digest = digests("digest").item(position) if digests else ours.digest()
            if digest in (UNKNOWN, theirs.digest()):
                return None if digest == UNKNOWN else True
            with suppress(SelsearchError):  # a data set may hold the same pixels, saved again
                image, fingerprint = ours.read()
                if fingerprint.digest == digest:
                    return np.array_equal(image.pixels, theirs.pixels())
            return False
        return None

    return compare


def _image_at(images: NamedImages, position: int) -> SourceImage | None:
    if isinstance(images, Listing):
        return images[position]
    return cast(SearchedImages, images).source_image(position) if images.source else None
