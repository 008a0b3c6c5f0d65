"""Writing a proposals file in a framework's format."""

import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.guard import check_output
from selsearch_cli.annotations.coco import CocoAnnotations
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.export.containers import MAT, Container
from selsearch_cli.export.conversions import TRANSPOSING, unturned
from selsearch_cli.export.formats import COCO, FORMATS, Format, Image, Table
from selsearch_cli.export.slots import Key, Slot, all_slots, coco_slots, listed_slots
from selsearch_cli.parallel.progress import progress
from selsearch_cli.store.layout import Record
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)

MAT_MAX_BYTES = 2**32 - 2**10  # a variable's length is stored in 32 bits
WINDOW_BOXES = 2**19
_RECORD_AS_BOXES = 25  # the memory of a record without its boxes
_READ_AHEAD = 16 << 10  # bytes; longer blocks would take in the images between a window's
_FOLDER_MARK = ".selsearch-export"


class Exported(NamedTuple):
    """`failures` gives, by name, why an image was exported without boxes."""

    n_images: int
    n_boxes: int
    failures: dict[str, str]


def export(
    file: ProposalFile,
    format_name: str,
    output: Path,
    *,
    image_list: Path | None = None,
    coco: Path | None = None,
    images: Path | None = None,
    top: int | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write the images of `image_list` or `coco`, in that order, or else all of them."""
    format = FORMATS[format_name]
    _check_source_of_ids(format_name, image_list, coco)
    destination = _destination(output, format.container, [file.path, image_list, coco], overwrite)
    category: Key = 1
    if coco:
        dataset = CocoAnnotations(coco)
        slots = coco_slots(file, images, dataset)
        category = next(iter(dataset.category_ids), category)
    else:
        slots = listed_slots(file, images, image_list) if image_list else all_slots(file, images)
    by_key = _by_key(slots, format, format_name)
    positions = [slot.position for slot in by_key.values()]
    n_boxes = int(file.box_counts[positions].clip(0, top).sum())
    if format.container is MAT:
        _check_for_fast_rcnn(file, positions, n_boxes)

    def converted() -> Iterator[Image]:
        records = progress(_records(file, positions, top, n_boxes), len(positions), "Exporting")
        for (key, slot), record in zip(by_key.items(), records, strict=True):
            boxes = record.boxes
            frame = slot.annotated_frame if format.frame == "annotated" else format.frame
            if frame == "stored" and record.orientation != 1:
                boxes = unturned(boxes, record.width, record.height, record.orientation)
            yield Image(key, format.convert(boxes), record.scores)

    with destination as draft:
        format.container.write(draft, format.layout(Table(list(by_key), converted(), category)))
    failures = {file.names[i]: file.errors[i] for i in positions if file.errors[i]}
    return Exported(len(positions), n_boxes, failures)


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


def _check_source_of_ids(format_name: str, image_list: Path | None, coco: Path | None) -> None:
    format = FORMATS[format_name]
    if image_list and coco:
        raise UsageError("Give the images once: either --list or --coco.")
    if format.needs == COCO and not coco:
        raise UsageError(
            f"The {format_name} format needs the image ids and a category id of the annotations "
            "that it will be scored against. Give them with --coco."
        )
    if format.needs and not (image_list or coco):
        raise UsageError(
            f"The {format_name} format matches images by {'id' if format.key else 'position'}, "
            f"and a guess would be wrong in silence. Give the loader's images with {format.needs}."
        )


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
    output: Path, container: Container, inputs: list[Path | None], overwrite: bool
) -> AbstractContextManager[Path]:
    """Check the output now; entering the result starts its draft."""
    if container.opening is not None:
        check_output(output, container.opening, "such an export", inputs, overwrite)
        return atomic_write(output)
    if output.exists():
        if not output.is_dir():
            raise SelsearchError(f"{output} is a file, and this format is a folder. Name a folder.")
        names = set(os.listdir(output))
        if other := next((n for n in names - {_FOLDER_MARK} if not n.endswith(".npy")), None):
            raise SelsearchError(f"{output} also holds {other}. Name a folder of its own.")
        if names and _FOLDER_MARK not in names and not overwrite:
            raise SelsearchError(
                f"{output} holds .npy files that selsearch did not export. "
                "Name another folder, or replace them with --overwrite."
            )
    return _atomic_folder(output)


@contextmanager
def _atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a draft folder, which takes the place of `path` if the block succeeds."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".draft-{secrets.token_hex(6)}")
    old = draft.with_suffix(".old")
    draft.mkdir(parents=True)
    try:
        (draft / _FOLDER_MARK).touch()
        yield draft
        if path.exists():
            path.rename(old)
        draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(old, ignore_errors=True)
