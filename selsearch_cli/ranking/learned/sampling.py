"""Searching annotated images, tile by tile, for the trainer."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.examples import Example
from selsearch_cli.api import decoding_for, warm_up
from selsearch_cli.boxes import overlaps
from selsearch_cli.config import Config
from selsearch_cli.ranking.candidates import gather
from selsearch_cli.ranking.learned.features import offsets
from selsearch_cli.ranking.learned.perceptron import NEAR
from selsearch_cli.ranking.learned.shortlist import Shortlist, tile_shortlist
from selsearch_cli.search.forest import Forest
from selsearch_cli.search.tiles import grow_tile, plan_tiles
from selsearch_cli.sources.mapping import ImageMapper

_NEAR_BOXES = 40  # for each object, so that small ones weigh as much as large ones
_FAR_BOXES = 160  # for each image
_MOST_OBJECTS = 10  # of one image or tile
_MOST_TILES = 12  # of one image


class Searched(NamedTuple):
    """An image or a tile, the (k, 4) `objects` in view, and the rows of those that it owns."""

    forest: Forest
    listed: Shortlist
    objects: Array
    owned: Array
    random: np.random.Generator


def sample_images[Sample](
    take: Callable[[Searched], Sample],
    config: Config,
    examples: Sequence[Example],
    seed: int,
    mapper: ImageMapper,
    mirror: bool = True,
) -> Iterator[list[Sample]]:
    """For each image, what `take` makes of its tiles with objects, and of its mirror image's."""
    sample, prepare = partial(_sample_image, take, config, seed, mirror), partial(warm_up, config)
    return (samples for _, samples in mapper.map(sample, examples, "Searching", prepare=prepare))


def box_samples(searched: Searched) -> tuple[Array, Array, Array]:
    """Features, and offsets to and overlaps with the nearest object, of some boxes."""
    _, listed, objects, owned, random = searched
    table = overlaps(objects, listed.boxes)
    nearest, best = table.argmax(axis=0), table.max(axis=0)
    shuffled = random.permutation(len(best))
    owner = np.where(best >= NEAR, nearest, -1)[shuffled]
    chosen = [shuffled[owner == -1][:_FAR_BOXES]]
    chosen += [
        shuffled[owner == i][:_NEAR_BOXES] for i in random.permutation(owned)[:_MOST_OBJECTS]
    ]
    rows = np.concatenate(chosen)
    shifts = offsets(listed.boxes[rows], objects[nearest[rows]])
    return listed.features[rows], shifts.astype(np.float32), best[rows].astype(np.float32)


def _sample_image[Sample](
    take: Callable[[Searched], Sample], config: Config, seed: int, mirror: bool, example: Example
) -> list[Sample]:
    image, objects = example.decoded(**decoding_for(config)), example.objects.boxes
    rgb, (width, height) = image.pixels, image.size
    samples = []
    for mirrored in (False, True)[: 1 + mirror]:
        if mirrored:
            rgb, objects = rgb[:, ::-1].copy(), objects[:, [2, 1, 0, 3]] * [-1, 1, -1, 1]
            objects[:, ::2] += width
        random = np.random.default_rng([seed, example.objects.index, mirrored])
        tiles = plan_tiles(width, height, config)
        tiles = [tile for tile in tiles if tile.owns(objects - tile.origin).any()]
        if len(tiles) > _MOST_TILES:
            tiles = [tiles[i] for i in random.permutation(len(tiles))[:_MOST_TILES]]
        for tile in tiles:
            forest, own = grow_tile(rgb, tile), objects - tile.origin
            listed = tile_shortlist(forest, gather(forest.trees, *forest.size, tile.config), tile)
            # An object of a neighbouring tile can still be the one nearest to a box.
            is_owned = tile.owns(own)
            in_view = is_owned | (overlaps(np.array([0, 0, *forest.size]), own)[0] > 0)
            owned = np.flatnonzero(is_owned[in_view])
            if len(listed.boxes):
                samples.append(take(Searched(forest, listed, own[in_view], owned, random)))
    return samples
