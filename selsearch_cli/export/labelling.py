"""From a proposals file to a data set: which boxes become objects, and where their masks are."""

import logging
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.guard import Input
from selsearch_cli._support.text import as_options, count
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.export.datasets import (
    DatasetFormat,
    Entry,
    Objects,
    check_apart,
    entries_of,
    write_dataset,
)
from selsearch_cli.export.originals import Original
from selsearch_cli.export.slots import Slot
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.sources.folder import Folder
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.mapping import ImageMapper
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)

CLASSES = ("object",)
# On VOC `train`, other values raised the F1 score by less than 0.01, and only with a confidence.
DEFAULT_SELECTION = {"max_overlap": 0.3, "max_area": 0.9, "top": 3}
MANY_OBJECTS = 100  # per image


def export_dataset(
    file: ProposalFile,
    format: DatasetFormat,
    slots: Sequence[Slot],
    selection: dict[str, Any],
    *,
    inputs: Sequence[Input],
    jobs: int | None,
    overwrite: bool,
) -> Outcome:
    """An image that failed is left out: with no boxes, it would be taken for background."""
    if not selection and file.config.object_size:
        raise UsageError(
            "An image that was searched with --object-size can hold any number of objects, so say "
            "which boxes to take, as in --max-overlap 0.3 --top 100. Try that with `show` first."
        )
    if not selection:
        selection = DEFAULT_SELECTION
        log.info("Taking the default selection: %s.", as_options(selection))
    by_position = {slot.position: slot for slot in sorted(slots, key=lambda slot: slot.position)}
    failures = {file.names[i]: file.errors[i] for i in by_position if file.errors[i]}
    searched = [slot for slot in by_position.values() if slot.name not in failures]
    if not searched:
        raise SelsearchError(f"{file} has no image that was searched, so there is no data set.")
    ids = [slot.id for slot in searched] if searched[0].has_coco_id else None
    positions = [slot.position for slot in searched]
    entries = entries_of(_images(file, positions, format), positions, ids)
    if not selection.keys() & {"top", "min_confidence"}:
        _warn_if_many(file, positions[0], selection)
    mapper = ImageMapper(jobs, failures=failures)
    counts = write_dataset(
        format, entries, partial(_objects, file, file.column("digest"), selection), mapper,
        has_masks=bool(file.config.regions), inputs=inputs, overwrite=overwrite,
    )  # fmt: skip
    n_images, n_boxes = len(counts), sum(counts)
    log.info(
        "Wrote %s: %s, %s.", format.output, count(n_images, "image"), count(n_boxes, "box", "boxes")
    )
    if n_empty := counts.count(0):
        log.warning(
            "%s no box that passes the selection. To a detector, those are background.",
            count(n_empty, "image has", "images have"),
        )
    return mapper.outcome(len(by_position))


def check_options(format: type[DatasetFormat] | None, name: str, options: dict[str, Any]) -> None:
    """Refuse the options of another format."""
    known = {field.name for field in fields(format)} if format else set()
    if foreign := sorted(options.keys() - known):
        raise UsageError(f"--{foreign[0].replace('_', '-')} is no option of the {name} format.")


def _objects(
    file: ProposalFile, digests: Array, selection: dict[str, Any], entry: Entry
) -> Objects:
    stored, digest = file.read(entry.position), digests.item(entry.position)
    found = stored.select(**selection)
    original = Original(
        entry.image, found.width, found.height, digest, found.orientation, file.config.bands
    )
    return Objects(
        original, found.boxes, np.zeros(len(found), int), found.confidence, found.confidence,
        partial(stored.segment, crop=True),  # with --regions kept, the other boxes vote too
    )  # fmt: skip


def _images(file: ProposalFile, positions: list[int], format: DatasetFormat) -> list[SourceImage]:
    if not format.reads_images:  # so that none is fetched ahead, and none need be there
        nowhere = Folder(".")
        return [SourceImage(nowhere, file.names[position]) for position in positions]
    images = list(map(file.source_image, positions))
    check_apart(format.output, images[0].source)
    return images


def _warn_if_many(file: ProposalFile, position: int, selection: dict[str, Any]) -> None:
    if (n_boxes := len(file.read(position).select(**selection))) > MANY_OBJECTS:
        log.warning(
            "This selection leaves %s boxes in %s. Unless it has as many objects, keep fewer with "
            "--top or --min-confidence.", f"{n_boxes:,}", file.names[position],
        )  # fmt: skip
