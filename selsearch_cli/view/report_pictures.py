"""The report's pictures: a sample of images with their boxes, and close-ups of missed objects.

Only the pixels are drawn here. The page lays boxes and masks over them.
"""

import base64
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from selsearch_cli._support.arrays import Array
from selsearch_cli.boxes import suppress
from selsearch_cli.errors import SelsearchError
from selsearch_cli.evaluation.matches import MIN_OVERLAP
from selsearch_cli.evaluation.scores import Scores
from selsearch_cli.masks.polygons import rings_of
from selsearch_cli.proposals import Proposals, confidence_steps
from selsearch_cli.search.regions import Window
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.view import windows
from selsearch_cli.view.drawing import Canvas

GALLERY_PICTURES, GALLERY_SIDE = 12, 1100
SMALL_SIDE = 400  # the page magnifies a smaller picture, and with it the faults of its coding
MOST_BOXES = 1000  # per picture
# A mask takes over a millisecond, so only the first boxes get one, and the first distinct ones.
FIRST_MASKS, DISTINCT_MASKS, DISTINCT_OVERLAP = 50, 100, 0.3
CROWDED_SIDE = 1 / 24  # an image whose typical box is a smaller share of it gets a close-up
CLOSE_UP_BOXES, SMALLEST_CLOSE_UP = 10, 160  # across it: in typical boxes, and in pixels
MISSES, MISS_SIDE = 6, 400  # per size of object


@dataclass
class View:
    """Part of an image, reduced to at most `side` pixels. `Photos.draw` sets `url`."""

    window: Window
    side: int
    url: str = ""

    @property
    def zoom(self) -> float:
        x0, y0, x1, y1 = self.window
        return self.side / max(x1 - x0, y1 - y0)

    @property
    def shape(self) -> float:
        """Width over height on the page, where a sliver gets margins."""
        x0, y0, x1, y1 = self.window
        return round(min(max((x1 - x0) / (y1 - y0), 0.6), 3), 3)


class Photos:
    """The pixels of all views. They are all asked for first, so that each image is read once.

    The views of an image that is gone get no `url`, and the reason joins `absent`.
    """

    def __init__(self, file: ProposalFile) -> None:
        self._file = file
        self._views: dict[str, list[View]] = defaultdict(list)
        self.absent: list[str] = []

    def view(self, name: str, window: Window, side: int) -> View:
        x0, y0, x1, y1 = window
        self._views[name].append(View(window, min(side, max(x1 - x0, y1 - y0))))
        return self._views[name][-1]

    def draw(self) -> None:
        for name in sorted(self._views):
            try:
                self._draw(name)
            except SelsearchError as error:
                self.absent.append(str(error))

    def _draw(self, name: str) -> None:
        position, views = self._file.find(name), self._views[name]
        size = int(self._file.widths[position]), int(self._file.heights[position])
        image = self._file.image(name, max(view.zoom for view in views))
        for view in views:
            picture = Canvas(image, view.side, view.window, size).picture
            quality = 90 if view.side < SMALL_SIDE else 75
            view.url = data_url(picture, "webp", quality=quality, method=2)


