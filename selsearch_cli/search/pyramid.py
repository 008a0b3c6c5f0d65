"""An image pyramid: one image at any smaller size."""

import cv2

from selsearch_cli._support.arrays import Array


class ImagePyramid:
    """Downsamples bilinearly, by at most a half per step so as not to alias. Steps are cached."""

    def __init__(self, rgb: Array) -> None:
        self.size = rgb.shape[1], rgb.shape[0]
        self._made = {self.size: rgb}

    def resized(self, size: tuple[int, int]) -> Array:
        reached = self.size
        while reached != size:
            step = max(size[0], (reached[0] + 1) // 2), max(size[1], (reached[1] + 1) // 2)
            if step not in self._made:
                larger = self._made[reached]
                self._made[step] = cv2.resize(larger, step, interpolation=cv2.INTER_LINEAR_EXACT)
            reached = step
        return self._made[size]
