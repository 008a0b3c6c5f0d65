"""Drawing on images: boxes, masks and ellipses, sheets of pictures, and saving them."""

import copy
import logging
import math
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFont

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.guard import Input, Kind, check_output
from selsearch_cli._support.text import printable
from selsearch_cli.errors import UsageError
from selsearch_cli.search.regions import Window
from selsearch_cli.view.windows import typical_side

log = logging.getLogger(__name__)

type Colour = tuple[int, int, int]

GREEN: Colour = (0, 230, 118)
RED: Colour = (255, 61, 61)
BLUE: Colour = (68, 138, 255)
WHITE: Colour = (255, 255, 255)
BLACK: Colour = (0, 0, 0)
PALETTE: tuple[Colour, ...] = (
    (255, 214, 0), (0, 229, 255), (255, 64, 160), GREEN, (255, 145, 0),
    (179, 136, 255), RED, BLUE, (198, 255, 0), WHITE,
)  # fmt: skip
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_SOFTWARE = "selsearch"  # in the EXIF data, so that our pictures can be told from users' photos
_GAP, _CAPTION_HEIGHT, _FONT_SIZE = 6, 22, 14
_SIDE_PER_LINE = 16  # pixels of a box's shorter side for each pixel of its line's width
_TINY_SIDE = 8  # in the picture's pixels; a smaller box is outlined from outside
_SMALL_BOX = 4  # in font sizes; no label may cover a box with a shorter side
_MANY_BOXES = 100  # more are all drawn with thin lines
_LABELS_PER_CORNER = 8


def colour(index: int) -> Colour:
    return PALETTE[index % len(PALETTE)]


