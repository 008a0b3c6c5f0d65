"""Training, stage by stage: codebooks, words, SVMs and hard negatives by turns, confidence."""

import hashlib
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.files import claim, size_of
from selsearch_cli._support.guard import Kind, check_output
from selsearch_cli._support.hdf5 import software
from selsearch_cli._support.text import count
from selsearch_cli.annotations.base import AnnotatedImage, Annotations
from selsearch_cli.annotations.examples import Example, all_examples
from selsearch_cli.annotations.omissions import LeftOut
from selsearch_cli.detector import words
from selsearch_cli.detector.config import DetectorConfig, load_detector_config
from selsearch_cli.detector.cross_validation import cross_validated
from selsearch_cli.detector.fitting import classifiers_of, fit_classes, sweeps
from selsearch_cli.detector.mining import WordStore, first_examples, hard_negatives
from selsearch_cli.detector.model import KIND, Detector, load_detector
from selsearch_cli.detector.precision import count_objects
from selsearch_cli.detector.proposer import Proposer
from selsearch_cli.detector.stages import Numbered, Stages
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parallel.pool import map_each
from selsearch_cli.parallel.progress import progress
from selsearch_cli.parallel.worker import Failure
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.sources.source import UNKNOWN
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)

CODEBOOK_IMAGES = 400
DESCRIPTORS_PER_WORD = 30
MAX_TABLE_BYTES = 2 << 30


