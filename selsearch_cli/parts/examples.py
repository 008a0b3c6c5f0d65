"""The two folders that a part model learns from, as features."""

import logging
import os
from functools import partial
from typing import NamedTuple

import numpy as np

from selsearch_cli.errors import UsageError
from selsearch_cli.parts.features import Features, extract, reshaped
from selsearch_cli.parts.model import warm_up
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper

log = logging.getLogger(__name__)


class Examples(NamedTuple):
    """The features of the readable images of both folders, and those of the object's images."""

    objects: Features
    background: Features
    images: Listing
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
    found = dict(mapper.map(partial(_features, {}), objects, "Object images", prepare=warm_up))
    features = Features.join(list(found.values()))
    sizes = np.random.default_rng(seed).choice(features.full_sizes, len(background)).tolist()
    in_shape = partial(_features, dict(zip(background.names, sizes, strict=True)))
    others = [
        one for _, one in mapper.map(in_shape, background, "Background images", prepare=warm_up)
    ]
    readable = objects.only([image.name for image in found])
    return Examples(features, Features.join(others), readable, len(objects) + len(background))


def _sample(listing: Listing, most: int, seed: int) -> Listing:
    if len(listing) <= most:
        return listing
    log.info("Using %s of the %s images in %s; see --max-images.", most, len(listing), listing)
    chosen = np.random.default_rng(seed).choice(len(listing), most, replace=False)
    return listing.only([listing.names[index] for index in sorted(chosen)])


def _features(sizes: dict[str, tuple[int, int]], image: SourceImage) -> Features:
    rgb = image.pixels()
    return extract(reshaped(rgb, sizes[image.name]) if sizes else rgb)
