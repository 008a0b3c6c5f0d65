"""Training a model of the learned or the semantic order on annotated images."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from selsearch_cli._support.guard import Kind, check_output
from selsearch_cli._support.lazy import LazyList
from selsearch_cli._support.text import in_units
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.annotations.examples import Example, draw_examples
from selsearch_cli.boxes import overlaps
from selsearch_cli.config import (
    DEFAULT_PRESET,
    MODELS,
    Config,
    ConfigSource,
    given,
    load_config,
)
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.evaluation.trial import comparison
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.ranking.learned.model_file import KIND, network_of, save_ranker
from selsearch_cli.ranking.learned.network import Network
from selsearch_cli.ranking.learned.perceptron import NEAR, fit
from selsearch_cli.ranking.learned.sampling import box_samples, sample_images
from selsearch_cli.ranking.learned.semantic.backbone import prepare_workers
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper

log = logging.getLogger(__name__)

_MOST_MIRRORED = 1000  # In a larger set, a second pass of the backbone is not worth its time.
_MOST_LESSON_BYTES = 8 << 30
_NOTHING_TO_LEARN = (
    "No proposal comes near an annotated object, so there is nothing to learn. "
    "Check the annotations with `selsearch show`, or lower the config's min_side."
)


def train_ranker(
    images: Listing,
    annotations: Annotations,
    output: str | Path,
    config: ConfigSource = DEFAULT_PRESET,
    *,
    rank: str | None = None,
    object_size: tuple[int, int] | str | None = None,
    max_images: int = 5000,
    seed: int = 0,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Train a model for the learned or the semantic order, as ``selsearch ranker train`` does.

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
    rank : {"learned", "semantic"}, optional
        The order to train. By default it is the config's if that is one of these, or "learned".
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
    output, config = Path(output), load_config(config, **given(object_size=object_size, rank=rank))
    if rank and config.rank not in MODELS:
        raise UsageError(f"The {rank} order has no model. Train {' or '.join(MODELS)}.")
    config = load_config(config, rank=config.rank if config.model_path else "learned", model=None)
    inputs = images, annotations, config.file, config.model_path
    check_output(output, Kind.versioned(KIND), inputs, overwrite)
    training, held_out, left_out = draw_examples(images, annotations, max_images, seed)
    mapper = ImageMapper(prepare_workers(config, jobs), config.time_limit)
    network, n_images = train_network(config, [training], seed, mapper, network_of(config))
    trained_on = f"{n_images:,} images of {annotations.path.resolve().name}"
    save_ranker(output, network, config.to_yaml(), trained_on)
    rivals = load_config(config, rank="consensus"), load_config(config, model=output)
    table = comparison({rival.rank: rival for rival in rivals}, held_out, mapper)
    text = f"Trained on {trained_on}. {left_out}\n{table}"
    return mapper.outcome(len(training) + len(held_out), text=text)


def train_network(
    config: Config,
    sets: Sequence[Sequence[Example]],
    seed: int,
    mapper: ImageMapper,
    start: Network | None = None,
) -> tuple[Network, int]:
    """A network for the config's order, and the number of images that it learned from.

    The semantic order has far more weights, so it carries on from `start` if there is one.
    """
    # Sampling needs no model, and there is none yet when the shipped ones are made.
    search = load_config(config, rank="consensus")
    if config.rank == "semantic":
        return _train_semantic(search, sets, seed, mapper, start)
    by_image = [
        one for part in sets for one in sample_images(box_samples, search, part, seed, mapper)
    ]
    samples = [sample for samples in by_image for sample in samples]
    if not any((best >= NEAR).any() for _, _, best in samples):
        raise SelsearchError(_NOTHING_TO_LEARN)
    features, shifts, best = map(np.concatenate, zip(*samples, strict=True))
    return fit(features, shifts, best, seed), len(by_image)


def _train_semantic(
    search: Config,
    sets: Sequence[Sequence[Example]],
    seed: int,
    mapper: ImageMapper,
    start: Network | None,
) -> tuple[Network, int]:
    from selsearch_cli.ranking.learned.semantic.fitting import fit_semantic
    from selsearch_cli.ranking.learned.semantic.lessons import append_lesson, lesson_of, read_lesson

    by_image = (
        lessons
        for part in sets
        for lessons in sample_images(
            lesson_of, search, part, seed, mapper, len(part) <= _MOST_MIRRORED
        )
    )
    starts, n_images, any_near = [], 0, False
    with TemporaryFile() as file:
        for n_images, lessons in enumerate(by_image, 1):
            starts += [append_lesson(file, lesson) for lesson in lessons]
            any_near |= any(overlaps(one.objects, one.view.boxes).max() >= NEAR for one in lessons)
            if file.tell() > _MOST_LESSON_BYTES:
                log.info(
                    "Using %d images, whose features fill %s.", n_images, in_units(file.tell())
                )
                by_image.close()
        if not any_near:
            raise SelsearchError(_NOTHING_TO_LEARN)
        return fit_semantic(LazyList(partial(read_lesson, file), starts), seed, start), n_images
