"""`show`: one picture of one stored image."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from selsearch_cli.annotations.base import AnnotatedImage, Annotations
from selsearch_cli.annotations.omissions import LeftOut
from selsearch_cli.annotations.pairing import joined, pair
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.sources.matching import match_entries
from selsearch_cli.sources.names import to_name
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.view import pictures, windows
from selsearch_cli.view.drawing import check_picture, save_picture

log = logging.getLogger(__name__)

BOXES, MASKS = 20, 12


def show(
    file: ProposalFile,
    name: str,
    output: str | Path,
    *,
    min_confidence: float | None = None,
    max_overlap: float | None = None,
    max_area: float | None = None,
    top: int | None = None,
    window: str | Sequence[float] | None = None,
    outlines: bool = False,
    masks: bool = False,
    levels: bool = False,
    hierarchy: int | None = None,
    annotations: Annotations | None = None,
    overwrite: bool = False,
) -> None:
    """Draw one image with its boxes, its regions or a hierarchy, as ``selsearch show`` does.

    Parameters
    ----------
    file : ProposalFile
        From `open_proposals`.
    name : str
        The image's stored name, with or without its suffix, or its path.
    output : path
        The picture to write: PNG, JPEG or WebP.
    window : (4,) sequence, optional
        Show only this part, at full size: x0, y0, x1, y1.
    annotations : Annotations, optional
        Draw each object with its best box.
    min_confidence, max_overlap, max_area, top : optional
        As for `Proposals.select`.
    outlines, masks, levels, hierarchy, overwrite : optional
        As the command's options.

    Examples
    --------
    >>> from selsearch_cli import open_proposals
    >>> with open_proposals("proposals.h5") as file:
    ...     show(file, "trips/0001", "boxes.png", top=5)
    """
    output, levels = Path(output), levels or hierarchy is not None
    if outlines + masks + levels + bool(annotations) > 1:
        raise UsageError(
            "Choose one kind of picture: --outlines, --masks, --levels or annotations."
        )
    name, position = _find(file, name)
    check_picture(output, [file.path, file.source_path(name), file, annotations], overwrite)
    found = stored = file.read(position)
    if found.error:
        raise SelsearchError(f"{name} failed, so it has no boxes: {found.error}")
    part = None if window is None else windows.checked_window(window, found.width, found.height)
    if top is None and not annotations:
        top = MASKS if masks else BOXES if min_confidence is None else None
    select = partial(
        found.select, min_confidence=min_confidence, max_overlap=max_overlap, max_area=max_area
    )
    if part and not annotations:
        found = select()
        found = found[windows.mostly_inside(found.boxes, part)].select(top)
    else:
        found = select(top)
    if not len(found) and not levels:
        log.warning("No box passes the selection%s.", " inside the window" if part else "")
    image = file.image(name, pictures.least_scale(found, bool(part or masks or levels)))
    if annotations:
        objects = _objects(file, position, annotations)
        picture = pictures.best_boxes_picture(image, found, objects.counted(), part)
    elif levels:
        picture = pictures.levels_picture(image, found, hierarchy, part)
    elif masks:
        picture = pictures.masks_picture(image, found, part)
    elif outlines:
        picture = pictures.outlines_picture(image, stored, found.boxes, part)
    else:
        picture = pictures.boxes_picture(image, found, part)
    save_picture(output, picture)


def _find(file: ProposalFile, typed: str) -> tuple[str, int]:
    for name in (typed, to_name(typed)):
        if (position := file.find(name)) is not None:
            return name, position
    for position in match_entries(file, [typed], "the command").values():
        return file.names[position], position
    stem = Path(typed).stem.lower()
    similar = [name for name in file.names if stem in name.lower()]
    examples = ", ".join((similar or file.names)[:3]) or "nothing"
    raise SelsearchError(f"{file} has no image '{typed}'. It has, for example, {examples}.")


def _objects(file: ProposalFile, position: int, annotations: Annotations) -> AnnotatedImage:
    records = pair(file, annotations).records_of(position)
    if not records:
        name = file.names[position]
        raise SelsearchError(f"{annotations} does not annotate {name}. Choose another.")
    if left_out := LeftOut(annotations, records, elsewhere=False).checked():
        log.info("%s", left_out)
    return joined(records)
