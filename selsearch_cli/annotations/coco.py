"""COCO JSON files, with boxes and polygon or run-length masks, or with images alone."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations import shapes
from selsearch_cli.annotations.base import (
    AnnotatedImage,
    AnnotatedObject,
    Annotations,
    Mask,
    Masks,
    cause_of,
)
from selsearch_cli.annotations.frames import DISPLAYED, is_same_size
from selsearch_cli.annotations.omissions import NO_IMAGE, UNUSABLE, Omission
from selsearch_cli.errors import MALFORMED, SelsearchError, UsageError
from selsearch_cli.sources.folder import Folder

_NAME_OF_2014 = re.compile(r"COCO_[a-z]+2014_\d{12}\.jpg")
_PROBES = 5  # images that are looked for in a folder


class CocoAnnotations(Annotations):
    def __init__(self, path: Path, split: str | None = None) -> None:
        if split:
            raise UsageError(f"{path} holds one split, so leave out --split.")
        self.path = path
        self.omissions: list[Omission] = []
        try:
            content = json.loads(path.read_bytes())
            if not isinstance(content, dict) or not content.get("images"):
                raise ValueError("it lists no 'images'. Give annotations, not results")
            self._read_images(content["images"])
            self._read_categories(content.get("categories") or [])
            self._sort_annotations(content.get("annotations") or [])
        except MALFORMED as error:
            raise SelsearchError(f"{path} is not usable COCO JSON: {cause_of(error)}.") from error
        info = content.get("info")
        self._by_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
        self.makers_frame = DISPLAYED if self._by_label_studio else None

    def __getitem__(self, index: int) -> AnnotatedImage:
        size, key = self._sizes[index], str(self.ids[index])
        records = ((one.get("id", n), one) for n, one in enumerate(self._objects[key], 1))
        place = f"{self.path}, {self.names[index]}"
        image = self._collected(
            index, size, records, partial(self._object, size), f"{place}, annotation"
        )
        if key in self._shared_ids:
            return image.left_out(UNUSABLE, f"{place}: its id {key} is also another image's")
        return image

    def other_names(self) -> Sequence[str]:
        return super().other_names() if self._names_in_urls == self.names else self._names_in_urls

    def stated_size(self, index: int) -> tuple[int, int]:
        return self._sizes[index]

    def masks(self, image: AnnotatedImage) -> Masks | None:
        def draw(number: int) -> Mask | None:
            size = image.width, image.height
            scale = np.divide(size, self._sizes[image.index]) if image.relative[number] else 1
            return mask_of(image.outlines[number], size, scale)

        return shapes.masks_of(image, draw, f"{self.path}, {image.name}")

    @cached_property
    def image_folder(self) -> Folder | None:  # type: ignore[override]
        """Beside the file as Roboflow and Label Studio put them, or as COCO and CVAT do."""
        here, subset = self.path.absolute().parent, self.path.stem.rpartition("_")[2]
        places = [here, here / "images", here / subset]
        if here.name.lower() == "annotations":
            places += [here.parent / one for one in (subset, f"images/{subset}", "images", "")]
        probes = self.names[:: 1 + len(self) // _PROBES]
        for folder in map(Folder.at, places):
            with suppress(SelsearchError, ValueError):
                if any(map(folder.find, probes)):
                    return folder
        return None

    def files(self) -> Iterator[Path | str]:
        """It walks no folder, as the one that holds the file may hold much else."""
        yield self.path
        if self.image_folder:
            yield from map(self.image_folder.locate, self.names)

    def _read_images(self, images: list[Any]) -> None:
        rows = []
        for number, image in enumerate(images, 1):
            try:
                size = round(float(image.get("width") or 0)), round(float(image.get("height") or 0))
                rows.append((read_id(image["id"]), *_file_names(image), size))
            except MALFORMED as error:
                note = f"{self.path}, image {number}: {cause_of(error)}"
                self.omissions.append(Omission(UNUSABLE, 0, note, whole_image=True))
        if len(self.omissions) > len(rows):
            raise ValueError(f"most images cannot be used, as in {self.omissions[0].note}")
        self.ids, self.names, self._names_in_urls, self._sizes = map(list, zip(*rows, strict=True))
        first_names: dict[str, str] = {}  # by id as text, since tools mix 7 and "7"
        self._shared_ids = {
            key
            for key, name in zip(map(str, self.ids), self.names, strict=True)
            if first_names.setdefault(key, name) != name
        }
        self._objects: dict[str, list[Any]] = {key: [] for key in first_names}

    def _read_categories(self, categories: list[Any]) -> None:
        self.category_ids, self.class_names = [], {}
        for one in categories:
            with suppress(*MALFORMED):  # its objects then go by its id
                self.category_ids.append(category := read_id(one["id"]))
                name = "" if one["name"] is None else str(one["name"]).strip()
                self.class_names[str(category)] = name or str(category)

    def _sort_annotations(self, annotations: list[Any]) -> None:
        strays: list[Any] = []  # a subset is often made by shortening the list of images alone
        n_unusable = 0
        for number, one in enumerate(annotations, 1):
            try:
                self._objects.get(str(read_id(one["image_id"])), strays).append(one)
            except MALFORMED as error:
                note = f"{self.path}, annotation number {number}: {cause_of(error)}"
                self.omissions.append(Omission(UNUSABLE, 1, note))
                n_unusable += 1
        if 2 * n_unusable > len(annotations):
            raise ValueError(f"most annotations cannot be used, as in {self.omissions[-1].note}")
        self.omissions.append(Omission(NO_IMAGE, len(strays)))
        if annotations and all(map(_is_in_shares, annotations)):
            raise ValueError("every 'bbox' lies within 0 to 1. Give x, y, w, h in pixels")

    def _object(self, size: tuple[int, int], _number: Any, record: Any) -> AnnotatedObject:
        outline, given = record.get("segmentation") or None, record.get("bbox")
        box: Any
        if not given and outline and (mask := mask_of(outline, size)):
            box = shapes.bounds_of(mask)
        elif isinstance(given, list) and len(given) == 4:
            x, y, width, height = map(float, given)
            # A box that was dragged leftwards or upwards has a negative side.
            box = x + min(width, 0), y + min(height, 0), x + max(width, 0), y + max(height, 0)
            if not outline and isinstance(attributes := record.get("attributes"), dict):
                box = shapes.rotated_bounds(box, float(attributes.get("rotation") or 0), size)
        else:
            raise ValueError("its 'bbox' is not x, y, w, h")
        # Label Studio multiplies a polygon's shares of the displayed image by the size that it
        # states, which may be the stored one.
        relative = self._by_label_studio and isinstance(outline, list) and all(size)
        return AnnotatedObject(
            np.divide(box, size * 2) if relative else box,
            self.class_of(read_id(record["category_id"])),
            bool(int(record.get("iscrowd") or 0)),
            float(record.get("area") or 0),
            outline,
            relative,
        )


def read_id(given: Any) -> int | str:
    """An id in COCO JSON. A file that passed through a data frame has 7.0 for 7."""
    if isinstance(given, int | str):
        return given
    if isinstance(given, float) and given.is_integer():
        return int(given)
    raise ValueError(f"the id {given!r} is neither a whole number nor text")


def _file_names(image: Any) -> tuple[str, str]:
    """An image's name, and another. LVIS 1.0 has only a URL. Version 0.5 has the name of 2014
    too, though its images are those of 2017."""
    in_url = "/".join(str(image.get("coco_url") or "").split("/")[-2:])
    name = in_url if in_url and "file_name" not in image else str(image["file_name"])
    return name, in_url if in_url and _NAME_OF_2014.fullmatch(name) else name


def _is_in_shares(annotation: Any) -> bool:
    with suppress(*MALFORMED):
        return max(map(float, annotation["bbox"])) <= 1
    return False


def mask_of(outline: Any, size: tuple[int, int], scale: Array | float = 1) -> Mask | None:
    """The mask of a "segmentation" in an image of this width and height, which may be 0."""
    if isinstance(outline, dict):
        height, width = map(int, outline["size"])
        if all(size) and not is_same_size((width, height), size):
            raise ValueError(f"its 'size' is {outline['size']}, not {list(size[::-1])}")
        return shapes.run_length_mask(outline["counts"], width, height)
    polygons = outline if isinstance(outline[0], list) else [outline]
    numbers = [np.array(polygon, np.float64).ravel() for polygon in polygons]
    points = [one[: len(one) // 2 * 2].reshape(-1, 2) * scale for one in numbers]
    return shapes.polygon_mask(points, *size)
