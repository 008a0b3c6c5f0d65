"""The two folders that a part model learns from, as features."""

import logging
import os
from functools import partial
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import UsageError
from selsearch_cli.parts.features import WORKING_SIDE, Features, extract, reshaped
from selsearch_cli.parts.model import warm_up
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper

log = logging.getLogger(__name__)

type Shapes = dict[str, tuple[int, int]]


class Examples(NamedTuple):
    """The readable images of both folders, and their features.

    `shapes` has, by name, the width and height that each background image was cropped to.
    """

    objects: Features
    background: Features
    object_images: Listing
    background_images: Listing
    shapes: Shapes
    n_tried: int


def read_examples(
    objects: Listing, background: Listing, most: int, seed: int, mapper: ImageMapper
) -> Examples:
    """Up to `most` images of each folder.

    Each background image is cropped and scaled to the size of a random object image, so that
    nothing that follows from size or shape can be learnt or measured as the object.
    """
    ours, theirs = (
        {os.path.realpath(str(image)) for image in one} for one in (objects, background)
    )
    if shared := ours & theirs:
        raise UsageError(
            f"{min(shared)} is in both {objects} and {background}. "
            "Give two folders that share no image."
        )
    objects, background = _sample(objects, most, seed), _sample(background, most, seed)
    features, readable = _read(objects, {}, "Object images", mapper)
    sizes = np.random.default_rng(seed).choice(features.full_sizes, len(background)).tolist()
    shapes = dict(zip(background.names, sizes, strict=True))
    others, other_readable = _read(background, shapes, "Background images", mapper)
    n_tried = len(objects) + len(background)
    return Examples(features, others, readable, other_readable, shapes, n_tried)


def _sample(listing: Listing, most: int, seed: int) -> Listing:
    if len(listing) <= most:
        return listing
    log.info("Using %s of the %s images in %s; see --max-images.", most, len(listing), listing)
    chosen = np.random.default_rng(seed).choice(len(listing), most, replace=False)
    return listing.only([listing.names[index] for index in sorted(chosen)])


def in_shape(image: SourceImage, shapes: Shapes, longest: int) -> Array:
    """An image's pixels, cropped to its shape if it has one, and then at most `longest` wide."""
    rgb = image.pixels()
    return reshaped(rgb, shapes[image.name], longest) if shapes else rgb


def _read(
    images: Listing, shapes: Shapes, label: str, mapper: ImageMapper
) -> tuple[Features, Listing]:
    """The features of the readable images, and those images, in the listing's order."""
    results = mapper.map(partial(_features, shapes), images, label, prepare=warm_up)
    found = {image.name: features for image, features in results}
    names = [name for name in images.names if name in found]
    return Features.join([found[name] for name in names]), images.only(names)


def _features(shapes: Shapes, image: SourceImage) -> Features:
    return extract(in_shape(image, shapes, WORKING_SIDE))
