"""Images with their objects, for the commands that learn from pixels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage, Annotations
from selsearch_cli.annotations.omissions import LeftOut
from selsearch_cli.annotations.pairing import joined, pair_all, pair_chosen
from selsearch_cli.errors import SelsearchError
from selsearch_cli.images import Image
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.listing import Listing

HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 200
FEWEST_IMAGES = 5


class Example(NamedTuple):
    """An image, and its objects as it is displayed."""

    image: SourceImage
    objects: AnnotatedImage

    def __str__(self) -> str:
        return str(self.image)

    def pixels(self, bands: Sequence[int] | None = None) -> Array:
        return self.decoded(bands=bands).pixels

    def decoded(self, **decoding: Any) -> Image:
        """`decoding` goes to `read_image`."""
        image, _ = self.image.read(**decoding)
        self.checked(image.pixels)
        return image

    def checked(self, pixels: Array) -> Array:
        """An image whose record cannot be used fails, or it would pass for one without objects."""
        if self.objects.problem:
            raise SelsearchError(f"{self.objects.problem}.")
        return pixels


class Drawn(NamedTuple):
    """Examples to learn from, those held out, and what was left out of the images looked at."""

    training: Sequence[Example]
    held_out: Sequence[Example]
    left_out: LeftOut


def all_examples(images: Listing | None, annotations: Annotations) -> list[Example]:
    """Every annotated image, in the annotations' order. By default they say where it lies."""
    images = images or annotations.images()
    pairing = pair_all(images, annotations)
    return [Example(images[pairing.positions[one.index]], one) for one in pairing]


def draw_examples(images: Listing, annotations: Annotations, most: int, seed: int) -> Drawn:
    """Up to `most` images that have objects, at random."""
    pairing, left_out = pair_chosen(images, annotations), LeftOut(annotations)
    examples: list[Example] = []
    order = np.random.default_rng(seed).permutation(len(images)).tolist()
    for turn, position in enumerate(order):
        if len(examples) == most:
            break
        if turn % most == 0:
            pairing.look_at(order[turn : turn + most])
        records = pairing.records_of(position)
        for record in records:
            left_out.add(record)
        if records and len((objects := joined(records).counted()).boxes):
            examples.append(Example(images[position], objects))
    left_out.checked()
    if len(examples) < FEWEST_IMAGES:
        raise SelsearchError(
            f"Only {len(examples)} images in {images} have objects in {annotations}. "
            f"At least {FEWEST_IMAGES} are needed, and a few hundred are better. {left_out}"
        )
    n_held_out = min(round(HELD_OUT_SHARE * len(examples)), MOST_HELD_OUT)
    return Drawn(examples[n_held_out:], examples[:n_held_out], left_out)
