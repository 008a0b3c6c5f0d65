"""Which stored images an export holds, in which order and under which ids."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from selsearch_cli.annotations.base import Annotations
from selsearch_cli.annotations.coco import CocoAnnotations
from selsearch_cli.annotations.pairing import Pairing, pair
from selsearch_cli.errors import SelsearchError
from selsearch_cli.sources.lists import read_list
from selsearch_cli.sources.matching import find_entries, recogniser_of
from selsearch_cli.sources.names import stem_of
from selsearch_cli.store.reader import ProposalFile

type Key = int | str


class Slot(NamedTuple):
    """The stored image at `position`. `path` is its name after that of the image folder.

    `id` is its id in the annotations, or its line in a list without the suffix. `annotated_frame`
    is "stored" if the annotations describe its pixels as they are before their EXIF turn.
    `problem` says why its boxes do not fit the annotations, if they do not.
    """

    position: int
    name: str
    path: str
    id: Key = ""
    has_coco_id: bool = False
    annotated_frame: str = "displayed"
    problem: str = ""


def slots_of(
    file: ProposalFile, annotations: Annotations | None, image_list: Path | None
) -> list[Slot]:
    """Those of the annotations or the list, in their order, or else all. Given both, those in both.

    A repeated line gets a slot too, as a loader that counts lines counts it.
    """
    folder = file.source.location.rpartition("/")[2] + "/" if file.source else ""
    slots = [Slot(position, name, folder + name) for position, name in enumerate(file.names)]
    if image_list:
        entries = read_list(image_list, recogniser_of(file))
        listed = find_entries(file, entries, image_list, "list fewer")
        if not annotations:
            return [slots[place]._replace(id=stem_of(entries[i])) for i, place in listed.items()]
    if not annotations:
        return slots
    for omission in annotations.omissions:
        if omission.whole_image and not image_list:
            raise SelsearchError(
                f"{omission.note}. Leaving it out would shift the images after it. Correct it, or "
                "choose the images with --list."
            )
    pairing = pair(file, annotations, "" if image_list else "choose among them with --list")
    positions = pairing.positions
    if image_list:
        wanted = set(listed.values())
        positions = {index: place for index, place in positions.items() if place in wanted}
        if unannotated := wanted.difference(positions.values()):
            raise SelsearchError(
                f"{image_list} lists {file.names[min(unannotated)]}, "
                f"which has no id in {annotations}."
            )
    problems = _other_sizes(pairing, positions)
    has_coco_id = isinstance(annotations, CocoAnnotations)
    return [
        slots[place]._replace(
            id=annotations.ids[index],
            has_coco_id=has_coco_id,
            annotated_frame=pairing.frame(index),
            problem=problems.get(index, ""),
        )
        for index, place in positions.items()
    ]


def _other_sizes(pairing: Pairing, indices: Collection[int]) -> dict[int, str]:
    """What is wrong with each record that states another size. It is an error if most do."""
    problems = {index: problem for index in indices if (problem := pairing.misfit(index))}
    if 2 * len(problems) > len(indices):
        raise SelsearchError(
            f"{next(iter(problems.values()))}. {len(problems):,} of {len(indices):,} images are "
            "of another size. Use the images that were annotated, or correct the annotations."
        )
    return problems
