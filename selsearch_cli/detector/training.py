"""Training, stage by stage: codebooks, words, then SVMs and hard negatives by turns."""

import hashlib
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.guard import in_the_way
from selsearch_cli._support.hdf5 import software
from selsearch_cli.annotations.base import AnnotatedImage
from selsearch_cli.detector import svm, words
from selsearch_cli.detector.config import DetectorConfig
from selsearch_cli.detector.examples import WordStore, first_examples, hard_negatives
from selsearch_cli.detector.kernels import warm_up
from selsearch_cli.detector.model import Classifiers, Detector, load_detector
from selsearch_cli.detector.precision import count_objects
from selsearch_cli.detector.samples import Loader, Sample
from selsearch_cli.detector.spatial_pyramid import SpatialPyramid
from selsearch_cli.detector.stages import Stages
from selsearch_cli.errors import SelsearchError
from selsearch_cli.images import read_image
from selsearch_cli.parallel.pool import IMAGE_TIMEOUT, Failure, map_each, try_each
from selsearch_cli.parallel.progress import progress
from selsearch_cli.runs.previous import claim
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.store.summary import count

log = logging.getLogger(__name__)

CODEBOOK_IMAGES = 400
DESCRIPTORS_A_WORD = 30
MAX_TABLE_BYTES = 2 << 30


