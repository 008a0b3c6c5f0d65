"""Pairing images with their annotations: by name, checked by size, and in the right frame."""

import logging
from collections.abc import Sequence
from typing import Protocol

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage, Annotations
from selsearch_cli.errors import SelsearchError
from selsearch_cli.sources.matching import NamedImages, find_entries

log = logging.getLogger(__name__)

TRANSPOSING = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


class SearchedImages(NamedImages, Protocol):
    """Images whose sizes, as displayed, and EXIF orientations are known. A failed one is 0 wide."""

    @property
    def widths(self) -> Array: ...
    @property
    def heights(self) -> Array: ...
    @property
    def orientations(self) -> Array: ...


def pair(images: NamedImages, annotations: Annotations, every: bool = False) -> dict[int, int]:
    """The position among `images` of each annotated image that is there, by its index.

    With `every`, all annotated images must be there. Otherwise the images are what the user chose,
    so any without annotations earn a warning.
    """
    fewer = "use annotations or a --split without them" if every else ""
    positions = find_entries(images, annotations.names, annotations, fewer)
    unpaired = [] if every else sorted(set(range(len(images.names))).difference(positions.values()))
    if unpaired:
        log.warning(
            "%s: %d of %d images, such as %s, match no annotation in %s and are left out.",
            images, len(unpaired), len(images.names), images.names[unpaired[0]], annotations,
        )  # fmt: skip
    return positions


def check_size(
    image: AnnotatedImage, width: int, height: int, origin: object, what: str = "the image"
) -> None:
    """Refuse annotations, from `origin`, that were made on an image of another size."""
    stated = image.width, image.height
    if all(stated):
        if stated == (width, height):
            return
        claim = f"gives {image.name} as {image.width}×{image.height}"
    else:
        # Without a stated size, only boxes that lie well outside can tell.
        right, bottom = image.boxes[:, 2:].max(axis=0, initial=0)
        if right <= 1.1 * width + 1 and bottom <= 1.1 * height + 1:
            return
        claim = f"has boxes in {image.name} that reach to x = {right:g} and y = {bottom:g}"
    way_out = (
        "It was probably annotated without its EXIF rotation: turn the annotations, "
        "or remove the image's orientation tag."
        if stated == (height, width)
        else "Use the images that were annotated, or correct the annotation."
    )
    raise SelsearchError(f"{origin} {claim}, but {what} is {width}×{height}. {way_out}")


def annotated_frames(
    images: SearchedImages, annotations: Annotations, positions: dict[int, int]
) -> Sequence[str]:
    """For each pair, whether it was annotated as "displayed" or as "stored", before its EXIF turn.

    The stated size tells where the turn changes it. The other images follow the majority of those.
    """
    frames = {}
    for index, position in positions.items():
        size = int(images.widths[position]), int(images.heights[position])
        stated = annotations.stated_size(index)
        swaps = images.orientations[position] in TRANSPOSING and size[0] != size[1]
        if swaps and stated in (size, size[::-1]):
            frames[index] = "displayed" if stated == size else "stored"
        elif stated not in (size, (0, 0)) and all(size):
            check_size(annotations[index], *size, annotations)
    usual = max(("displayed", "stored"), key=list(frames.values()).count)
    return [frames.get(index, usual) for index in positions]
