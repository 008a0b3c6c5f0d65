"""Ultralytics' layout: `data.yaml`, and an image and a label file in `train` or `val`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from selsearch_cli._support.arrays import Array
from selsearch_cli.errors import UsageError
from selsearch_cli.export.datasets import DatasetFormat, Entry, Objects, Written, name_hash

_DRAWS = 10_000


@dataclass
class Yolo(DatasetFormat):
    """`val_share` of the images are for validation. An image's name decides, so that it stays in
    its split as the data set grows."""

    val_share: float = 0.1
    help = "folder with data.yaml: images and boxes"

    def plan(self, entries: Sequence[Entry], has_masks: bool) -> None:
        if not 0 <= self.val_share < 1:
            raise UsageError(f"--val-share is {self.val_share}; give at least 0 and less than 1.")
        draws = sorted(map(_draw, entries))
        self._val_below = self.val_share
        # Each split of a new data set gets an image, if there are two.
        if self.val_share and not any(self._other_images({entry.stem for entry in entries})):
            self._val_below = min(max(self.val_share, draws[0] + 0.5 / _DRAWS), draws[-1])

    def one_image(self, entry: Entry, objects: Objects) -> Written:
        split = "val" if _draw(entry) < self._val_below else "train"
        image, size = objects.original.portable(), (objects.original.width, objects.original.height)
        decimals = len(str(max(size))) + 2  # a hundredth of a pixel
        lines = (
            f"{label}{_numbers(points / size, decimals)}\n"
            for label, points in zip(objects.labels.tolist(), self._points(objects), strict=True)
        )
        files = {
            f"images/{split}/{entry.stem}{image.suffix}": image.contents,
            f"labels/{split}/{entry.stem}.txt": "".join(lines).encode(),
        }
        return Written(files.items(), split)

    def write_index(self, notes: Iterator[tuple[Entry, Any]], draft: Path) -> None:
        """Without a `path`, Ultralytics starts from the file's folder, which can therefore move."""
        stems, splits = set(), set()
        for entry, split in notes:
            stems.add(entry.stem)
            splits.add(split)
        splits.update(path.parent.name for path in self._other_images(stems))
        data = {
            # Both keys are required, so an empty split borrows the other's images.
            **{key: f"images/{key if key in splits else min(splits)}" for key in ("train", "val")},
            "names": dict(enumerate(self.classes)),
        }
        (draft / "data.yaml").write_text(yaml.safe_dump(data, sort_keys=False))

    def _other_images(self, stems: set[str]) -> Iterator[Path]:
        """The images in the output that are not those of `stems`."""
        for split in ("train", "val"):
            yield from (
                one for one in self.output.glob(f"images/{split}/*") if one.stem not in stems
            )

    def _points(self, objects: Objects) -> Iterator[Array]:
        """Each object's numbers as (k, 2) pairs of x and y, in pixels."""
        size = objects.original.width, objects.original.height
        for start, end in objects.boxes.reshape(-1, 2, 2).clip(0, size):
            yield np.array([(start + end) / 2, end - start])


@dataclass
class YoloSeg(Yolo):
    help = "the same, with an outline for each box"

    @property
    def uses_masks(self) -> bool:
        return True

    def plan(self, entries: Sequence[Entry], has_masks: bool) -> None:
        if not has_masks:
            raise UsageError(
                "Outlines come from the regions, and there are none. "
                "Search again without --no-regions, or export boxes with --format yolo."
            )
        super().plan(entries, has_masks)

    def _points(self, objects: Objects) -> Iterator[Array]:
        """An object has one polygon, so its pieces are joined as its holes are."""
        from selsearch_cli.masks.polygons import joined, polygons_of  # loads OpenCV

        assert objects.segment
        for box in objects.boxes:
            yield joined(polygons_of(objects.segment(box))) + box[:2]


def _numbers(values: Array, decimals: int) -> str:
    """Without exponents, which Datumaro refuses. Without trailing zeros too, so that other labels
    seldom have the same length: some versions of Ultralytics know their cache by that alone."""
    text = f" %.{decimals}f" * values.size % tuple(values.flat)
    return re.sub(r"(?<=\d)0+\b(?!\.)", "", text)


def _draw(entry: Entry) -> float:
    return name_hash(entry.name) % _DRAWS / _DRAWS
