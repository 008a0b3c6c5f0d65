"""From an image of any size and colour to the features that the part model sees.

Stored models rest on the constants here: a change needs a new model format.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from PIL import Image

from selsearch_cli._support.arrays import Array
from selsearch_cli.parts.inference import Scenes
from selsearch_cli.parts.keypoints import find_keypoints
from selsearch_cli.recognition.sift import DIRECTIONS, LENGTH, keypoint_sift

WORKING_SIDE = 224
ZOOMS = (1, 1.5, 2.25)  # the whole image, and closer views of its middle for a small object
MOST_FEATURES = 100
RADII = (7, 20)
STRIDE = 2
PATCH_RADII = 2  # a descriptor reaches this many radii from its keypoint
DESCRIPTOR_LENGTH = LENGTH // 2


class View(NamedTuple):
    """One view of each of N images, with its features most salient first, padded with zeros.

    `places` (N, F, 2) from the middle, `radii` (N, F) and `sizes` (N, 2) are in the view's pixels.
    `descriptors` is (N, F, D). `full_sizes` (N, 2) are the images' own widths and heights.
    """

    places: Array
    radii: Array
    descriptors: Array
    sizes: Array
    full_sizes: Array
    zooms: Array

    @property
    def scenes(self) -> Scenes:
        return Scenes(self.places, self.radii > 0, self.sizes)

    def to_full_size(self, places: Array) -> Array:
        """(N, n, 2) places as pixels of the full-size images, from their top left corners."""
        spans = self.sizes * self.zooms[:, None]
        return (places / spans[:, None] + 0.5) * self.full_sizes[:, None]


class Features(NamedTuple):
    """All views of N images: `View`'s fields, the first three with a second axis for the zoom."""

    places: Array
    radii: Array
    descriptors: Array
    sizes: Array
    full_sizes: Array

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take(self, images: Array | slice) -> "Features":
        return Features(*(field[images] for field in self))

    def view(self, number: int | Array, n_features: int) -> View:
        """The view at `ZOOMS[number]`. An array of numbers gives each image its own."""
        images = np.arange(len(self.sizes))
        places, radii, descriptors = (field[images, number, :n_features] for field in self[:3])
        zooms = np.broadcast_to(np.take(ZOOMS, number), images.shape)
        return View(places, radii, descriptors, self.sizes, self.full_sizes, zooms)


def at_working_size(pixels: Array) -> Array:
    """A grey or RGB image, scaled up or down so that its longer side is `WORKING_SIDE`."""
    image = Image.fromarray(pixels)
    return np.array(image.resize(_fitted(image.size, WORKING_SIDE), reducing_gap=3))


def reshaped(rgb: Array, size: tuple[int, int]) -> Array:
    """The largest middle crop with the shape of `size`, and no more detail than that size holds."""
    height, width = rgb.shape[:2]
    zoom = min(width / size[0], height / size[1])
    left, top = max(0, width - size[0] * zoom) / 2, max(0, height - size[1] * zoom) / 2
    size = _fitted(size, min(WORKING_SIDE, max(size)))
    crop = left, top, width - left, height - top
    return np.array(Image.fromarray(rgb).resize(size, box=crop, reducing_gap=3))


def extract(rgb: Array) -> Features:
    """The features of one (h, w, 3) uint8 image, as a batch of one."""
    grey = at_working_size(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    # Closer views come from the working image, so that a large file gives them no more detail.
    views = [_describe(_zoomed(grey, zoom)) for zoom in ZOOMS]
    fields = *zip(*views, strict=True), grey.shape[::-1], rgb.shape[1::-1]
    return Features(*(np.array([field]) for field in fields))


def _fitted(size: tuple[int, int], longer_side: int) -> tuple[int, int]:
    width, height = (max(1, round(side * longer_side / max(size))) for side in size)
    return width, height


def _zoomed(grey: Array, zoom: float) -> Array:
    image, margin = Image.fromarray(grey), (1 - 1 / zoom) / 2
    width, height = image.size
    crop = margin * width, margin * height, (1 - margin) * width, (1 - margin) * height
    return np.asarray(image.resize(image.size, box=crop))


def _describe(grey: Array) -> list[Array]:
    """Places (F, 2), radii (F,) and descriptors (F, D), as float32."""
    keypoints = find_keypoints(grey, RADII, STRIDE)[:MOST_FEATURES]
    sift = keypoint_sift(grey, keypoints * (1, 1, PATCH_RADII), root=True)
    # Opposite directions are pooled: an object is as often lighter as darker than its surround.
    opposed = sift.reshape(-1, 2, DIRECTIONS // 2)
    descriptors = np.hypot(opposed[:, 0], opposed[:, 1]).reshape(-1, DESCRIPTOR_LENGTH)
    places = keypoints[:, :2] + 0.5 - np.divide(grey.shape[::-1], 2)
    return [_padded(field) for field in (places, keypoints[:, 2], descriptors)]


def _padded(rows: Array) -> Array:
    padded = np.zeros((MOST_FEATURES, *rows.shape[1:]), np.float32)
    padded[: len(rows)] = rows
    return padded
