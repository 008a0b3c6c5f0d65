"""What `parts eval` measures localisation against: true boxes from a CSV file."""

import csv
import logging
import re
from pathlib import Path

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parts.examples import Examples
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.matching import find_entries

log = logging.getLogger(__name__)

COLUMNS = ("file", "x0", "y0", "x1", "y1")
MAX_BYTES = 64 << 20
_OVERHANG = 0.25  # of the image's side; a box further out was drawn on another image


def read_boxes(path: Path, images: Listing) -> dict[str, list[float]]:
    """The true boxes of those images that have one, by name."""
    listed, names = _parse(path), images.names
    positions, rows = find_entries(images, list(listed), path), list(listed.values())
    boxes = {names[position]: rows[index] for index, position in positions.items()}
    if not boxes:
        raise SelsearchError(f"{path} has no box. Give one line per image under the header.")
    log.info("%s of the %s object images have a box.", f"{len(boxes):,}", f"{len(names):,}")
    return boxes


def true_boxes_of(examples: Examples, boxes: dict[str, list[float]]) -> Array:
    """(N, 4): each object image's box, or NaN."""
    rows = np.array([boxes.get(name, [np.nan] * 4) for name in examples.object_images.names])
    sizes = np.tile(examples.objects.full_sizes, 2)
    for index in np.flatnonzero((np.abs(rows / sizes - 0.5) > 0.5 + _OVERHANG).any(1)):
        name = examples.object_images.names[int(index)]
        raise SelsearchError(
            f"The true box of {name}, {rows[index].tolist()}, lies outside its "
            f"{sizes[index, 0]}×{sizes[index, 1]} pixels. Give boxes for the images at this size."
        )
    return rows


def _parse(path: Path) -> dict[str, list[float]]:
    """Columns may come in any order, and others are ignored."""
    if path.stat().st_size > MAX_BYTES:
        raise SelsearchError(f"{path} is over {MAX_BYTES >> 20} MB. List only the object images.")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
        # The header is the first line that names a corner, and it shows the separator.
        top = next((i for i, line in enumerate(lines) if re.search(r"(?i)\bx0\b", line)), 0)
        separator = max(",;\t", key="".join(lines[top : top + 1]).count)
        reader = csv.reader(lines[top:], delimiter=separator, skipinitialspace=True)
        rows = [(top + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except (UnicodeError, csv.Error) as error:
        raise SelsearchError(f"{path} cannot be read ({error}). Save it as UTF-8 CSV.") from error
    header = [cell.lower() for cell in rows[0][1]] if rows else []
    if any(header.count(column) != 1 for column in COLUMNS):
        raise SelsearchError(f"{path} needs a header that names each of {','.join(COLUMNS)} once.")

    boxes: dict[str, list[float]] = {}
    for line, cells in rows[1:]:
        if not any(cells):
            continue
        try:
            name, *corners = (cells[header.index(column)] for column in COLUMNS)
            x0, y0, x1, y1 = box = list(map(float, corners))
        except IndexError, ValueError:
            name = ""
        if not name or any(cells[len(header) :]) or not np.isfinite(box).all():
            problem = f"is not a name and four plain numbers: {separator.join(cells)[:100]!r}"
        elif x1 <= x0 or y1 <= y0:
            problem = "has an empty box. Give corners, not a width and a height"
        elif boxes.setdefault(name, box) != box:
            problem = f"gives {name} a second box. Keep one box per image"
        else:
            continue
        raise SelsearchError(f"{path}, line {line} {problem}.")
    return boxes
