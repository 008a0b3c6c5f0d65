"""COCO instances: one JSON file about the images where they lie, or a folder with copies too."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.files import atomic_write
from selsearch_cli._support.guard import Input, Kind, check_output
from selsearch_cli._support.json_stream import Encoded, Pairs, write_json
from selsearch_cli.errors import UsageError
from selsearch_cli.export.datasets import DatasetFormat, Entry, Objects, Written
from selsearch_cli.proposals import as_xywh
from selsearch_cli.search.regions import Patch
from selsearch_cli.sources.containers import possible_containers
from selsearch_cli.sources.names import to_path

log = logging.getLogger(__name__)

MASKS = ("polygons", "rle", "none")
# Datumaro takes the task and the subset from these names.
_INDEX, _IMAGES = "annotations/instances_default.json", "images/default"
_MARK = b"\t \n"  # white space that tells our data sets from people's annotations


@dataclass
class CocoDataset(DatasetFormat):
    """`masks` is one of `MASKS`; by default polygons, if there are regions to make them from."""

    masks: str | None = None
    help = "NAME.json, or a folder with the images too: boxes and masks"

    @property
    def reads_images(self) -> bool:
        return not self._is_one_file

    @property
    def uses_masks(self) -> bool:
        return self.masks != "none"

    def plan(self, entries: Sequence[Entry], has_masks: bool) -> None:
        if self.masks not in (None, *MASKS):
            raise UsageError(f"--masks is {self.masks!r}; give one of {', '.join(MASKS)}.")
        if self.masks is None and not has_masks:
            log.info("There are no regions, so the data set has boxes and no masks.")
            self.masks = "none"
        if self.uses_masks and not has_masks:
            raise UsageError("Masks come from the regions. Search again without --no-regions.")
        members = (entry.name for entry in entries if possible_containers(entry.name))
        if self._is_one_file and (member := next(members, None)):
            log.warning(
                "A loader of COCO files cannot open an image in a container, such as %s. "
                "For copies of the images, give a folder as the output.", member,
            )  # fmt: skip

    def destination(
        self, inputs: Sequence[Input], overwrite: bool, stems: set[str]
    ) -> AbstractContextManager[Path]:
        if not self._is_one_file:
            return super().destination(inputs, overwrite, stems)
        check_output(self.output, Kind.starting_with("a data set", _MARK), inputs, overwrite)
        return atomic_write(self.output)

    def one_image(self, entry: Entry, objects: Objects) -> Written:
        original, files = objects.original, {}
        image = {"id": entry.id, "width": original.width, "height": original.height}
        if self._is_one_file:
            image["file_name"] = to_path(entry.name)
        else:
            suffix, contents = original.portable()
            image |= {"file_name": entry.stem + suffix, "original_name": entry.name}
            files[f"{_IMAGES}/{entry.stem}{suffix}"] = contents
        annotations = [
            json.dumps({"image_id": entry.id, **one}, separators=(",", ":"))
            for one in self._annotations(objects)
        ]
        is_turned = self._is_one_file and original.orientation != 1
        return Written(files.items(), (json.dumps(image), annotations, is_turned))

    def write_index(self, notes: Iterator[tuple[Entry, Any]], draft: Path) -> None:
        """The images follow the annotations, as only then is it known which have succeeded."""
        images, turned, ids = [], [], count(1)

        def annotations() -> Iterator[Encoded]:
            for entry, (image, own, is_turned) in notes:
                images.append(Encoded(image))
                turned.extend([entry.name] * is_turned)
                yield from (Encoded(f'{{"id":{next(ids)},{one[1:]}') for one in own)

        categories = [
            {"id": id, "name": name, "supercategory": ""} for id, name in enumerate(self.classes, 1)
        ]
        parts = {
            "info": {"description": "Made by selsearch. No person has checked these labels."},
            "licenses": [],
            "categories": categories,
            "annotations": annotations(),
            "images": iter(images),
        }
        path = draft if self._is_one_file else draft / _INDEX
        path.parent.mkdir(exist_ok=True)
        write_json(path, Pairs(parts.items()), _MARK)
        if turned:
            log.warning(
                "%s of these images, such as %s, are turned by EXIF, and so are their boxes. Some "
                "loaders ignore EXIF. For upright copies, give a folder as the output.",
                f"{len(turned):,}", turned[0],
            )  # fmt: skip

    @property
    def _is_one_file(self) -> bool:
        return self.output.suffix.lower() == ".json"

    def _annotations(self, objects: Objects) -> Iterator[dict[str, Any]]:
        numbers = {"score": objects.scores, "confidence": objects.confidence}
        for row, (x, y, width, height) in enumerate(as_xywh(objects.boxes).tolist()):
            yield {
                "category_id": int(objects.labels[row]) + 1,
                "bbox": [x, y, width, height],
                "area": width * height,
                "iscrowd": 0,
                **{
                    key: round(float(values[row]), 6)
                    for key, values in numbers.items()
                    if values is not None
                },
                **(self._mask(objects, objects.boxes[row]) if self.uses_masks else {}),
            }

    def _mask(self, objects: Objects, box: Array) -> dict[str, Any]:
        from selsearch_cli.masks.patches import run_lengths
        from selsearch_cli.masks.polygons import polygons_of  # these load OpenCV and numba

        assert objects.segment
        mask, width, height = objects.segment(box), objects.original.width, objects.original.height
        segmentation: Any
        if self.masks == "rle":
            x0, y0 = box[:2].tolist()
            patch = Patch(mask, y0, x0, (height, width), (0, 0, width, height))
            segmentation = run_lengths(patch, width, height)
        else:
            segmentation = [(piece + box[:2]).ravel().tolist() for piece in polygons_of(mask)]
        return {"area": int(np.count_nonzero(mask)), "segmentation": segmentation}
