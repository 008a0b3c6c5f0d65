"""Writing a proposals file in a framework's format."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from selsearch_cli._support.batches import batches
from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.folder_output import folder_output
from selsearch_cli._support.guard import Input, Kind, check_output
from selsearch_cli._support.text import count
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.annotations.coco import CocoAnnotations
from selsearch_cli.config import given
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.export.containers import MAT, Container
from selsearch_cli.export.conversions import unturned
from selsearch_cli.export.formats import COCO, DATASETS, FORMATS, Format, Image, Table
from selsearch_cli.export.labelling import CLASSES, check_options, export_dataset
from selsearch_cli.export.slots import Key, Slot, slots_of
from selsearch_cli.images.orientation import TRANSPOSING, TURNS, UNKNOWN
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parallel.progress import progress
from selsearch_cli.proposals import CONFIDENCE_STEPS, Proposals, check_selection, confidence_steps
from selsearch_cli.store.layout import FRAME_COLUMNS, Record
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)

MAT_MAX_BYTES = 2**32 - 2**10  # a variable's length is stored in 32 bits
WINDOW_BOXES = 2**19
_N_NAMED = 10
_TURN_COLUMNS = {"stored": "orientation", **FRAME_COLUMNS}  # by frame
_RECORD_AS_BOXES = 25  # the memory of a record without its boxes
_READ_AHEAD = 16 << 10  # bytes; longer blocks would take in the images between a window's


def export_proposals(
    file: ProposalFile,
    format: str,
    output: str | Path,
    *,
    annotations: Annotations | None = None,
    image_list: str | Path | None = None,
    min_confidence: float | None = None,
    max_overlap: float | None = None,
    max_area: float | None = None,
    top: int | None = None,
    masks: str | None = None,
    val_share: float | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Write a data set, or the boxes that a framework loads, as ``selsearch export`` does.

    Parameters
    ----------
    file : ProposalFile
        From `open_proposals`.
    format : str
        Such as "yolo", "detectron2" or "csv".
    output : path
        The file or folder to write.
    annotations : Annotations, optional
        Those that the loader will read. They set the images, their order and their ids.
    image_list : path, optional
        A list that does the same or, beside `annotations`, chooses among their images.
    min_confidence, max_overlap, max_area, top : optional
        As for `Proposals.select`. Given none, a data set takes a few distinct boxes per image,
        and the other formats take all.
    masks, val_share, jobs, overwrite : optional
        As the command's options.

    Returns
    -------
    Outcome
        Its ``failures`` are the images that have no boxes, or that a data set leaves out.

    Examples
    --------
    >>> from selsearch_cli import open_proposals
    >>> with open_proposals("proposals.h5") as file:
    ...     export_proposals(file, "csv", "boxes.csv", top=5).n_images
    1
    """
    format_name, output = format.lower(), Path(output)
    list_file = Path(image_list) if image_list else None
    inputs: list[Input] = [file.path, file, annotations, list_file]
    selection = given(
        **check_selection(
            min_confidence=min_confidence, max_overlap=max_overlap, max_area=max_area, top=top
        )
    )
    if "min_confidence" in selection and not file.has_confidence and file.box_counts.any():
        file.read(int(file.box_counts.argmax())).select(**selection)  # it refuses, with advice
    options, dataset = given(masks=masks, val_share=val_share), DATASETS.get(format_name)
    if dataset:
        check_options(dataset, format_name, options)
        return export_dataset(
            file, dataset(output, CLASSES, **options), slots_of(file, annotations, list_file),
            selection, inputs=inputs, jobs=jobs, overwrite=overwrite,
        )  # fmt: skip
    form = _checked_format(format_name, annotations, list_file)
    check_options(None, format_name, options)
    destination = _destination(output, form.container, inputs, overwrite)
    slots = slots_of(file, annotations, list_file)
    categories = (annotations and annotations.category_ids) or [1]
    by_key = _by_key(slots, form, format_name)
    positions = [slot.position for slot in by_key.values()]
    most_boxes, counts = int(file.box_counts[positions].clip(0, top).sum()), []
    if form.container is MAT:
        _check_for_fast_rcnn(file, positions, most_boxes)
    if form.frame in FRAME_COLUMNS:
        _warn_of_unknown_frames(file, FRAME_COLUMNS[form.frame], positions)

    def converted() -> Iterator[Image]:
        records = _records(file, positions, selection, most_boxes)
        records = progress(records, len(positions), "Exporting")
        for (key, slot), record in zip(by_key.items(), records, strict=True):
            boxes = record.boxes[: 0 if slot.problem else None]
            frame = _frame(form, slot)
            if frame != "displayed" and (turn := getattr(record, _TURN_COLUMNS[frame])) in TURNS:
                boxes = unturned(boxes, record.width, record.height, turn)
            counts.append(n := len(boxes))
            steps = record.confidence
            confidence = None if steps is None else steps[:n] / np.float32(CONFIDENCE_STEPS)
            yield Image(key, form.convert(boxes), record.scores[:n], confidence)

    with destination as draft:
        table = Table(list(by_key), converted(), categories, file.has_confidence)
        form.container.write(draft, form.layout(table))
    n_boxes = sum(counts)
    failures = {file.names[i]: file.errors[i] for i in positions if file.errors[i]}
    failures |= {slot.name: slot.problem for slot in slots if slot.problem}
    log.info(
        "Wrote %s: %s, %s.", output, count(len(positions), "image"), count(n_boxes, "box", "boxes")
    )
    return Outcome(len(set(positions)), failures)


