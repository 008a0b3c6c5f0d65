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
from selsearch_cli.recognition.sift import CELLS, DIRECTIONS, LENGTH, keypoint_sift

WORKING_SIDE = 224
FRAME_AREA = WORKING_SIDE * 148  # of a typical photo at the working size
MOST_FEATURES = 100
RADII = (7, 20)
STRIDE = 2
PATCH_RADII = 2  # a descriptor reaches this many radii from its keypoint
DESCRIPTOR_LENGTH = LENGTH // 2

# A mirror reverses a descriptor's columns of cells, and swaps its two diagonal directions.
_MIRRORED = np.arange(DESCRIPTOR_LENGTH).reshape(CELLS, CELLS, -1)[:, ::-1, [0, 3, 2, 1]].ravel()


class Keypoints(NamedTuple):
    """F features, most salient first: float32 `places` (F, 2), `radii` and `descriptors` (F, D)."""

    places: Array
    radii: Array
    descriptors: Array

    def facing(self, mirrored: bool) -> Array:
        """The descriptors, or those that the same points have in the mirror image."""
        return self.descriptors[:, _MIRRORED] if mirrored else self.descriptors


class Features(NamedTuple):
    """N whole images at the working size, with their most salient features, padded with zeros.

    `places` (N, F, 2) from the middle, `radii` (N, F) and `sizes` (N, 2) are in working pixels.
    `descriptors` is (N, F, D). `full_sizes` (N, 2) are the images' own widths and heights.
    `canvases` are squares of the working side, with a grey image at the top left of each.
    """

    places: Array
    radii: Array
    descriptors: Array
    sizes: Array
    full_sizes: Array
    canvases: Array

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take(self, images: Array | slice) -> Features:
        return Features(*(field[images] for field in self))

    def most_salient(self, count: int) -> Features:
        kept = {name: getattr(self, name)[:, :count] for name in Keypoints._fields}
        return self._replace(**kept)

    @property
    def scenes(self) -> Scenes:
        return Scenes(self.places, self.radii > 0, self.sizes)

    @property
    def greys(self) -> list[Array]:
        pairs = zip(self.canvases, self.sizes, strict=True)
        return [canvas[:height, :width] for canvas, (width, height) in pairs]

    def to_full_size(self, places: Array) -> Array:
        """(N, n, 2) places as pixels of the full-size images, from their top left corners."""
        return (places / self.sizes[:, None] + 0.5) * self.full_sizes[:, None]


def to_grey(rgb: Array) -> Array:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def resized(pixels: Array, size: tuple[int, int]) -> Array:
    return np.array(Image.fromarray(pixels).resize(size, reducing_gap=3))


def fitted(size: tuple[int, int], longer_side: float) -> tuple[int, int]:
    width, height = (max(1, round(side * longer_side / max(size))) for side in size)
    return width, height


def reshaped(pixels: Array, size: tuple[int, int], longest: int) -> Array:
    """The largest middle crop with the shape of `size`, at that size or at most `longest` wide."""
    height, width = pixels.shape[:2]
    zoom = min(width / size[0], height / size[1])
    left, top = max(0, width - size[0] * zoom) / 2, max(0, height - size[1] * zoom) / 2
    crop = left, top, width - left, height - top
    size = fitted(size, min(longest, max(size)))
    return np.array(Image.fromarray(pixels).resize(size, box=crop, reducing_gap=3))


def describe(grey: Array, limit: int | None = None) -> Keypoints:
    """A grey image's features, with places from its top left corner."""
    keypoints = find_keypoints(grey, RADII, STRIDE)[:limit]
    sift = keypoint_sift(grey, keypoints * (1, 1, PATCH_RADII), root=True)
    # Opposite directions are pooled: an object is as often lighter as darker than its surround.
    opposed = sift.reshape(-1, 2, DIRECTIONS // 2)
    descriptors = np.hypot(opposed[:, 0], opposed[:, 1]).reshape(-1, DESCRIPTOR_LENGTH)
    columns = keypoints.astype(np.float32)
    return Keypoints(columns[:, :2] + 0.5, columns[:, 2], descriptors)


def extract(rgb: Array) -> Features:
    """The features of one (h, w, 3) uint8 image, as a batch of one."""
    full_size = rgb.shape[1], rgb.shape[0]
    width, height = size = fitted(full_size, WORKING_SIDE)
    grey = resized(to_grey(rgb), size)
    found = describe(grey, MOST_FEATURES)
    found = found._replace(places=found.places - np.divide(size, 2))
    canvas = np.pad(grey, ((0, WORKING_SIDE - height), (0, WORKING_SIDE - width)))
    fields = *map(_padded, found), size, full_size, canvas
    return Features(*(np.array([field]) for field in fields))


def _padded(rows: Array) -> Array:
    padded = np.zeros((MOST_FEATURES, *rows.shape[1:]), np.float32)
    padded[: len(rows)] = rows
    return padded