def data_url(picture: Image.Image, kind: str, **options: Any) -> str:
    data = io.BytesIO()
    picture.save(data, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def gallery(file: ProposalFile, positions: Iterable[int], photos: Photos) -> list[dict[str, Any]]:
    """The first of these images, as many as there is room for, in the file's order."""
    images, room = {}, GALLERY_PICTURES
    for position in positions:
        name, found = file.names[position], file.read(position)
        parts = list(_parts(found))
        room -= len(parts)
        if room < 0:
            break
        pictures = [
            {
                "view": photos.view(name, window, GALLERY_SIDE),
                "count": len(rows),
                "data": _box_data(found, rows[:MOST_BOXES]),
            }
            for window, rows in parts
        ]
        size = f"{found.width}×{found.height}"
        images[position] = {"name": name, "size": size, "pictures": pictures}
    return [images[position] for position in sorted(images)]


def _parts(found: Proposals) -> Iterator[tuple[Window, Array]]:
    """The whole image and, if its boxes are too small to see so, its busiest part.

    Each comes with the rows of the boxes in it.
    """
    whole = 0, 0, found.width, found.height
    yield whole, np.arange(len(found))
    typical = windows.typical_side(found.boxes[:MOST_BOXES])
    if typical < CROWDED_SIDE * max(found.width, found.height):
        width = max(CLOSE_UP_BOXES * typical, SMALLEST_CLOSE_UP)
        part = windows.busiest(found.boxes, (width, 3 / 4 * width), found.width, found.height)
        if part != whole:
            yield part, np.flatnonzero(windows.mostly_inside(found.boxes, part))


def _box_data(found: Proposals, rows: Array) -> dict[str, Any]:
    """What report.js draws. A mask is an SVG path that starts from its box's corner."""
    boxes, confidence, masks = found.boxes[rows], found.confidence, {}
    if found.config.regions:
        distinct = suppress(boxes, DISTINCT_OVERLAP, DISTINCT_MASKS).tolist()
        for index in {*range(len(boxes))[:FIRST_MASKS], *distinct}:
            masks[index] = _path(found.segment(boxes[index], crop=True))
    return {
        "area": found.width * found.height,
        "side": windows.typical_side(boxes[:FIRST_MASKS]) if len(boxes) else 0,
        "boxes": boxes.tolist(),
        "confidence": None if confidence is None else confidence_steps(confidence[rows]).tolist(),
        "masks": masks,
    }


def _path(mask: Array) -> str:
    path = ""
    for rings in rings_of(mask):
        for ring in rings:
            steps = " ".join(map(str, np.diff(ring, axis=0).ravel().tolist())).replace(" -", "-")
            path += "M{} {}l{}z".format(*ring[0], steps or "0 0")
    return path


def misses_by_size(
    file: ProposalFile, scores: Scores, photos: Photos, random: np.random.Generator
) -> dict[str, dict[str, Any]]:
    """For each size that occurs, the number of missed objects and close-ups of the worst."""
    return {
        size: {
            "n_missed": int((scores.best[objects] < MIN_OVERLAP).sum()),
            "pictures": [
                _miss(file, scores, index, photos)
                for index in _worst_first(scores, objects, random)
            ],
        }
        for size, objects in scores.by_size().items()
    }


def _worst_first(scores: Scores, chosen: Array, random: np.random.Generator) -> list[int]:
    """The missed objects at random, taking the images in turns; then the others by overlap.

    The least overlaps would be no sample of the misses: they all belong to the smallest specks.
    """
    objects = np.flatnonzero(chosen & (scores.n_proposals[scores.image] > 0))
    is_missed = scores.best[objects] < MIN_OVERLAP
    missed, found = random.permutation(objects[is_missed]), objects[~is_missed]
    by_image = np.argsort(scores.image[missed], kind="stable")
    images = scores.image[missed[by_image]]
    turn = np.arange(len(images)) - images.searchsorted(images)
    missed = missed[by_image[np.lexsort((by_image, turn))]]
    found = found[np.argsort(scores.best[found], kind="stable")]
    return np.concatenate([missed, found])[:MISSES].tolist()


def _miss(file: ProposalFile, scores: Scores, index: int, photos: Photos) -> dict[str, Any]:
    name, box, overlap = scores.names[scores.image[index]], scores.boxes[index], scores.best[index]
    found = file[name]
    return {
        "name": name,
        "label": str(scores.classes[index]),
        "size": "{:.0f}×{:.0f}".format(*box[2:] - box[:2]),
        "overlap": overlap,
        "is_missed": overlap < MIN_OVERLAP,
        "box": box.tolist(),
        "best_box": scores.best_boxes[index].tolist() if overlap else None,
        "view": photos.view(name, windows.around(box, found.width, found.height), MISS_SIDE),
    }
