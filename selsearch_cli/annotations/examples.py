"""The annotated images that tuning and training learn from."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage, Dataset
from selsearch_cli.errors import SelsearchError
from selsearch_cli.images import read_image
from selsearch_cli.sources.listing import Listing

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 200
FEWEST_IMAGES = 5


class Example(NamedTuple):
    """An image file and the objects that count: `boxes` (n, 4) float64, and their `classes`."""

    path: Path
    annotated: AnnotatedImage
    boxes: Array
    classes: Array

    def pixels(self, dataset: Dataset) -> Array:
        rgb = read_image(self.path).pixels
        dataset.check_size(self.annotated, rgb.shape[1], rgb.shape[0])
        return rgb


def draw_examples(
    listing: Listing, dataset: Dataset, most: int, seed: int, with_ignored: bool = False
) -> list[Example]:
    """Up to `most` of the listed images that have objects, in a random order."""
    matches = dataset.match(listing.names)
    if n_unmatched := matches.count(None):
        log.warning(
            f"{n_unmatched:,} of {len(matches):,} images, such as "
            f"{listing.names[matches.index(None)]}, are not in {dataset.source} and are left out."
        )
    examples: list[Example] = []
    for place in np.random.default_rng(seed).permutation(len(matches)):
        if (index := matches[place]) is not None and len(examples) < most:
            annotated = dataset[index]
            counted = ~annotated.ignored | with_ignored
            if counted.any():
                path, classes = listing.path(listing.names[place]), np.array(annotated.classes)
                examples.append(
                    Example(path, annotated, annotated.boxes[counted], classes[counted])
                )
    if len(examples) < FEWEST_IMAGES:
        raise SelsearchError(
            f"Only {len(examples)} images in {listing.root} have objects in {dataset.source}. "
            f"At least {FEWEST_IMAGES} are needed, and a few hundred are better."
        )
    return examples


def hold_out(examples: Sequence[Example]) -> tuple[Sequence[Example], Sequence[Example]]:
    """The examples to learn from, and those to report on."""
    n_held_out = min(round(HELD_OUT_SHARE * len(examples)), MOST_HELD_OUT)
    return examples[n_held_out:], examples[:n_held_out]
