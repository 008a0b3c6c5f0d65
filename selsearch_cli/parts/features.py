"""From an image of any size and colour to the features that the part model sees.

Stored models rest on the constants here: a change needs a new model format.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from PIL import Image

from selsearch_cli.arrays import Array
from selsearch_cli.parts.inference import Scenes
from selsearch_cli.parts.keypoints import find_keypoints
from selsearch_cli.search.scaling import scaled_size
from selsearch_cli.sift import DIRECTIONS, LENGTH, keypoint_sift

WORKING_SIDE = 224
MOST_FEATURES = 100
RADII = (7, 20)
STRIDE = 2
PATCH_RADII = 2  # a descriptor reaches this many radii from its keypoint
DESCRIPTOR_LENGTH = LENGTH // 2


class Features(NamedTuple):
    """N images' features, most salient first, padded with zeros.

    `places` (N, F, 2) from the image's middle, `radii` (N, F) and `sizes` (N, 2) are in working
    pixels. `descriptors` is (N, F, D). `full_sizes` (N, 2) are the images' own widths and heights.
    """

    places: Array
    radii: Array
    descriptors: Array
    sizes: Array
    full_sizes: Array

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take(self, images: Array | slice, n_features: int | None = None) -> "Features":
        places, radii, descriptors = (field[images, :n_features] for field in self[:3])
        return Features(places, radii, descriptors, self.sizes[images], self.full_sizes[images])

    @property
    def scenes(self) -> Scenes:
        return Scenes(self.places, self.radii > 0, self.sizes)

    def to_full_size(self, places: Array) -> Array:
        """(N, n, 2) places as pixels of the full-size images, from their top left corners."""
        return (places / self.sizes[:, None] + 0.5) * self.full_sizes[:, None]


def at_working_size(pixels: Array) -> Array:
    """A grey or RGB image, scaled up or down so that its longer side is `WORKING_SIDE`."""
    image = Image.fromarray(pixels)
    size = scaled_size(*image.size, WORKING_SIDE / max(image.size))
    return np.array(image.resize(size, reducing_gap=3))


def reshaped(rgb: Array, size: tuple[int, int]) -> Array:
    """The largest middle crop with the shape of `size`, and no more detail than that size holds."""
    height, width = rgb.shape[:2]
    zoom = min(width / size[0], height / size[1])
    left, top = max(0, width - size[0] * zoom) / 2, max(0, height - size[1] * zoom) / 2
    size = scaled_size(*size, min(1, WORKING_SIDE / max(size)))
    crop = left, top, width - left, height - top
    return np.array(Image.fromarray(rgb).resize(size, box=crop, reducing_gap=3))


def extract(rgb: Array) -> Features:
    """The features of one (h, w, 3) uint8 image, as a batch of one."""
    grey = at_working_size(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    size = np.array(grey.shape[::-1])
    keypoints = find_keypoints(grey, MOST_FEATURES, RADII, STRIDE)
    sift = keypoint_sift(grey, keypoints * (1, 1, PATCH_RADII), root=True)
    # Opposite directions are pooled: an object is as often lighter as darker than its surround.
    opposed = sift.reshape(-1, 2, DIRECTIONS // 2)
    descriptors = np.hypot(opposed[:, 0], opposed[:, 1]).reshape(-1, DESCRIPTOR_LENGTH)
    return Features(
        _padded(keypoints[:, :2] + 0.5 - size / 2),
        _padded(keypoints[:, 2]),
        _padded(descriptors),
        size[None],
        np.array([rgb.shape[1::-1]]),
    )


def _padded(rows: Array) -> Array:
    padded = np.zeros((1, MOST_FEATURES, *rows.shape[1:]), np.float32)
    padded[0, : len(rows)] = rows
    return padded
