"""Pictures of what a part model finds, after the paper's Figure 1."""

import math
from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
from PIL import Image

from selsearch_cli._support.arrays import Array
from selsearch_cli.parts.features import PATCH_RADII, View, at_working_size, extract
from selsearch_cli.parts.model import PartModel, warm_up
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.view.drawing import GREEN, RED, WHITE, Canvas, Colour, contact_sheet

BLUE: Colour = (41, 121, 255)
PATCHES_PER_PART = 10
_SIDE, _PATCH_SIDE = 448, 56


def findings_sheet(
    model: PartModel, images: Sequence[SourceImage], mapper: ImageMapper
) -> Image.Image:
    drawn = dict(
        mapper.map(partial(_draw_finding, model), images, "Images", prepare=partial(warm_up, model))
    )
    pictures, captions = zip(*drawn.values(), strict=True)
    return contact_sheet(pictures, captions)


def patches_sheet(
    model: PartModel, images: Sequence[SourceImage], mapper: ImageMapper
) -> Image.Image:
    """A row for each of the object's parts, top to bottom: its surest patches, one per image."""
    rows: list[list[tuple[float, Array]]] = [[] for _ in range(model.is_object.sum())]
    for _, found in mapper.map(
        partial(_best_patches, model), images, "Images", prepare=partial(warm_up, model)
    ):
        for row, match in zip(rows, found, strict=True):
            row[:] = sorted([*row, match], key=lambda one: -one[0])[:PATCHES_PER_PART]
    downwards = np.argsort(model.layout.means[model.is_object, 1])
    patches = [Image.fromarray(patch) for part in downwards for _, patch in rows[part]]
    return contact_sheet(patches, columns=len(rows[0]))


def _draw_finding(model: PartModel, image: SourceImage) -> tuple[Image.Image, str]:
    """The image with the object's parts (green), its keypoints and box (blue), the other
    keypoints (red) and the centre (white); and a caption."""
    rgb = image.pixels()
    found = model.find(extract(rgb))
    view, valid = found.view, found.view.scenes.valid[0]
    dot = view.full_sizes.max() / view.sizes.max()
    canvas = Canvas(rgb, _SIDE)
    means = view.to_full_size(found.roots[:, None] + model.layout.means)[0]
    for part in np.flatnonzero(model.is_object & valid.any()):
        variances, axes = np.linalg.eigh(model.layout.covariances[part])
        angle = math.atan2(axes[1, 0], axes[0, 0])
        canvas.ellipse(means[part], dot / view.zooms[0] * np.sqrt(variances), GREEN, angle)
    places = view.to_full_size(view.places)[0]
    for place, on_object in zip(places[valid], found.on_object[0, valid], strict=True):
        canvas.ellipse(place, dot, BLUE if on_object else RED)
    canvas.boxes(found.boxes, colours=BLUE).ellipse(found.centres[0], 3 * dot, WHITE)
    verdict = "present" if found.scores[0] > model.threshold else "absent"
    return canvas.picture, f"{image.name[-30:]}: {verdict}, {found.scores[0]:.0f}"


def _best_patches(model: PartModel, image: SourceImage) -> list[tuple[float, Array]]:
    """For each of the object's parts, its largest share of a feature, and that feature's patch."""
    rgb = image.pixels()
    found, small = model.find(extract(rgb)), at_working_size(rgb)
    shares = found.shares[model.is_object, 0]
    return [(part.max(), _patch(small, found.view, part.argmax())) for part in shares]


def _patch(small: Array, view: View, index: int) -> Array:
    x, y = (view.places[0, index] / view.zooms[0] + view.sizes[0] / 2 - 0.5).tolist()
    side = 2 * int(PATCH_RADII * view.radii[0, index] / view.zooms[0]) + 1
    return cv2.resize(cv2.getRectSubPix(small, (side, side), (x, y)), (_PATCH_SIDE, _PATCH_SIDE))
