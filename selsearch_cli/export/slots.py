"""Which stored images an export holds, in which order and under which ids."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from selsearch_cli.annotations.coco import CocoAnnotations
from selsearch_cli.errors import SelsearchError
from selsearch_cli.export.conversions import TRANSPOSING
from selsearch_cli.images import IMAGE_SUFFIXES
from selsearch_cli.sources.listing import read_list
from selsearch_cli.sources.matching import match_names
from selsearch_cli.store.reader import ProposalFile

Key = int | str


class Slot(NamedTuple):
    """The stored image at `position`. `path` is its name after that of the image folder.

    `listed` is its line in a list, without suffix. `annotated_frame` is "stored" if the COCO file
    describes its pixels as they are before their EXIF turn.
    """

    position: int
    name: str
    path: str
    listed: str | None = None
    coco_id: Key | None = None
    annotated_frame: str = "displayed"


def all_slots(file: ProposalFile, images: Path | None) -> list[Slot]:
    folder = Path(os.path.abspath(images)) if images else file.folder
    prefix = f"{folder.name}/" if folder else ""
    return [Slot(position, name, prefix + name) for position, name in enumerate(file.names)]


def listed_slots(file: ProposalFile, images: Path | None, image_list: Path) -> list[Slot]:
    stems = set(map(_without_suffix, file.names))
    entries = read_list(image_list, lambda entry: _without_suffix(entry) in stems)
    slots = _matched(file, images, entries, image_list)
    return [
        slot._replace(listed=_without_suffix(entry))
        for slot, entry in zip(slots, entries, strict=True)
    ]


def coco_slots(file: ProposalFile, images: Path | None, dataset: CocoAnnotations) -> list[Slot]:
    slots = _matched(file, images, dataset.names, dataset.source)
    frames = {}  # known only where the turn changes the image's size
    for index, (slot, stated) in enumerate(zip(slots, dataset.sizes, strict=True)):
        size = int(file.widths[slot.position]), int(file.heights[slot.position])
        swaps = file.orientations[slot.position] in TRANSPOSING and size[0] != size[1]
        if swaps and stated in (size, size[::-1]):
            frames[index] = "displayed" if stated == size else "stored"
        elif stated not in (size, (0, 0)) and not file.errors[slot.position]:
            dataset.check_size(dataset[index], *size)
    usual = max(("displayed", "stored"), key=list(frames.values()).count)
    return [
        slot._replace(coco_id=dataset.ids[index], annotated_frame=frames.get(index, usual))
        for index, slot in enumerate(slots)
    ]


def _matched(
    file: ProposalFile, images: Path | None, entries: Sequence[str], source: Path
) -> list[Slot]:
    """A slot for each entry, repeated ones included: a loader that counts lines counts them too."""
    slots = all_slots(file, images)
    found = {slot.name: slot for slot in slots}
    distinct = list(dict.fromkeys(entries))
    if not found.keys() >= set(distinct):
        # With the folder's name in front, "val/1.jpg" does not pass for the 1.jpg of "train".
        paths = [slot.path for slot in slots]
        matches = zip(match_names(paths, distinct, source), slots, strict=True)
        found = {distinct[index]: slot for index, slot in matches if index is not None}
    if missing := [entry for entry in distinct if entry not in found]:
        raise SelsearchError(
            f"{file.path} lacks {len(missing):,} of the {len(distinct):,} images in {source}, "
            f"such as {missing[0][:200]!r}. Add them with `selsearch run`, list fewer or, "
            "if their folder was renamed, give it with --images."
        )
    return [found[entry] for entry in entries]


def _without_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in IMAGE_SUFFIXES else name
