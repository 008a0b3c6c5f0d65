"""The two frames of an image that EXIF turns, and which of them annotations were made in."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage, Annotations, Mask
from selsearch_cli.annotations.opening import FRAMES
from selsearch_cli.errors import SelsearchError
from selsearch_cli.images.orientation import MIRRORING_X, MIRRORING_Y, TRANSPOSING, turned_boxes

DISPLAYED, STORED = FRAMES

SLACK = 0.02  # the share of a side by which a box may overhang its image and still fit
CLEAR_MAJORITY = 3
COMPARED_IMAGES, COMPARED_OBJECTS, COMPARED_BOXES = 60, 300, 300
CLEAR_MARGIN = 0.2  # of IoU, for one image. docs/annotations.md says how often it decides.
ALIKE = 0.9  # the IoU from which a box is the same in both frames


class Geometry(NamedTuple):
    """An image's size as it is displayed, and its EXIF orientation. It is 0 wide if unknown."""

    width: int = 0
    height: int = 0
    orientation: int = 1

    def size_in(self, frame: str) -> tuple[int, int]:
        is_swapped = frame == STORED and self.orientation in TRANSPOSING
        return (self.height, self.width) if is_swapped else (self.width, self.height)

    def frame_of_size(self, size: tuple[int, int]) -> str | None:
        """The frame that has this size, if only one has."""
        fitting = [frame for frame in FRAMES if is_same_size(size, self.size_in(frame))]
        return fitting[0] if len(fitting) == 1 else None

    def in_pixels(self, image: AnnotatedImage, frame: str) -> Array:
        """The image's boxes in the pixels of `frame`, in which they are taken to lie."""
        if not any(image.relative):
            return image.boxes
        size = self.size_in(frame) if self.width else (image.width or 1, image.height or 1)
        return image.boxes * np.where(np.array(image.relative)[:, None], size * 2, 1)

    def displayed_boxes(self, boxes: Array, frame: str) -> Array:
        return boxes if frame == DISPLAYED else turned_boxes(boxes, *self)

    def displayed_mask(self, mask: Mask, frame: str) -> Mask:
        """It is cut to the image, as its own may have been a pixel larger."""
        width, height = self.size_in(frame)
        pixels = mask.pixels[: height - mask.top, : width - mask.left]
        if frame == DISPLAYED:
            return mask._replace(pixels=pixels)
        box = [mask.left, mask.top, mask.left + pixels.shape[1], mask.top + pixels.shape[0]]
        ((left, top, _, _),) = self.displayed_boxes(np.array([box]), frame).tolist()
        pixels = pixels.T if self.orientation in TRANSPOSING else pixels
        steps = (-1 if self.orientation in one else 1 for one in (MIRRORING_Y, MIRRORING_X))
        return Mask(pixels[tuple(slice(None, None, step) for step in steps)], left, top)


class Turned(NamedTuple):
    """The record of an image that EXIF turns."""

    image: AnnotatedImage
    geometry: Geometry

    @property
    def stated_frame(self) -> str | None:
        return self.geometry.frame_of_size((self.image.width, self.image.height))

    def fits(self, frame: str) -> bool:
        reach = self.geometry.in_pixels(self.image, frame)[:, 2:].max(axis=0, initial=0)
        return bool((reach <= np.multiply(self.geometry.size_in(frame), 1 + SLACK) + 1).all())

    def boxes(self, frame: str) -> Array:
        """As they are displayed, if they were made in `frame`."""
        return self.geometry.displayed_boxes(self.geometry.in_pixels(self.image, frame), frame)


def is_same_size(first: Sequence[int], second: Sequence[int]) -> bool:
    """Tools round sizes in different ways, so a pixel's difference is none."""
    return abs(first[0] - second[0]) <= 1 and abs(first[1] - second[1]) <= 1


def decide_frames(
    annotations: Annotations, records: Sequence[Turned], proposals: Callable[[int], Array]
) -> tuple[dict[int, str], str]:
    """The frame of each record, by its index, and what told. `proposals` gives an index's boxes.

    A record that states the displayed size, and fits it, is in that frame. One that states the
    stored size may be in either, so those are decided together. Where the turn does not change the
    size, or none is stated, a record goes with the larger of those two groups.
    """
    frames = dict.fromkeys((one.image.index for one in records), annotations.frame or DISPLAYED)
    if annotations.frame:
        return frames, "as --frame says"
    plain, doubtful, silent = [], [], []
    for one in records:
        if one.stated_frame is None:
            silent.append(one)
        elif one.stated_frame == DISPLAYED and (one.fits(DISPLAYED) or not one.fits(STORED)):
            plain.append(one)
        else:
            doubtful.append(one)
    if len(doubtful) > len(plain) or not plain:
        doubtful += silent
    if not doubtful:
        return frames, ""
    frame, evidence = _common_frame(annotations, doubtful, proposals)
    return frames | {one.image.index: frame for one in doubtful}, evidence


def _common_frame(
    annotations: Annotations, records: Sequence[Turned], proposals: Callable[[int], Array]
) -> tuple[str, str]:
    by_size = STORED if any(one.stated_frame == STORED for one in records) else DISPLAYED
    records = [one for one in records if len(one.image.boxes)]
    if not records:
        return by_size, "by the sizes that are stated"
    fits = [(one.fits(DISPLAYED), one.fits(STORED)) for one in records]
    n_displayed, n_stored = fits.count((True, False)), fits.count((False, True))
    if max(n_displayed, n_stored) >= max(1, CLEAR_MAJORITY * min(n_displayed, n_stored)):
        return DISPLAYED if n_displayed > n_stored else STORED, "as the boxes fit only that"
    if annotations.makers_frame:
        return annotations.makers_frame, "as the tool that made them works in that"
    telling = [one for one in records if not _is_alike_in_both(one)]
    if not telling:
        return by_size, "by the sizes that are stated"
    margin = _margin(telling[:: 1 + (len(telling) - 1) // COMPARED_IMAGES], proposals)
    if abs(margin) >= CLEAR_MARGIN:
        return (
            DISPLAYED if margin > 0 else STORED,
            "as the proposals agree clearly better with that",
        )
    if annotations.usual_frame:
        return annotations.usual_frame, "as is the rule in this format"
    raise SelsearchError(
        f"{annotations} has boxes on images that EXIF turns, such as {telling[0].image.name}, and "
        "nothing tells whether they were drawn before or after the turn. Say which with "
        "--frame stored or --frame displayed. `selsearch show` draws them either way."
    )


def _is_alike_in_both(record: Turned) -> bool:
    return bool((_best_overlaps(record.boxes(DISPLAYED), record.boxes(STORED)) >= ALIKE).all())


def _margin(records: Sequence[Turned], proposals: Callable[[int], Array]) -> float:
    """How much better proposals cover the boxes as displayed than as stored: the sum over the
    images of the gain in average best overlap, over the root of their number."""
    gains = []
    for one in records:
        boxes = proposals(one.image.index)
        displayed, stored = (_best_overlaps(one.boxes(frame), boxes).mean() for frame in FRAMES)
        gains.append(displayed - stored)
    return float(np.sum(gains) / np.sqrt(len(gains)))


def _best_overlaps(objects: Array, boxes: Array) -> Array:
    from selsearch_cli.boxes import overlaps  # loads numba, which most exports do without

    return overlaps(objects[:COMPARED_OBJECTS], boxes).max(axis=1, initial=0)
