"""Pictures of what a part model finds, after the paper's Figure 1."""

import math
from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
from PIL import Image

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parts.features import PATCH_RADII
from selsearch_cli.parts.model import PartModel, warm_up
from selsearch_cli.parts.pyramid import Pyramid
from selsearch_cli.parts.template import CELL
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.view.drawing import BLUE, GREEN, RED, WHITE, Canvas, contact_sheet

PATCHES_PER_PART = 10
_SIDE, _PATCH_SIDE = 640, 56
_LIKELY = 0.5  # the share of a feature from which it is drawn as the object's


class _Explanation:
    """Why the model sees an object: the features around it, in the pixels of its level.

    `shares` (parts, F) are those of the object's parts.
    """

    def __init__(self, model: PartModel, pyramid: Pyramid, rank: int) -> None:
        guesses, regions = model.search.objects(pyramid, model.voter, rank + 1)
        region, self.mirrored = regions[guesses.sources[rank]], bool(guesses.mirrored[rank])
        found, centre = pyramid.keypoints(region), guesses.nodes[rank] * CELL
        near = (np.abs(found.places - centre) <= model.voter.reach * CELL).all(1)
        self.level, self.centre = region.level, centre + region.corner * CELL
        self.places, self.radii = found.places[near] + region.corner * CELL, found.radii[near]
        self.shares = model.voter.shares(found, self.mirrored, centre)[model.is_object][:, near]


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
        for row, match in zip(rows, found, strict=False):  # a blank image has no patches
            row[:] = sorted([*row, match], key=lambda one: -one[0])[:PATCHES_PER_PART]
    if not rows[0]:
        raise SelsearchError("None of the images has a keypoint. Give images of the object.")
    downwards = np.argsort(model.layout.means[model.is_object, 1])
    patches = [Image.fromarray(patch) for part in downwards for _, patch in rows[part]]
    return contact_sheet(patches, columns=len(rows[0]))


def _draw_finding(model: PartModel, image: SourceImage) -> tuple[Image.Image, str]:
    """The image with each object that is present, or else the best guess; and a caption."""
    pyramid = Pyramid(image.pixels())
    found, canvas = model.find(pyramid), Canvas(pyramid.rgb, _SIDE)
    n_present, dot = int(found.present.sum()), 1.5 * max(pyramid.size) / _SIDE
    n_drawn = min(max(n_present, 1), len(found.scores))
    for rank in range(n_drawn):
        _draw_parts(canvas, model, pyramid, _Explanation(model, pyramid, rank), dot)
        canvas.ellipse(found.centres[rank], 3 * dot, WHITE)
    canvas.boxes(found.boxes[:n_drawn], colours=BLUE if n_present else RED)
    verdict = {0: "absent", 1: "present"}.get(n_present, f"{n_present} present")
    return canvas.picture, f"{image.name[-30:]}: {verdict}, {found.scores[:1].sum():.0f}"


def _draw_parts(
    canvas: Canvas, model: PartModel, pyramid: Pyramid, why: _Explanation, dot: float
) -> None:
    zoom, flip = pyramid.zoom(why.level), np.array([-1 if why.mirrored else 1, 1])
    for part in np.flatnonzero(model.is_object):
        variances, axes = np.linalg.eigh(model.layout.covariances[part])
        across, down = axes[:, 0] * flip
        middle = (why.centre + model.layout.means[part] * flip) / zoom
        canvas.ellipse(middle, np.sqrt(variances) / zoom.max(), GREEN, math.atan2(down, across))
    for place, share in zip(why.places / zoom, why.shares.sum(0), strict=True):
        canvas.ellipse(place, dot, BLUE if share > _LIKELY else RED)


def _best_patches(model: PartModel, image: SourceImage) -> list[tuple[float, Array]]:
    """For each of the object's parts, its largest share of a feature, and that feature's patch."""
    pyramid = Pyramid(image.pixels())
    if not len(model.find(pyramid, top=1).scores):
        return []
    why = _Explanation(model, pyramid, 0)
    if not len(why.radii):
        return []
    colour = cv2.resize(pyramid.rgb, pyramid.sizes[why.level], interpolation=cv2.INTER_AREA)
    return [(part.max(), _patch(colour, why, part.argmax())) for part in why.shares]


def _patch(colour: Array, why: _Explanation, index: int) -> Array:
    """Turned to face as in training, so that a row's patches can be compared."""
    x, y = (why.places[index] - 0.5).tolist()
    side = 2 * int(PATCH_RADII * why.radii[index]) + 1
    patch = cv2.resize(cv2.getRectSubPix(colour, (side, side), (x, y)), (_PATCH_SIDE, _PATCH_SIDE))
    return patch[:, ::-1] if why.mirrored else patch
