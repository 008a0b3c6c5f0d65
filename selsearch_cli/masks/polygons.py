"""A mask as simplified polygons whose corners lie on the pixels' edges.

Neither COCO nor YOLO can say that a ring is a hole. So a hole is joined to the ring around it by
a bridge of no width, which their rasterisers fill correctly.
"""

import math

import cv2
import numpy as np

from selsearch_cli._support.arrays import Array

TRACED_SIDE = 400  # a larger mask is reduced first, which costs less than the tolerance does
TOLERANCE = 1 / 150  # the most that an outline may stray, as a share of the mask's size
STAIR = 1.0  # pixels; the depth of a slope's steps, so that they are smoothed away
SPECK = 1 / 1000  # a piece or a hole with a smaller share of the largest piece's area is dropped


def polygons_of(mask: Array) -> list[Array]:
    """One (k, 2) int array of x, y for each piece of an (h, w) bool mask, the largest first."""
    return [joined(piece) for piece in rings_of(mask)]


def rings_of(mask: Array) -> list[list[Array]]:
    """For each piece of a mask, its outline and those of its holes, as (k, 2) int arrays.

    Outlines are simplified by the Douglas-Peucker algorithm. An empty mask has none.
    """
    height, width = mask.shape
    traced: Array = mask.view(np.uint8)
    size = min(width, TRACED_SIDE), min(height, TRACED_SIDE)
    if size != (width, height):
        reduced = cv2.resize(traced, size, interpolation=cv2.INTER_NEAREST_EXACT)
        traced = reduced if reduced.any() else traced
    # OpenCV traces pixels' centres. At twice the size, those round to the original's edges.
    doubled = cv2.resize(traced, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour + 1) // 2 for contour in contours]
    areas = np.array([cv2.contourArea(ring) for ring in rings])
    order = [i for i in np.argsort(-areas, kind="stable") if areas[i] >= SPECK * areas.max()]
    zoom = np.divide((width, height), traced.shape[::-1])
    pieces: dict[int, list[Array]] = {}
    for index in order:
        *_, around = tree[0, index]
        ring = np.rint(_simplified(rings[index]) * zoom).astype(int)
        pieces.setdefault(index if around < 0 else around, []).append(ring)
    return list(pieces.values())


def joined(rings: list[Array]) -> Array:
    """One ring that visits them all, crossing to each where it is nearest, and back."""
    whole, *others = rings
    for ring in others:
        distances = np.square(whole[:, None] - ring).sum(axis=2)
        here, there = np.unravel_index(distances.argmin(), distances.shape)
        whole = np.concatenate([whole[: here + 1], ring[there:], ring[: there + 1], whole[here:]])
    return whole


def _simplified(ring: Array) -> Array:
    """A small or thin ring keeps every corner, as a step is then much of its shape."""
    area, perimeter = cv2.contourArea(ring), cv2.arcLength(ring, closed=True)
    tolerance = min(max(STAIR, TOLERANCE * math.sqrt(area)), area / perimeter / 3)
    return cv2.approxPolyDP(ring, tolerance, closed=True).reshape(-1, 2)