def _frame(form: Format, slot: Slot) -> str:
    """Boxes that are trained or scored beside annotations of the stored pixels must match those."""
    follows = form.frame == "annotated" or (
        slot.annotated_frame == "stored" and form is not FORMATS["csv"]
    )
    return slot.annotated_frame if follows else form.frame


def _records(
    file: ProposalFile, positions: list[int], selection: dict[str, Any], n_boxes: int
) -> Iterator[Record]:
    """The records at `positions`. A window of them at a time is read in the file's own order:
    a jump unpacks a whole chunk, which can hold hundreds of images."""
    length = 1 + WINDOW_BOXES // (n_boxes // max(len(positions), 1) + _RECORD_AS_BOXES)
    windows = batches(positions, length)
    in_turn = chain.from_iterable(map(sorted, windows))
    if selection.keys() <= {"top"}:
        stored = file.records(in_turn, selection.get("top"), regions=False, block_bytes=_READ_AHEAD)
    else:
        whole = file.records(in_turn, regions=False, block_bytes=_READ_AHEAD)
        stored = (_selected(record, file, selection) for record in whole)
    for window in windows:
        yield from map(dict(zip(sorted(window), stored, strict=False)).__getitem__, window)


def _selected(record: Record, file: ProposalFile, selection: dict[str, Any]) -> Record:
    found = Proposals(
        record.boxes, record.scores, record.width, record.height, file.config,
        confidence=record.confidence,
    ).select(**selection)  # fmt: skip
    steps = None if found.confidence is None else confidence_steps(found.confidence)
    return record._replace(boxes=found.boxes, scores=found.scores, confidence=steps)


def _checked_format(
    format_name: str, annotations: Annotations | None, image_list: Path | None
) -> Format:
    if format_name not in FORMATS:
        known = ", ".join([*DATASETS, *FORMATS])
        raise UsageError(f"There is no format '{format_name}'. Formats: {known}.")
    format = FORMATS[format_name]
    if format.needs == COCO and not isinstance(annotations, CocoAnnotations):
        raise UsageError(
            f"The {format_name} format needs the image ids and a category id of the annotations "
            "that it will be scored against. Give them with --coco."
        )
    if format.needs and not (image_list or annotations):
        raise UsageError(
            f"The {format_name} format matches images by {'id' if format.key else 'position'}, "
            f"and a guess would be wrong in silence. Give the loader's images with {format.needs}."
        )
    return format


def _by_key(slots: list[Slot], format: Format, format_name: str) -> dict[Key, Slot]:
    if format.key is None:
        return dict(enumerate(slots))
    by_key: dict[Key, Slot] = {}
    for slot in slots:
        key = format.key(slot)
        if (first := by_key.setdefault(key, slot)).position != slot.position:
            raise SelsearchError(
                f"{first.name} and {slot.name} would both be '{key}' in the {format_name} format. "
                "Rename one, or leave one out with --list."
            )
    return by_key


def _warn_of_unknown_frames(file: ProposalFile, column: str, positions: list[int]) -> None:
    unknown = set((file.column(column) == UNKNOWN).nonzero()[0].tolist())
    if names := [file.names[position] for position in sorted(unknown.intersection(positions))]:
        log.warning(
            "Some versions of this loader turn %s and some do not: %s. The boxes are in the "
            "displayed frame. Save these images upright, and search them again.",
            count(len(names), "image"),
            ", ".join(names[:_N_NAMED]) + (", ..." if names[_N_NAMED:] else ""),
        )


def _check_for_fast_rcnn(file: ProposalFile, positions: list[int], n_boxes: int) -> None:
    if 16 * n_boxes + 64 * len(positions) > MAT_MAX_BYTES:
        raise SelsearchError(f"{n_boxes:,} boxes exceed a .mat file's 4 GB. Keep fewer with --top.")
    if sideways := [i for i in positions if file.orientations[i] in TRANSPOSING]:
        log.warning(
            "%s of these images, such as %s, are turned sideways by EXIF. Fast R-CNN turns their "
            "pixels but flips their boxes with the unturned width. Save them upright.",
            f"{len(sideways):,}",
            file.names[sideways[0]],
        )


def _destination(
    output: Path, container: Container, inputs: list[Input], overwrite: bool
) -> AbstractContextManager[Path]:
    """Entering the result starts the output's draft."""
    if not container.openings:
        return folder_output(output, inputs, overwrite)
    kinds = [Kind.starting_with("", opening) for opening in container.openings]
    kind = Kind("such an export", lambda path: any(one.recognises(path) for one in kinds))
    check_output(output, kind, inputs, overwrite)
    return atomic_write(output)
