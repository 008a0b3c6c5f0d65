"""The part model over folders of images, on the worker pool."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli import api
from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.jit import compile_lock
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.images import read_image
from selsearch_cli.parallel.failures import report_failures
from selsearch_cli.parallel.pool import IMAGE_TIMEOUT, Failure, try_each
from selsearch_cli.parts.features import Features, extract, reshaped
from selsearch_cli.parts.model import SEARCH, PartModel, closest_box, search_boxes
from selsearch_cli.sources.listing import Listing, list_images

log = logging.getLogger(__name__)

RESULTS_OPENING = b'[\n{"image": '
_NOISE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)


class Examples(NamedTuple):
    """The readable images of both folders. `names` and `paths` are the object images'."""

    objects: Features
    background: Features
    names: list[str]
    paths: list[Path]


class Reader:
    """Maps functions over image files, and keeps the tally of those that failed."""

    def __init__(self, jobs: int | None) -> None:
        self.jobs = jobs
        self._failures: dict[str, str] = {}
        self._n_images = 0

    def each(
        self,
        function: Callable[[Path], Any],
        paths: Sequence[Path],
        label: str,
        model: PartModel | None = None,
        search: bool = False,
    ) -> Iterator[tuple[int, Any]]:
        """Yield each readable image's index and result.

        `model` and `search` say which kernels to compile first.
        """
        prepare = partial(_warm_up, model, search)
        outcomes = try_each(
            function, paths, jobs=self.jobs, label=label, timeout=IMAGE_TIMEOUT, prepare=prepare
        )
        self._n_images += len(paths)
        n_failed = 0
        for index, (path, outcome) in enumerate(outcomes):
            if isinstance(outcome, Failure):
                self._failures[str(path)], n_failed = outcome.reason, n_failed + 1
            else:
                yield index, outcome
        if n_failed == len(paths):
            reason = self._failures[str(paths[0])]
            raise SelsearchError(f"None of the {label.lower()} could be read. The first: {reason}")

    def exit_status(self, allow_failures: bool) -> int:
        return report_failures(self._failures, self._n_images, allow_failures)


def list_examples(
    object_folder: Path, background_folder: Path, most: int, seed: int
) -> tuple[Listing, Listing]:
    """At most `most` images of each folder, in name order."""
    objects, background = list_images([object_folder]), list_images([background_folder])
    shared = set(map(os.path.realpath, objects.paths)).intersection(
        map(os.path.realpath, background.paths)
    )
    if shared:
        raise UsageError(
            f"{min(shared)} is in both {object_folder} and {background_folder}. "
            "Give two folders that share no image."
        )
    return _sample(objects, most, seed), _sample(background, most, seed)


def read_examples(objects: Listing, background: Listing, seed: int, reader: Reader) -> Examples:
    """Each background image is cropped and scaled to the size of a random object image, so that
    nothing that follows from size or shape can be learnt or measured as the object."""
    found = dict(reader.each(_features, objects.paths, "Object images"))
    features = Features.join(list(found.values()))
    sizes = np.random.default_rng(seed).choice(features.full_sizes, len(background)).tolist()
    in_shape = partial(_features, sizes=dict(zip(background.paths, sizes, strict=True)))
    others = [one for _, one in reader.each(in_shape, background.paths, "Background images")]
    names = [objects.names[index] for index in found]
    paths = list(map(objects.path, names))
    return Examples(features, Features.join(others), names, paths)


def write_findings(
    model: PartModel, listing: Listing, output: Path, search: bool, reader: Reader
) -> None:
    """Write a JSON list with a line for each readable image."""
    found = reader.each(partial(_find, model, search), listing.paths, "Images", model, search)
    n_read = n_present = 0
    with atomic_write(output) as draft, draft.open("w", encoding="utf-8") as file:
        for index, finding in found:
            file.write(",\n" if n_read else "[\n")
            file.write(json.dumps({"image": listing.names[index]} | finding))
            n_read, n_present = n_read + 1, n_present + finding["present"]
        file.write("\n]\n")
    log.info("The object is in %s of %s images. Wrote %s.", f"{n_present:,}", f"{n_read:,}", output)


def _sample(listing: Listing, most: int, seed: int) -> Listing:
    if len(listing) <= most:
        return listing
    log.info("Using %s of the %s images in %s; see --max-images.", most, len(listing), listing.root)
    chosen = np.random.default_rng(seed).choice(len(listing), most, replace=False)
    return replace(listing, names=[listing.names[index] for index in sorted(chosen)])


def _features(path: Path, sizes: dict[Path, Any] | None = None) -> Features:
    rgb = read_image(path).pixels
    return extract(reshaped(rgb, sizes[path]) if sizes else rgb)


def _find(model: PartModel, search: bool, path: Path) -> dict[str, Any]:
    rgb = read_image(path).pixels
    found = model.find(extract(rgb))
    box = closest_box(search_boxes(rgb), found.boxes[0]) if search else found.boxes[0]
    return {
        "score": round(float(found.scores[0]), 3),
        "present": bool(found.scores[0] > model.threshold),
        "centre": found.centres[0].round(1).tolist(),
        "box": box.tolist(),
    }


def _warm_up(model: PartModel | None, search: bool) -> None:
    with compile_lock():
        features = extract(_NOISE)
        if model:
            model.find(features)
    if search:
        api.warm_up(SEARCH)
