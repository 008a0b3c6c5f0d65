"""What each framework's loader reads: its box convention, its name for an image, its layout."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.json_stream import Encoded, Pairs
from selsearch_cli.errors import SelsearchError
from selsearch_cli.export.coco_dataset import CocoDataset
from selsearch_cli.export.containers import (
    CSV,
    CSV_COLUMNS,
    JSON,
    MAT,
    NPYS,
    PICKLE,
    Cells,
    Columns,
    Container,
    spreadsheet_path,
)
from selsearch_cli.export.conversions import exclusive, inclusive, matlab
from selsearch_cli.export.crops import Crops
from selsearch_cli.export.datasets import DatasetFormat
from selsearch_cli.export.slots import Key, Slot
from selsearch_cli.export.yolo import Yolo, YoloSeg
from selsearch_cli.proposals import as_xywh
from selsearch_cli.sources.names import to_path


class Image(NamedTuple):
    """One image's key, and its (n, 4) boxes in the format's convention.

    `labels`, (n,) int, count into the table's categories. Without them, every box has the first.
    """

    key: Key
    boxes: Array
    scores: Array
    confidence: Array | None = None
    labels: Array | None = None

    @property
    def floats(self) -> Array:
        return self.boxes.astype(np.float32)

    @property
    def extras(self) -> tuple[Array, ...]:
        """A column for each of the table's `extras`."""
        return () if self.confidence is None else (self.confidence,)

    @property
    def json(self) -> str:
        return Encoded(f"[{_formatted('[%d,%d,%d,%d]', ',', self.boxes)}]")


class Table(NamedTuple):
    """What is exported. `images` are read as they are asked for."""

    keys: list[Key]
    images: Iterator[Image]
    categories: Sequence[Key]
    has_confidence: bool = False

    @property
    def extras(self) -> tuple[str, ...]:
        """The names of the columns that no loader needs. Formats with room put them last."""
        return ("confidence",) * self.has_confidence


class Format(NamedTuple):
    """`key` is what the loader finds an image by; None means by position. `frame` is the frame of
    the boxes: that of the library that the loader reads with, or "annotated" if it opens no image.
    `needs` names the options that can give the ids or the order. `help` is for --help."""

    convert: Callable[[Array], Array]
    frame: Literal["displayed", "annotated", "pillow", "opencv", "detectron2"]
    key: Callable[[Slot], Key] | None
    needs: str
    container: Container
    layout: Callable[[Table], Any]
    help: str


def _any_id(slot: Slot) -> Key:
    return slot.id


def _number_id(slot: Slot) -> Key:
    if slot.has_coco_id:
        return slot.id
    stem = str(slot.id).rpartition("/")[2]
    if not re.fullmatch(r"[0-9]+(_[0-9]+)?", stem):
        raise SelsearchError(
            f"This format needs a number for each image, and '{stem}' is none. "
            "Give the ids with --coco."
        )
    return int(stem)  # 2008_000001 is 2008000001, as in wetectron


def _folder_and_file(slot: Slot) -> Key:
    if "/" not in slot.path:
        raise SelsearchError("This format needs the name of the images' folder. Give --images.")
    return to_path("/".join(slot.path.split("/")[-2:]))


def _up_to_first_dot(slot: Slot) -> Key:
    return to_path(slot.path.rpartition("/")[2].partition(".")[0])


def _name(slot: Slot) -> Key:
    return slot.name


def _detectron2(table: Table) -> Any:
    rows = ((image.floats, image.scores, *image.extras) for image in table.images)
    others = {"ids": table.keys, "bbox_mode": 0}  # XYXY_ABS
    return Columns(others, ("boxes", "objectness_logits", *table.extras), rows)


def _detectron(table: Table) -> Any:
    rows = ((image.floats, image.scores, *image.extras) for image in table.images)
    return Columns({"indexes": table.keys}, ("boxes", "scores", *table.extras), rows)


def _cells(table: Table) -> Any:
    return Cells("boxes", len(table.keys), (image.boxes for image in table.images))


