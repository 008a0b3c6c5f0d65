"""Writing a proposals file in a framework's format."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path

from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.folder_output import folder_output
from selsearch_cli._support.guard import Input, Kind, check_output
from selsearch_cli._support.text import count
from selsearch_cli.annotations.base import Annotations
from selsearch_cli.annotations.coco import CocoAnnotations
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.export.containers import MAT, Container
from selsearch_cli.export.conversions import unturned
from selsearch_cli.export.formats import COCO, FORMATS, Format, Image, Table
from selsearch_cli.export.slots import Key, Slot, slots_of
from selsearch_cli.images.orientation import TRANSPOSING
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parallel.progress import progress
from selsearch_cli.store.layout import Record
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)

MAT_MAX_BYTES = 2**32 - 2**10  # a variable's length is stored in 32 bits
WINDOW_BOXES = 2**19
_RECORD_AS_BOXES = 25  # the memory of a record without its boxes
_READ_AHEAD = 16 << 10  # bytes; longer blocks would take in the images between a window's


def export_proposals(
    file: ProposalFile,
    format: str,
    output: str | Path,
    *,
    annotations: Annotations | None = None,
    image_list: str | Path | None = None,
    top: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Write the boxes in the form that a framework loads, as ``selsearch export`` does.

    Parameters
    ----------
    file : ProposalFile
        From `open_proposals`.
    format : str
        Such as "detectron2" or "csv".
    output : path
        The file or folder to write.
    annotations : Annotations, optional
        Those that the loader will read. They set the images, their order and their ids.
    image_list : path, optional
        A list that does the same or, beside `annotations`, chooses among their images.
    top, overwrite : optional
        As the command's options.

    Returns
    -------
    Outcome
        Its ``failures`` are the images that were exported without boxes.

    Examples
    --------
    >>> from selsearch_cli import open_proposals
    >>> with open_proposals("proposals.h5") as file:
    ...     export_proposals(file, "csv", "boxes.csv", top=5).n_images
    1
    """
    format_name, output = format.lower(), Path(output)
    list_file = Path(image_list) if image_list else None
    form = _checked_format(format_name, annotations, list_file)
    destination = _destination(
        output, form.container, [file.path, file, annotations, list_file], overwrite
    )
    slots = slots_of(file, annotations, list_file)
    category = next(iter(annotations.category_ids), 1) if annotations else 1
    by_key = _by_key(slots, form, format_name)
    positions = [slot.position for slot in by_key.values()]
    fitting = [slot.position for slot in by_key.values() if not slot.problem]
    n_boxes = int(file.box_counts[fitting].clip(0, top).sum())
    if form.container is MAT:
        _check_for_fast_rcnn(file, positions, n_boxes)

    def converted() -> Iterator[Image]:
        records = progress(_records(file, positions, top, n_boxes), len(positions), "Exporting")
        for (key, slot), record in zip(by_key.items(), records, strict=True):
            boxes = record.boxes[: 0 if slot.problem else None]
            frame = _frame(form, slot)
            if frame == "stored" and record.orientation != 1:
                boxes = unturned(boxes, record.width, record.height, record.orientation)
            yield Image(key, form.convert(boxes), record.scores[: len(boxes)])

    with destination as draft:
        form.container.write(draft, form.layout(Table(list(by_key), converted(), category)))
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
    file: ProposalFile, positions: list[int], top: int | None, n_boxes: int
) -> Iterator[Record]:
    """The records at `positions`. A window of them at a time is read in the file's own order:
    a jump unpacks a whole chunk, which can hold hundreds of images."""
    length = 1 + WINDOW_BOXES // (n_boxes // max(len(positions), 1) + _RECORD_AS_BOXES)
    windows = [positions[start : start + length] for start in range(0, len(positions), length)]
    in_turn = chain.from_iterable(map(sorted, windows))
    stored = file.records(in_turn, top, regions=False, block_bytes=_READ_AHEAD)
    for window in windows:
        yield from map(dict(zip(sorted(window), stored, strict=False)).__getitem__, window)


def _checked_format(
    format_name: str, annotations: Annotations | None, image_list: Path | None
) -> Format:
    if format_name not in FORMATS:
        raise UsageError(f"There is no format '{format_name}'. Formats: {', '.join(FORMATS)}.")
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
    if container.opening is None:
        return folder_output(output, inputs, overwrite)
    check_output(output, Kind.starting_with("such an export", container.opening), inputs, overwrite)
    return atomic_write(output)