def train_detector(
    annotations: Annotations,
    output: str | Path,
    config: DetectorConfig | str | Path = "default",
    *,
    images: Listing | None = None,
    classes: Sequence[str] = (),
    proposals: ProposalFile | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Learn a detector and write its file, as ``selsearch detector train`` does.

    The same call carries on after an interruption.

    Parameters
    ----------
    annotations : Annotations
        From `open_annotations`.
    output : path
        The model file to write.
    config : str, path or DetectorConfig
        The preset "default" or "paper", or a YAML file with the keys that you change.
    images : Listing, optional
        From `list_images`, unless the annotations say where their images are.
    classes : sequence of str
        Those to learn. By default, all that are annotated.
    proposals : ProposalFile, optional
        Stored boxes, in place of a search. The model takes on their search config, so that it
        later detects among the kind of boxes that it learned from.
    jobs, overwrite : optional
        As the command's options.

    Returns
    -------
    Outcome
        The number of images, and the reason for each that was left out.

    Examples
    --------
    >>> from selsearch_cli import list_images, open_annotations
    >>> with open("small.yaml", "w") as file:
    ...     print("{words: 16, branches: 2, rounds: 1, top: 50}", file=file)
    >>> cards, images = open_annotations(coco="cards.json"), list_images(["cards"])
    >>> train_detector(cards, "cards-model.h5", "small.yaml", images=images, jobs=1).n_images
    6
    """
    output, mapper = Path(output), ImageMapper(jobs)
    config = config if isinstance(config, DetectorConfig) else load_detector_config(config)
    check_output(
        output, Kind.versioned(KIND), [annotations, images, proposals, config.file], overwrite
    )
    if proposals is not None:
        config = replace(config, proposals=proposals.config)
    samples = all_examples(images, annotations)
    left_out = LeftOut(annotations, (sample.objects for sample in samples)).checked()
    proposer = Proposer(config, proposals, [sample.image for sample in samples])
    names = _checked_classes([sample.objects for sample in samples], classes)
    if config.dimensions * len(config.knots) * len(names) > MAX_TABLE_BYTES:
        raise SelsearchError(
            f"A model of {len(names):,} classes would be over {MAX_TABLE_BYTES >> 30} GB. "
            "Choose some with --classes, or use fewer words, cells or knots."
        )
    with claim(output) as folder, threadpool_limits(1):
        if not overwrite:
            _check_same_settings(output, config, names)
        stages = Stages(folder, _fingerprint(samples, config, names), overwrite)
        proposer.warm_up(training=True)
        codebooks = _codebooks(stages, samples, config, mapper)
        store = _words(stages, samples, proposer, codebooks, mapper)
        usable = [sample.objects for sample in samples if str(sample) not in mapper.failures]
        try:
            _checked_classes(usable, names)
        except SelsearchError as error:
            stages.clear()
            reason = next(iter(mapper.failures.values()))
            raise SelsearchError(
                f"{len(mapper.failures):,} images failed. {reason} {error}"
            ) from None

        examples = first_examples(usable, names, store, config)
        fit: dict[str, Array] = {}
        for number in range(config.rounds + 1):
            most = sweeps(config, is_final=number == config.rounds)
            work = partial(fit_classes, store, config, examples, fit, most, jobs)
            fit = stages.run(f"SVMs {number + 1} of {config.rounds + 1}", work)
            detector = Detector(config, names, codebooks, classifiers_of(fit))
            if number < config.rounds:
                work = partial(
                    _mine, stages, detector, store, _to_mine(usable, config, number), jobs
                )
                found = stages.run(f"Hard negatives {number + 1} of {config.rounds}", work)
                examples = [
                    np.vstack([old, new[new[:, 0] != 0]])
                    for old, new in zip(examples, found["examples"], strict=True)
                ]
        for name, own in zip(names, examples, strict=True):
            if own[:, 0].min() > 0:
                stages.clear()
                raise SelsearchError(
                    f"No proposal can serve as a negative example of {name!r}. "
                    "Add images without it, or in which it does not fill the frame."
                )
        calibration = cross_validated(stages, detector, store, usable, examples, fit, jobs)
        replace(detector, calibration=calibration).save(output)
        stages.clear()
    sizes = count(len(names), "class", "classes"), count(len(usable), "image")
    log.info("Wrote %s: %s from %s. %s", output, *sizes, left_out)
    return mapper.outcome(len(samples))


def _checked_classes(images: Sequence[AnnotatedImage], wanted: Sequence[str]) -> tuple[str, ...]:
    counts = count_objects(images)
    usable = sorted(+counts)
    if not usable:
        raise SelsearchError("No image has an object to learn from. Give annotated images.")
    for name in wanted or counts:
        if name not in usable:
            why = " (all are marked difficult or crowd; --crowd counts them)" * (name in counts)
            listed = ", ".join(usable[:30]) + ", ..." * (len(usable) > 30)
            raise SelsearchError(
                f"The class {name!r} has no examples{why}. With --classes, choose among: {listed}."
            )
    return tuple(sorted(set(wanted or usable)))


def _check_same_settings(output: Path, config: DetectorConfig, classes: tuple[str, ...]) -> None:
    if size_of(output):
        previous = load_detector(output)
        if (previous.config, previous.classes) != (config, classes):
            raise SelsearchError(
                f"{output} is a detector with other settings or classes. "
                "Choose another output name, or replace it with --overwrite."
            )


def _fingerprint(samples: Sequence[Example], config: DetectorConfig, classes: Sequence[str]) -> str:
    digest = hashlib.sha256(repr((software(), config.to_yaml(), classes)).encode())
    digests = ImageMapper(1, timeout=None).attempt(_digest, samples, "Checking")
    for (image, objects), content in digests:
        content = UNKNOWN if isinstance(content, Failure) else content  # it fails later, by name
        known = (
            image.name,
            content,
            objects.classes,
            objects.boxes.tolist(),
            objects.ignored.tolist(),
        )
        digest.update(ascii(known).encode())
    return digest.hexdigest()


def _digest(sample: Example) -> int:
    return sample.image.digest()


def _codebooks(
    stages: Stages, samples: Sequence[Example], config: DetectorConfig, mapper: ImageMapper
) -> tuple[words.Codebook, ...]:
    def learn(label: str) -> dict[str, Array]:
        order = np.random.default_rng(config.seed).permutation(len(samples))
        chosen = [samples[index] for index in order[:CODEBOOK_IMAGES]]
        per_image = math.ceil(DESCRIPTORS_PER_WORD * config.words / len(chosen))
        draw = partial(_sample_descriptors, config, per_image)
        drawn = [descriptors for _, descriptors in mapper.map(draw, chosen, label)]
        by_descriptor = progress(zip(*drawn, strict=True), len(drawn[0]), label, "codebook")
        return {
            f"{field} {index}": array
            for index, parts in enumerate(by_descriptor)
            for field, array in words.learn_codebook(np.vstack(parts), config)._asdict().items()
        }

    arrays = stages.run("Codebooks", learn)
    return tuple(
        words.Codebook(*(arrays[f"{field} {index}"] for field in words.Codebook._fields))
        for index in range(len(config.descriptors))
    )


def _sample_descriptors(config: DetectorConfig, n_points: int, sample: Example) -> list[Array]:
    rng = np.random.default_rng([config.seed, sample.objects.index])
    return words.sample_descriptors(sample.image.pixels(), config, n_points, rng)


def _words(
    stages: Stages,
    samples: Sequence[Example],
    proposer: Proposer,
    codebooks: Sequence[words.Codebook],
    mapper: ImageMapper,
) -> WordStore:
    """Every image's word maps and proposals. Those that fail are noted in `mapper`."""
    path = stages.path("words.bin")

    def describe(label: str) -> dict[str, Array]:
        def missing(numbers: list[int]) -> Numbered:
            work, chosen = partial(_describe, proposer, codebooks), [samples[i] for i in numbers]
            for sample, outcome in mapper.attempt(work, chosen, label):
                if isinstance(outcome, Failure):
                    mapper.failures[str(sample)] = outcome.reason
                else:
                    yield sample.objects.index, outcome

        mapper.failures.clear()
        described = stages.by_image(label, len(samples), missing)
        index = WordStore.write(path, len(samples), ((row, *its) for row, its in described))
        reasons = [mapper.failures.get(str(sample), "") for sample in samples]
        return {"index": index, "reasons": np.char.encode(reasons, errors="backslashreplace")}

    arrays = stages.run("Words", describe, path)
    reasons = zip(samples, arrays["reasons"], strict=True)
    mapper.failures = {str(sample): reason.decode() for sample, reason in reasons if reason}
    return WordStore(path, arrays["index"])


def _describe(
    proposer: Proposer, codebooks: Sequence[words.Codebook], sample: Example
) -> tuple[int, int, Array, Array]:
    pixels, boxes = proposer(sample.image)
    maps = words.word_maps(sample.checked(pixels), codebooks, proposer.config)
    return pixels.shape[1], pixels.shape[0], boxes, maps


def _to_mine(
    images: Sequence[AnnotatedImage], config: DetectorConfig, number: int
) -> Sequence[AnnotatedImage]:
    """An early SVM makes the same mistakes everywhere, so a sample of the images shows them."""
    if number == config.rounds - 1:
        return images
    order = np.random.default_rng([config.seed, number]).permutation(len(images))
    return [images[index] for index in np.sort(order[: config.early_images])]


def _mine(
    stages: Stages,
    detector: Detector,
    store: WordStore,
    images: Sequence[AnnotatedImage],
    jobs: int | None,
    label: str,
) -> dict[str, Array]:
    def missing(numbers: list[int]) -> Numbered:
        work, chosen = partial(hard_negatives, detector, store), [images[i] for i in numbers]
        found = map_each(work, chosen, jobs=jobs, label=label)
        return ((number, [rows]) for number, rows in zip(numbers, found, strict=True))

    by_image = stages.by_image(label, len(images), missing)
    return {"examples": np.stack([rows for _, (rows,) in by_image], axis=1)}