def _mmdet2(table: Table) -> Any:
    return (np.column_stack([image.floats, image.scores]) for image in table.images)


def _mmdet3(table: Table) -> Any:
    names = "bboxes", "scores", *table.extras
    return Pairs(
        (image.key, dict(zip(names, (image.floats, image.scores, *image.extras), strict=True)))
        for image in table.images
    )


def _detreg(table: Table) -> Any:
    return Pairs((image.key, image.floats) for image in table.images)


def _soco(table: Table) -> Any:
    return Pairs((image.key, image.json) for image in table.images)


def _orl(table: Table) -> Any:
    return Pairs([("bbox", (image.json for image in table.images))])


def _coco(table: Table) -> Iterator[str]:
    categories = np.array(list(map(json.dumps, table.categories)), object)
    end = "".join(f',"{name}":%.4f' for name in table.extras) + "}"
    for image in filter(lambda image: len(image.boxes), table.images):
        category, labels = categories[0].replace("%", "%%"), []
        if image.labels is not None:
            category, labels = "%s", [categories[image.labels]]
        box = ",".join(["%d" if image.boxes.dtype.kind in "iu" else "%.9g"] * 4)
        key = json.dumps(image.key).replace("%", "%%")
        row = f'{{"image_id":{key},"category_id":{category},"bbox":[{box}],"score":%.9g{end}'
        yield Encoded(_formatted(row, ",\n", *labels, image.boxes, image.scores, *image.extras))


def _csv(table: Table) -> Iterator[str]:
    yield ",".join([CSV_COLUMNS, *table.extras]) + "\n"
    for image in table.images:
        name = spreadsheet_path(str(image.key)).replace('"', '""').replace("%", "%%")
        row = f'"{name}",%d,%d,%d,%d,%d,%.9g{",%.4f" * len(table.extras)}\n'
        ranks = np.arange(len(image.boxes))
        yield _formatted(row, "", ranks, image.boxes, image.scores, *image.extras)


def _formatted(row: str, between: str, *columns: Array) -> str:
    """All rows in one `%` operation, which is several times faster than `json` or `csv`."""
    values = np.column_stack([column.astype(object) for column in columns])
    return between.join([row] * len(values)) % tuple(values.ravel().tolist())


EITHER, COCO = "--list or annotations", "--coco"
FORMATS = {
    "detectron2": Format(
        exclusive, "detectron2", _any_id, EITHER, PICKLE, _detectron2, ".pkl, by id"
    ),
    "detectron": Format(
        inclusive, "opencv", _number_id, EITHER, PICKLE, _detectron, ".pkl, by id; also PCL"
    ),
    "wetectron": Format(inclusive, "pillow", _number_id, EITHER, PICKLE, _detectron, ".pkl, by id"),
    "fast-rcnn": Format(matlab, "opencv", None, EITHER, MAT, _cells, ".mat, by position"),
    "mmdet2": Format(exclusive, "opencv", None, EITHER, PICKLE, _mmdet2, ".pkl, by position"),
    "mmdet3": Format(exclusive, "opencv", _folder_and_file, "", PICKLE, _mmdet3, ".pkl, by path"),
    "detreg": Format(exclusive, "pillow", _up_to_first_dot, "", NPYS, _detreg, "folder, by name"),
    "soco": Format(as_xywh, "pillow", _up_to_first_dot, "", JSON, _soco, ".json, by name"),
    "orl": Format(as_xywh, "pillow", None, EITHER, JSON, _orl, ".json, by position"),
    "coco": Format(as_xywh, "annotated", _any_id, COCO, JSON, _coco, ".json, by id"),
    "csv": Format(exclusive, "displayed", _name, "", CSV, _csv, ".csv, by path"),
}
DATASETS: dict[str, type[DatasetFormat]] = {
    "coco-dataset": CocoDataset,
    "yolo": Yolo,
    "yolo-seg": YoloSeg,
    "crops": Crops,
}
