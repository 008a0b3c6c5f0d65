"""Images with their objects, for the commands that learn from pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage, Annotations
from selsearch_cli.annotations.pairing import check_size, pair
from selsearch_cli.errors import SelsearchError
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.source import SourceImage

HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 200
FEWEST_IMAGES = 5


class Example(NamedTuple):
    """An image, its objects, and the name of the annotations that they come from."""

    image: SourceImage
    objects: AnnotatedImage
    origin: str

    def __str__(self) -> str:
        return str(self.image)

    def pixels(self) -> Array:
        return self.checked(self.image.pixels())

    def checked(self, pixels: Array) -> Array:
        check_size(self.objects, pixels.shape[1], pixels.shape[0], self.origin)
        return pixels


def all_examples(images: Listing | None, annotations: Annotations) -> list[Example]:
    """Every annotated image, in the annotations' order. By default they say where it lies."""
    images = images or annotations.images()
    pairs = pair(images, annotations, every=True).items()
    return [Example(images[place], annotations[index], str(annotations)) for index, place in pairs]


def draw_examples(
    images: Listing, annotations: Annotations, most: int, seed: int, include_ignored: bool
) -> tuple[Sequence[Example], Sequence[Example]]:
    """Up to `most` images that have objects: those to learn from, and those held out."""
    indices = {position: index for index, position in pair(images, annotations).items()}
    examples: list[Example] = []
    for position in np.random.default_rng(seed).permutation(len(images)):
        if position in indices and len(examples) < most:
            objects = annotations[indices[position]].counted(include_ignored)
            if len(objects.boxes):
                examples.append(Example(images[position], objects, str(annotations)))
    if len(examples) < FEWEST_IMAGES:
        raise SelsearchError(
            f"Only {len(examples)} images in {images} have objects in {annotations}. "
            f"At least {FEWEST_IMAGES} are needed, and a few hundred are better."
        )
    n_held_out = min(round(HELD_OUT_SHARE * len(examples)), MOST_HELD_OUT)
    return examples[n_held_out:], examples[:n_held_out]