def train(
    samples: Sequence[Sample],
    config: DetectorConfig,
    output: Path,
    *,
    classes: Sequence[str] = (),
    stored: ProposalFile | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> dict[str, str]:
    """Write a model of `classes` (default: all). Returns why each image left out was, by name.

    `samples` are from `annotated_samples`. With `stored` proposals, the model takes on their
    search config, so that it later detects among the kind of boxes that it learned from.
    """
    if stored is not None:
        config = replace(config, proposals=stored.config)
    images = [sample.objects for sample in samples if sample.objects]
    names = _checked_classes(images, classes)
    if config.dimensions * len(config.knots) * len(names) > MAX_TABLE_BYTES:
        raise SelsearchError(
            f"A model of {len(names):,} classes would be over {MAX_TABLE_BYTES >> 30} GB. "
            "Choose some with --classes, or use fewer words, cells or knots."
        )
    with claim(output) as folder, threadpool_limits(1):
        if not overwrite:
            _check_replaceable(output, config, names)
        stages = Stages(folder, _fingerprint(samples, config, names), overwrite)
        warm_up(config, search=stored is None, training=True)
        codebooks = _codebooks(stages, samples, config, jobs)
        store, failures = _words(stages, samples, Loader(config, stored), codebooks, jobs)
        images = [image for image in images if samples[image.index].name not in failures]
        try:
            _checked_classes(images, names)
        except SelsearchError as error:
            stages.clear()
            reason = next(iter(failures.values()))
            raise SelsearchError(f"{len(failures):,} images failed. {reason} {error}") from None

        examples = first_examples(images, names, store, config)
        fit: dict[str, Array] = {}
        for number in range(config.rounds + 1):
            work = partial(_fit_classes, store, config, examples, fit, jobs)
            fit = stages.run(f"SVMs {number + 1} of {config.rounds + 1}", work)
            classifiers = Classifiers(*(fit[field] for field in Classifiers._fields))
            detector = Detector(config, names, codebooks, classifiers)
            if number < config.rounds:
                work = partial(_mine, detector, store, images, jobs)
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
        detector.save(output)
        stages.clear()
    sizes = count(len(names), "class", "classes"), count(len(images), "image")
    log.info("Wrote %s: %s from %s.", output, *sizes)
    return failures


def _checked_classes(images: Sequence[AnnotatedImage], wanted: Sequence[str]) -> tuple[str, ...]:
    counts = count_objects(images)
    usable = sorted(+counts)
    if not usable:
        raise SelsearchError("No image has an object to learn from. Give annotated images.")
    for name in wanted or counts:
        if name not in usable:
            why = " (all are marked difficult or crowd)" * (name in counts)
            listed = ", ".join(usable[:30]) + ", ..." * (len(usable) > 30)
            raise SelsearchError(
                f"The class {name!r} has no examples{why}. With --classes, choose among: {listed}."
            )
    return tuple(sorted(set(wanted or usable)))


def _check_replaceable(output: Path, config: DetectorConfig, classes: tuple[str, ...]) -> None:
    if output.exists() and output.stat().st_size:
        try:
            previous = load_detector(output)
        except SelsearchError:
            raise in_the_way(output, "a detector model") from None
        if (previous.config, previous.classes) != (config, classes):
            raise SelsearchError(
                f"{output} is a detector with other settings or classes. "
                "Choose another output name, or replace it with --overwrite."
            )


def _fingerprint(samples: Sequence[Sample], config: DetectorConfig, classes: Sequence[str]) -> str:
    digest = hashlib.sha256(repr((software(), config.to_yaml(), classes)).encode())
    for name, path, objects, _ in samples:
        assert objects
        size = path.stat().st_size if path.exists() else 0  # times change when data is staged anew
        known = name, size, objects.classes, objects.boxes.tolist(), objects.ignored.tolist()
        digest.update(ascii(known).encode())
    return digest.hexdigest()


def _codebooks(
    stages: Stages, samples: Sequence[Sample], config: DetectorConfig, jobs: int | None
) -> tuple[words.Codebook, ...]:
    def learn(label: str) -> dict[str, Array]:
        chosen = np.random.default_rng(config.seed).permutation(len(samples))[:CODEBOOK_IMAGES]
        an_image = math.ceil(DESCRIPTORS_A_WORD * config.words / len(chosen))
        items = [(index, samples[index].path) for index in chosen]
        sample = partial(_sample_descriptors, config, an_image)
        outcomes = [
            outcome
            for _, outcome in try_each(sample, items, jobs=jobs, label=label, timeout=IMAGE_TIMEOUT)
        ]
        drawn = [outcome for outcome in outcomes if not isinstance(outcome, Failure)]
        if not drawn:
            assert isinstance(outcomes[0], Failure)
            raise SelsearchError(f"No image can be read. {outcomes[0].reason}")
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


def _sample_descriptors(
    config: DetectorConfig, n_points: int, item: tuple[int, Path]
) -> list[Array]:
    rng = np.random.default_rng([config.seed, item[0]])
    return words.sample_descriptors(read_image(item[1]).pixels, config, n_points, rng)


def _words(
    stages: Stages,
    samples: Sequence[Sample],
    load: Loader,
    codebooks: Sequence[words.Codebook],
    jobs: int | None,
) -> tuple[WordStore, dict[str, str]]:
    """Every image's word maps and proposals, and the reason for each image that has none."""
    path = stages.path("words.bin")

    def describe(label: str) -> dict[str, Array]:
        reasons: list[str] = []

        def described() -> Iterator[tuple[int, int, Array, Array] | None]:
            work = partial(_describe, load, codebooks)
            for _, outcome in try_each(
                work, samples, jobs=jobs, label=label, timeout=IMAGE_TIMEOUT
            ):
                reasons.append(outcome.reason if isinstance(outcome, Failure) else "")
                yield None if isinstance(outcome, Failure) else outcome

        index = WordStore.write(path, described())
        return {"index": index, "reasons": np.char.encode(reasons, errors="backslashreplace")}

    arrays = stages.run("Words", describe)
    reasons = zip(samples, arrays["reasons"], strict=True)
    failures = {sample.name: reason.decode() for sample, reason in reasons if reason}
    return WordStore(path, arrays["index"]), failures


def _describe(
    load: Loader, codebooks: Sequence[words.Codebook], sample: Sample
) -> tuple[int, int, Array, Array]:
    pixels, boxes = load(sample)
    return pixels.shape[1], pixels.shape[0], boxes, words.word_maps(pixels, codebooks, load.config)


def _fit_classes(
    store: WordStore,
    config: DetectorConfig,
    examples: Sequence[Array],
    earlier: dict[str, Array],
    jobs: int | None,
    label: str,
) -> dict[str, Array]:
    """The fields of Classifiers, and each class's alphas, from which the next round starts."""
    tasks = [
        (own, earlier[f"alphas {i}"], earlier["biases"][i]) if earlier else (own, np.empty(0), 0)
        for i, own in enumerate(examples)
    ]
    fits = map_each(partial(_fit, store, config), tasks, jobs=jobs, label=label, unit="SVM")
    tables, biases, alphas = zip(*fits, strict=True)
    classifiers = Classifiers.rounded(tables, biases, SpatialPyramid(config))
    return classifiers._asdict() | {f"alphas {i}": own for i, own in enumerate(alphas)}


def _fit(
    store: WordStore, config: DetectorConfig, task: tuple[Array, Array, float]
) -> svm.Solution:
    examples, alphas, bias = task
    pyramid = SpatialPyramid(config)

    def rows(chosen: Array) -> svm.Rows:
        return pyramid.rows(list(map(store.maps, examples[chosen, 1])), examples[chosen, 2:])

    return svm.solve(
        rows,
        examples[:, 0].astype(np.float64),
        pyramid.n_functions,
        pyramid.knots,
        # As if the kernel were divided by a box's similarity to itself.
        config.cost / (len(config.descriptors) * len(config.pyramid)),
        np.random.default_rng([config.seed, len(examples)]),
        np.pad(alphas, (0, len(examples) - len(alphas))),
        float(bias),
    )


def _mine(
    detector: Detector,
    store: WordStore,
    images: Sequence[AnnotatedImage],
    jobs: int | None,
    label: str,
) -> dict[str, Array]:
    found = map_each(partial(hard_negatives, detector, store), images, jobs=jobs, label=label)
    return {"examples": np.stack(list(found), axis=1)}