class Canvas:
    """A copy of an (h, w, 3) uint8 RGB image to draw on, scaled so that its longer side is `side`.

    It shows `window`, by default all of the image. All coordinates are in the pixels of the image
    as it was given or, if it was decoded at a reduced size, of its `full_size`. The result is
    `picture`.
    """

    def __init__(
        self,
        image: Array,
        side: int | None = None,
        window: Window | None = None,
        full_size: tuple[int, int] | None = None,
    ) -> None:
        full_size = full_size or (image.shape[1], image.shape[0])
        x0, y0, x1, y1 = self.window = window or (0, 0, *full_size)
        width, height = x1 - x0, y1 - y0
        self.zoom = side / max(width, height) if side else 1
        size = max(1, round(width * self.zoom)), max(1, round(height * self.zoom))
        # OpenCV reads the pixels where they lie. Pillow would first copy them all.
        scales = np.tile(np.divide(image.shape[1::-1], full_size), 2)
        left, top, right, bottom = np.rint(scales * self.window).astype(int)
        shown = image[top:bottom, left:right]
        how = cv2.INTER_AREA if self.zoom < scales[0] else cv2.INTER_CUBIC
        self.picture = Image.fromarray(cv2.resize(shown, size, interpolation=how))
        self._zooms = np.divide(size, (width, height))
        self._line = min(max(2, round(max(size) / 400)), 4)
        self._pen = ImageDraw.Draw(self.picture)
        self._taken = np.zeros(size[::-1], bool)  # by labels and small boxes

    def copy(self) -> Canvas:
        twin = copy.copy(self)
        twin.picture = self.picture.copy()
        twin._pen = ImageDraw.Draw(twin.picture)
        twin._taken = self._taken.copy()
        return twin

    def boxes(
        self, boxes: Array, labels: Sequence[str] = (), colours: Colour | Sequence[Colour] = PALETTE
    ) -> Canvas:
        """Outline (n, 4) boxes, the first on top, in one colour or in several by turns.

        A label is left out if it would hide an earlier one, or a small box drawn so far.
        """
        corners = np.rint(self._placed(np.reshape(boxes, (-1, 2)))).astype(int).reshape(-1, 4)
        palette = list(map(tuple, np.reshape(colours, (-1, 3)).tolist()))
        # Labels grow with the picture, unless its boxes are small.
        size = round(np.clip(min(max(self.picture.size) / 55, typical_side(corners) / 5), 12, 24))
        widest = self._line if len(corners) <= _MANY_BOXES else self._line // 2
        for index in reversed(range(len(corners))):
            x0, y0, x1, y1 = corners[index].tolist()
            shorter = min(x1 - x0, y1 - y0)
            if shorter < _TINY_SIDE:
                x0, y0, x1, y1 = x0 - 1, y0 - 1, x1 + 1, y1 + 1
            if shorter < _SMALL_BOX * size:
                self._taken[max(y0, 0) : max(y1, 0), max(x0, 0) : max(x1, 0)] = True
            line = min(max(shorter // _SIDE_PER_LINE, 1), widest)
            ink = palette[index % len(palette)]
            self._pen.rectangle((x0, y0, x1 - 1, y1 - 1), outline=ink, width=line)
        for index, text in enumerate(labels):
            if text:
                ink = palette[index % len(palette)]
                self._label(printable(text), size, corners[index].tolist(), ink)
        return self

    def mask(
        self, mask: Array, ink: Colour = PALETTE[0], dim: bool = False, box: Array | None = None
    ) -> Canvas:
        """Outline a bool mask, of any size, and tint it or, with `dim`, darken all else.

        The mask stands for `box`, by default all that the canvas shows.
        """
        placed = self._placed(np.reshape(self.window if box is None else box, (2, 2)))
        x0, y0, x1, y1 = np.rint(placed).astype(int).ravel().tolist()
        size = max(x1 - x0, 1), max(y1 - y0, 1)
        inside = cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
        if dim:
            self.picture.paste(BLACK, (x0, y0), Image.fromarray((1 - inside) * np.uint8(170)))
        else:
            self.picture.paste(ink, (x0, y0), Image.fromarray(inside * np.uint8(70)))
        line = min(max(min(size) // _SIDE_PER_LINE, 1), self._line)
        core = cv2.erode(inside, np.ones((3, 3), np.uint8), iterations=line, borderValue=0)
        self.picture.paste(ink, (x0, y0), Image.fromarray(inside > core))
        return self

    def segments(self, labels: Array) -> Canvas:
        """Fill each region of a label map, of any size, with its mean colour, and outline it."""
        labels = cv2.resize(
            labels.astype(np.int32), self.picture.size, interpolation=cv2.INTER_NEAREST_EXACT
        )
        flat, pixels = labels.ravel().astype(np.intp), np.asarray(self.picture).reshape(-1, 3)
        sums = np.stack([np.bincount(flat, channel) for channel in pixels.T], axis=1)
        filled = np.rint(sums / np.bincount(flat).clip(1)[:, None]).astype(np.uint8)[labels]
        filled[:, 1:][labels[:, 1:] != labels[:, :-1]] = WHITE
        filled[1:][labels[1:] != labels[:-1]] = WHITE
        self.picture.paste(Image.fromarray(filled))
        return self

    def ellipse(
        self, centre: Sequence[float] | Array, radii: float | Array, ink: Colour, angle: float = 0
    ) -> Canvas:
        """Outline a circle, or an ellipse whose first radius lies `angle` radians from x to y."""
        turn = np.linspace(0, 2 * np.pi, 65)
        points = np.stack([np.cos(turn), np.sin(turn)], axis=1) * radii
        cos, sin = math.cos(angle), math.sin(angle)
        points = self._placed(points @ np.array([[cos, sin], [-sin, cos]]) + centre)
        self._pen.line(points.ravel().tolist(), fill=ink, width=self._line, joint="curve")
        return self

    def _placed(self, points: Array) -> Array:
        """(n, 2) points of the image, in the picture's pixels."""
        return (points - self.window[:2]) * self._zooms

    def _label(self, text: str, size: int, box: Sequence[int], ink: Colour) -> None:
        """Write in the first free place: down a large box's left side, or else beside the box."""
        font = _font(size)
        width, height = math.ceil(font.getlength(text)) + 6, size + 4
        x0, y0, x1, y1 = box
        inside = range(max(y0, 0), y1 - height, height)[:_LABELS_PER_CORNER]
        beside = [(x0, y0 - height - 1), (x0, y1 + 1), (x1 + 1, y0), (x0 - width - 1, y0)]
        for x, y in [(x0, y) for y in inside] + beside:
            x = max(0, min(x, self.picture.width - width))
            y = max(0, min(y, self.picture.height - height))
            place = self._taken[y : y + height, x : x + width]
            if not place.any():
                place[:] = True
                self._pen.rectangle((x, y, x + width - 1, y + height - 1), fill=ink)
                self._pen.text((x + 3, y + height / 2), text, fill=BLACK, font=font, anchor="lm")
                return


def contact_sheet(
    pictures: Sequence[Image.Image], captions: Sequence[str] = (), columns: int | None = None
) -> Image.Image:
    """One or more pictures, unscaled, in a grid that is read row by row."""
    columns = min(columns or math.ceil(math.sqrt(len(pictures))), len(pictures))
    rows = math.ceil(len(pictures) / columns)
    width = max(picture.width for picture in pictures)
    height = max(picture.height for picture in pictures)
    step_x, step_y = width + _GAP, height + _GAP + _CAPTION_HEIGHT * bool(captions)
    sheet = Image.new("RGB", (columns * step_x + _GAP, rows * step_y + _GAP), WHITE)
    pen = ImageDraw.Draw(sheet)
    for index, picture in enumerate(pictures):
        x, y = _GAP + index % columns * step_x, _GAP + index // columns * step_y
        sheet.paste(picture, (x + (width - picture.width) // 2, y + (height - picture.height) // 2))
        if captions:
            place = x + width / 2, y + height + _CAPTION_HEIGHT / 2
            pen.text(
                place, printable(captions[index]), fill=BLACK, font=_font(_FONT_SIZE), anchor="mm"
            )
    return sheet


def check_picture(path: Path | None, inputs: Iterable[Input], overwrite: bool) -> None:
    """Refuse an unknown suffix, and what the guard refuses. Call it before the work."""
    if path and path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path}: end the name of a picture with one of {', '.join(SUFFIXES)}.")
    if path:
        check_output(path, Kind("a picture", _drawn_by_us), inputs, overwrite)


def save_picture(path: Path, picture: Image.Image) -> None:
    """Write a picture, whole or not at all, in the format that its suffix names."""
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _SOFTWARE
    kind = Image.registered_extensions()[path.suffix.lower()]
    with atomic_write(path) as draft:
        # Without chroma subsampling, thin coloured lines stay sharp in a JPEG.
        picture.save(draft, kind, exif=exif, quality=85, subsampling=0, compress_level=3)
    log.info("Wrote %s.", path)


def _drawn_by_us(path: Path) -> bool:
    try:
        with Image.open(path) as existing:
            return bool(existing.getexif().get(ExifTags.Base.Software) == _SOFTWARE)
    except OSError, ValueError, Image.DecompressionBombError:
        return False


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib  # for its font: Pillow's own has no accented letters

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
