"""COCO JSON files, with boxes and polygon or run-length masks, or with images alone."""

import json
import math
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as run_lengths

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.image_formats import MAX_PIXELS
from selsearch_cli.annotations.base import AnnotatedImage, Annotations, Masks
from selsearch_cli.errors import MALFORMED, SelsearchError, UsageError


class CocoAnnotations(Annotations):
    ignored_as = "crowd"

    def __init__(self, path: Path, split: str | None = None) -> None:
        if split:
            raise UsageError(f"{path} holds one split, so leave out --split.")
        self.path = path
        with self._explained("the file"):
            content = json.loads(path.read_bytes())
            if not isinstance(content, dict) or not content.get("images"):
                raise ValueError("it lists no 'images'. Give annotations, not results")
        with self._explained("an image"):
            images = content["images"]
            self.ids = [_id(image["id"]) for image in images]
            self.names = [_file_name(image) for image in images]
            self._sizes = [
                (round(float(image.get("width") or 0)), round(float(image.get("height") or 0)))
                for image in images
            ]
            # Tools mix 7 and "7".
            self._objects: dict[str, list[Any]] = {str(id): [] for id in self.ids}
            if len(self._objects) < len(self.ids):
                repeated = Counter(map(str, self.ids)).most_common(1)[0][0]
                raise ValueError(f"its id {repeated} is also another image's")
        with self._explained("a category"):
            listed = content.get("categories") or []
            self.category_ids = [_id(one["id"]) for one in listed]
            self._classes = {str(_id(one["id"])): str(one["name"]).strip() for one in listed}
        with self._explained("an annotation"):
            annotations = content.get("annotations") or []
            # A subset is often made by shortening the list of images alone.
            for one in annotations:
                self._objects.get(str(_id(one["image_id"])), []).append(one)
            if annotations and all(
                max(map(float, one.get("bbox") or [2])) <= 1 for one in annotations
            ):
                raise ValueError("every 'bbox' lies within 0 to 1. Give x, y, w, h in pixels")

    def __getitem__(self, index: int) -> AnnotatedImage:
        objects = self._objects[str(self.ids[index])]
        with self._explained(f"an annotation of {self.names[index]}"):
            boxes = np.array([self._box(one, index) for one in objects]).reshape(-1, 4)
            categories = [str(_id(one["category_id"])) for one in objects]
            crowd = np.array([_is_crowd(one.get("iscrowd")) for one in objects], bool)
            stated = np.array([one.get("area") or 0 for one in objects], np.float64)
        classes = tuple(self._classes.get(category, category) for category in categories)
        return AnnotatedImage(
            index, self.names[index], *self._sizes[index], boxes, classes, crowd, stated
        )

    def stated_size(self, index: int) -> tuple[int, int]:
        return self._sizes[index]

    def masks(self, image: AnnotatedImage) -> Masks | None:
        objects = self._objects[str(self.ids[image.index])]
        if objects and not any(one.get("segmentation") for one in objects):
            return None
        return Masks((self._mask(one, image.index) for one in objects), None)

    def _box(self, annotation: Any, index: int) -> list[float]:
        given = annotation.get("bbox")
        if not given and (encoded := self._encoded_mask(annotation, index)):
            given = run_lengths.toBbox(encoded).tolist()
        if not isinstance(given, list) or len(given) != 4:
            raise ValueError("its 'bbox' is not x, y, w, h")
        x, y, width, height = map(float, given)
        if not math.isfinite(x + y + width + height):
            raise ValueError(f"its 'bbox' is {given}")
        # A box that was dragged leftwards or upwards has a negative side.
        return [x + min(width, 0), y + min(height, 0), x + max(width, 0), y + max(height, 0)]

    def _mask(self, annotation: Any, index: int) -> Array | None:
        with self._explained(f"a mask of {self.names[index]}"), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools' own, on NumPy 2
            encoded = self._encoded_mask(annotation, index)
            return run_lengths.decode(encoded).view(bool) if encoded else None

    def _encoded_mask(self, annotation: Any, index: int) -> Any:
        given = annotation.get("segmentation")
        if not given:
            return None
        width, height = self._sizes[index]
        if min(width, height) <= 0 or width * height > MAX_PIXELS:
            raise ValueError(f"masks need the image's true size, not {width}×{height}")
        if isinstance(given, dict):
            if given["size"] != [height, width]:
                raise ValueError(f"its 'size' is {given['size']}, not [{height}, {width}]")
            if isinstance(given["counts"], str):
                return given
            if sum(given["counts"]) != width * height:
                raise ValueError("its 'counts' do not add up to the image's area")
            return run_lengths.frPyObjects(given, height, width)
        polygons = given if isinstance(given[0], list) else [given]
        outlines = [np.array(polygon, np.float64).ravel() for polygon in polygons]
        outlines = [outline for outline in outlines if len(outline) >= 6]
        # pycocotools walks each edge in memory, so a stray vertex could exhaust it.
        if not all((abs(outline) <= 10 * max(width, height)).all() for outline in outlines):
            raise ValueError("a polygon has a point far outside the image")
        if not outlines:
            return None
        return run_lengths.merge(run_lengths.frPyObjects(outlines, height, width))

    @contextmanager
    def _explained(self, part: str) -> Iterator[None]:
        try:
            yield
        except MALFORMED as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise SelsearchError(
                f"{self.path} is not usable COCO JSON. In {part}: {cause}."
            ) from error


def _id(given: Any) -> int | str:
    """A file that passed through a data frame has 7.0 for 7."""
    if isinstance(given, float) and given.is_integer():
        return int(given)
    if not isinstance(given, int | str):
        raise ValueError(f"the id {given!r} is neither a whole number nor text")
    return given


def _file_name(image: Any) -> str:
    if "file_name" not in image and "coco_url" in image:  # as in LVIS
        return "/".join(image["coco_url"].split("/")[-2:])
    return str(image["file_name"])


def _is_crowd(flag: Any) -> bool:
    return bool(int(flag or 0))
