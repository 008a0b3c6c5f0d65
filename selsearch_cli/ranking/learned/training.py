"""Training the model of the learned order on annotated images."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.guard import Kind, check_output
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.annotations.examples import Example, draw_examples
from selsearch_cli.api import decoding_for, warm_up
from selsearch_cli.boxes import overlaps
from selsearch_cli.config import DEFAULT_PRESET, Config, ConfigSource, given, load_config
from selsearch_cli.errors import SelsearchError
from selsearch_cli.evaluation.trial import comparison
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.ranking.candidates import gather
from selsearch_cli.ranking.learned.features import offsets
from selsearch_cli.ranking.learned.model_file import KIND, save_ranker
from selsearch_cli.ranking.learned.perceptron import NEAR, fit
from selsearch_cli.ranking.learned.tiles import tile_shortlist
from selsearch_cli.search.tiles import Tile, grow_tile, plan_tiles
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper

_NEAR_BOXES = 40  # for each object, so that small ones weigh as much as large ones
_FAR_BOXES = 160  # for each image
_MOST_OBJECTS = 10  # of one image or tile
_MOST_TILES = 12  # of one image


def train_ranker(
    images: Listing,
    annotations: Annotations,
    output: str | Path,
    config: ConfigSource = DEFAULT_PRESET,
    *,
    object_size: tuple[int, int] | str | None = None,
    max_images: int = 5000,
    seed: int = 0,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Train a model for the learned order, as ``selsearch ranker train`` does.

    Parameters
    ----------
    images : Listing
        From `list_images`. At least five must have objects.
    annotations : Annotations
        From `open_annotations`.
    output : path
        The model file to write.
    config : str, path, dict or Config
        The search whose boxes the model will rank.
    object_size, max_images, seed, jobs, overwrite : optional
        As the command's options.

    Returns
    -------
    Outcome
        Its ``text`` shows the model beside the consensus order, on held-out images.

    Examples
    --------
    >>> from selsearch_cli import list_images, open_annotations
    >>> cards = open_annotations(coco="cards.json")
    >>> train_ranker(list_images(["cards"]), cards, "ranker.h5", "turbo").n_images
    6
    """
    output, config = (
        Path(output),
        load_config(config, rank="consensus", **given(object_size=object_size)),
    )
    check_output(output, Kind.versioned(KIND), [images, annotations, config.file], overwrite)
    training, held_out, left_out = draw_examples(images, annotations, max_images, seed)
    mapper = ImageMapper(jobs, config.time_limit)
    features, shifts, best = collect_samples(config, training, seed, mapper)
    if not (best >= NEAR).any():
        raise SelsearchError(
            f"No proposal comes near an object of {annotations}, so there is nothing to learn. "
            "Check the annotations with `selsearch show`, or lower the config's min_side."
        )
    trained_on = (
        f"{len(training) - len(mapper.failures):,} images of {annotations.path.resolve().name}"
    )
    save_ranker(output, fit(features, shifts, best, seed), config.to_yaml(), trained_on)
    table = comparison(
        {"consensus": config, "learned": load_config(config, model=output)}, held_out, mapper
    )
    text = f"Trained on {trained_on}. {left_out}\n{table}"
    return mapper.outcome(len(training) + len(held_out), text=text)


def collect_samples(
    config: Config, examples: Sequence[Example], seed: int, mapper: ImageMapper
) -> list[Array]:
    """Features, and offsets to and overlaps with the nearest object, of boxes of all images."""
    sample, prepare = partial(_both_facings, config, seed), partial(warm_up, config)
    by_image = mapper.map(sample, examples, "Searching", prepare=prepare)
    samples = (facing for _, facings in by_image for facing in facings)
    return [np.concatenate(column) for column in zip(*samples, strict=True)]


def _both_facings(config: Config, seed: int, example: Example) -> list[tuple[Array, Array, Array]]:
    image, objects = example.decoded(**decoding_for(config)), example.objects.boxes
    rgb, (width, height) = image.pixels, image.size
    samples = []
    for mirrored in (False, True):
        if mirrored:
            rgb, objects = rgb[:, ::-1].copy(), objects[:, [2, 1, 0, 3]] * [-1, 1, -1, 1]
            objects[:, ::2] += width
        random = np.random.default_rng([seed, example.objects.index, mirrored])
        tiles = plan_tiles(width, height, config)
        tiles = [tile for tile in tiles if tile.owns(objects - tile.origin).any()]
        if len(tiles) > _MOST_TILES:
            tiles = [tiles[i] for i in random.permutation(len(tiles))[:_MOST_TILES]]
        samples += [_samples(rgb, tile, objects - tile.origin, random) for tile in tiles]
    return samples


def _samples(
    rgb: Array, tile: Tile, objects: Array, random: np.random.Generator
) -> tuple[Array, Array, Array]:
    forest = grow_tile(rgb, tile)
    listed = tile_shortlist(forest, gather(forest.trees, *forest.size, tile.config), tile)
    # An object of a neighbouring tile can still be the one nearest to a box.
    is_owned = tile.owns(objects)
    in_view = is_owned | (overlaps(np.array([0, 0, *forest.size]), objects)[0] > 0)
    objects, owned = objects[in_view], np.flatnonzero(is_owned[in_view])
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
