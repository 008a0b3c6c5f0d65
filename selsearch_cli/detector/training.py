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
from selsearch_cli.detector import svm, words
from selsearch_cli.detector.calibration import Calibration, calibrate
from selsearch_cli.detector.config import DetectorConfig, load_detector_config
from selsearch_cli.detector.mining import WordStore, first_examples, hard_negatives
from selsearch_cli.detector.model import KIND, Classifiers, Detector, load_detector
from selsearch_cli.detector.precision import HIT, IGNORED, Judged, count_objects, judge
from selsearch_cli.detector.proposer import Proposer
from selsearch_cli.detector.spatial_pyramid import SpatialPyramid
from selsearch_cli.detector.stages import Stages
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
FOLDS = 5
MOST_IN_FOLD = 400  # images
ENOUGH_HELD_OUT = 250  # objects, after which no further fold is tried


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
            work = partial(_fit_classes, store, config, examples, fit, jobs)
            fit = stages.run(f"SVMs {number + 1} of {config.rounds + 1}", work)
            classifiers = Classifiers(*(fit[field] for field in Classifiers._fields))
            detector = Detector(config, names, codebooks, classifiers)
            if number < config.rounds:
                work = partial(_mine, detector, store, usable, jobs)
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
        calibration = _calibration(stages, detector, store, usable, examples, fit, jobs)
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
        mapper.failures.clear()
        described = mapper.map(partial(_describe, proposer, codebooks), samples, label)
        index = WordStore.write(
            path, len(samples), ((one.objects.index, *its) for one, its in described)
        )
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


def _calibration(
    stages: Stages,
    detector: Detector,
    store: WordStore,
    images: Sequence[AnnotatedImage],
    examples: Sequence[Array],
    fit: dict[str, Array],
    jobs: int | None,
) -> Calibration | None:
    """Cross-validation: the SVMs are solved again without a fold of the images, and detect there.

    So the model itself learns from every image.
    """
    order = np.random.default_rng([detector.config.seed, FOLDS]).permutation(len(images))
    judged, n_objects = [], 0
    for number in range(min(FOLDS, len(images))):
        fold = [images[index] for index in order[number::FOLDS][:MOST_IN_FOLD]]
        work = partial(_held_out, detector, store, fold, examples, fit, jobs)
        judged.append(Judged(**stages.run(f"Confidence {number + 1}", work)))
        n_objects += sum(map(count_objects(fold).__getitem__, detector.classes))
        if n_objects >= ENOUGH_HELD_OUT:
            break
    labels, scores, outcomes = map(np.concatenate, zip(*judged, strict=True))
    counted = outcomes != IGNORED
    is_hit = outcomes[counted] == HIT
    calibration = calibrate(labels[counted], scores[counted], is_hit, len(detector.classes))
    if calibration is None:
        log.warning("Too few held-out objects were found to fit a confidence. Add images.")
    return calibration


def _held_out(
    detector: Detector,
    store: WordStore,
    fold: Sequence[AnnotatedImage],
    examples: Sequence[Array],
    fit: dict[str, Array],
    jobs: int | None,
    label: str,
) -> dict[str, Array]:
    """The fields of Judged, for the detections in `fold` of SVMs without its examples."""
    others = [~np.isin(own[:, 1], [image.index for image in fold]) for own in examples]
    start = fit | {f"alphas {i}": fit[f"alphas {i}"][kept] for i, kept in enumerate(others)}
    fewer = [own[kept] for own, kept in zip(examples, others, strict=True)]
    refit = _fit_classes(store, detector.config, fewer, start, jobs, label)
    classifiers = Classifiers(*(refit[field] for field in Classifiers._fields))
    detect = partial(_judged, replace(detector, classifiers=classifiers), store)
    columns = zip(*map_each(detect, fold, jobs=jobs, label=label), strict=True)
    return Judged(*map(np.concatenate, columns))._asdict()


def _judged(detector: Detector, store: WordStore, image: AnnotatedImage) -> Judged:
    boxes, config = store.boxes(image.index), detector.config
    on_grid = words.to_grid(boxes, *store.size(image.index), config)
    scores = detector.grid_scores(store.maps(image.index), on_grid, config.shortlist)
    return judge(image, detector.select(boxes, scores), detector.classes)
