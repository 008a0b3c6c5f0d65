"""YOLO data sets: a data.yaml as Ultralytics reads it, or a Darknet folder.

Each image has a text file with a line for each object: its class number, then its centre and size
or its polygon, in shares of the image's sides. An image without such a file has no objects.
"""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from selsearch_cli.annotations import shapes
from selsearch_cli.annotations.base import (
    AnnotatedImage,
    AnnotatedObject,
    Annotations,
    Mask,
    Masks,
    cause_of,
)
from selsearch_cli.annotations.frames import DISPLAYED
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.sources.folder import Folder, absolute
from selsearch_cli.sources.lists import read_list
from selsearch_cli.sources.matching import spellings_of_split, split_of
from selsearch_cli.sources.names import is_image, stem_of, to_name, to_path

log = logging.getLogger(__name__)

MAX_YAML_BYTES = 4 << 20
_SPLITS = ("train", "val", "valid", "validation", "minival", "test")
_CLASS_FILES = ("*.names", "classes.txt", "_darknet.labels")  # Darknet's, labelImg's, Roboflow's
_NO_LABELS = re.compile(rf"(readme.*|classes|licen[cs]e|{'|'.join(_SPLITS)})\.txt", re.IGNORECASE)
_OVERHANG = 0.5  # the corners of a turned box may lie outside the image, but not by more


class YoloAnnotations(Annotations):
    """`split` is a key of data.yaml, or in a Darknet folder a subfolder or a list, as val.txt."""

    usual_frame = DISPLAYED
    states_sizes = False

    def __init__(self, path: Path, split: str | None = None) -> None:
        self.path = path
        self._yaml = _yaml_in(path) if path.is_dir() else path
        self._settings = _read_yaml(self._yaml) if self._yaml else {}
        self._root = absolute(self._yaml.parent if self._yaml else path)
        self._places = self._listed_places(split) if self._yaml else self._darknet_places(split)
        images = sorted(set(chain.from_iterable(map(self._images_in, self._places))))
        self._label_files = list(map(_label_file, images))
        first_label = next(filter(None, self._label_files), None)
        if first_label is None:
            raise SelsearchError(
                f"{path} leads to no YOLO labels. Those of images/a.jpg are in labels/a.txt or "
                "images/a.txt. Give the data.yaml, or the folder that holds both."
            )
        self.image_folder = Folder.at(os.path.commonpath(set(map(os.path.dirname, images))))
        start = os.path.join(str(self.image_folder), "")
        self.names = [to_name(image.removeprefix(start)) for image in images]
        self.ids = list(map(stem_of, self.names))
        near = [Path(first_label).parent, self._root]
        while near[-1].name.lower() in ("images", "labels", *_SPLITS):
            near.append(near[-1].parent)
        self._class_file = next(
            (file for one in near for name in _CLASS_FILES for file in sorted(one.glob(name))), None
        )
        self.class_names = self._read_class_names()
        self.category_ids = [int(number) for number in self.class_names if number.isdecimal()]

    def __getitem__(self, index: int) -> AnnotatedImage:
        path = self._label_files[index]
        try:
            lines = Path(path).read_text("utf-8-sig").splitlines() if path else []
        except (OSError, UnicodeError) as error:
            return self._unreadable(index, f"{path}: {cause_of(error)}")
        rows = ((number, line.partition("#")[0].split()) for number, line in enumerate(lines, 1))
        records = ((number, words) for number, words in rows if words)
        return self._collected(index, (0, 0), records, self._object, f"{path}, line")

    def stated_size(self, index: int) -> tuple[int, int]:
        return 0, 0

    def masks(self, image: AnnotatedImage) -> Masks | None:
        def draw(number: int) -> Mask | None:
            size = image.width, image.height
            return shapes.polygon_mask([image.outlines[number] * size], *size)

        return shapes.masks_of(image, draw, self._label_files[image.index] or "")

    def files(self) -> Iterator[Path | str]:
        yield from filter(None, (self._yaml, self._class_file, *self._places, *self._label_files))
        if self.image_folder:
            yield from map(self.image_folder.locate, self.names)

    def _object(self, _number: int, words: list[str]) -> AnnotatedObject:
        try:
            category, *numbers = map(float, words)
        except ValueError:
            raise ValueError(f"{' '.join(words)[:60]!r} is not a row of numbers") from None
        if category < 0 or not category.is_integer():
            raise ValueError(f"its class is {words[0]}, not a number from 0")
        if len(numbers) < 4:
            raise ValueError(f"it has {len(words)} numbers, not the five of: class x y w h")
        # A pose's keypoints follow its box, and a prediction ends with its confidence.
        numbers = numbers[: 4 if "kpt_shape" in self._settings else len(numbers) // 2 * 2]
        if not all(-_OVERHANG <= number <= 1 + _OVERHANG for number in numbers):
            raise ValueError("its numbers are not shares of the image's sides, from 0 to 1")
        polygon = None
        if len(numbers) == 4:
            x, y, width, height = numbers
            box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        else:
            xs, ys, polygon = numbers[::2], numbers[1::2], np.reshape(numbers, (-1, 2))
            box = [min(xs), min(ys), max(xs), max(ys)]
        box = [min(max(edge, 0), 1) for edge in box]
        return AnnotatedObject(box, self.class_of(int(category)), outline=polygon, relative=True)

    def _listed_places(self, split: str | None) -> list[Path]:
        """The folders and lists that data.yaml names. Its `path` is often another machine's."""
        stated = _as_path(self._settings.get("path"))
        roots = [self._root / stated, self._root, self._root / stated.name]
        roots += [stated] * bool(stated.name)  # from the working folder, as Ultralytics tries too
        keys = [key for key in _SPLITS if _entries(self._settings.get(key))]
        if split:
            given = [key for key in spellings_of_split(split) if _entries(self._settings.get(key))]
            if not given:
                raise UsageError(f"{self._yaml} has no split {split!r}. It has: {', '.join(keys)}.")
            keys = given[:1]
        places, missing = [], []
        for key in keys:
            for entry in _entries(self._settings[key]):
                if found := next(filter(_is_there, _readings(entry, roots)), None):
                    places.append(found)
                else:
                    missing.append(f"{self._yaml} has '{key}: {entry}', which is not there")
        if missing and (split or not places):
            raise SelsearchError(f"{missing[0]}. Correct it, or the file's 'path'.")
        for note in missing:
            log.warning("%s.", note)
        return places or self._darknet_places(None)

    def _darknet_places(self, split: str | None) -> list[Path]:
        if not split:
            return [self._root / "images" if _is_there(self._root / "images") else self._root]
        for name in spellings_of_split(split):
            for place in (f"{name}.txt", f"images/{name}", name):
                if _is_there(self._root / place):
                    return [self._root / place]
        raise UsageError(f"{self} has no split {split!r}: no such folder, and no {split}.txt.")

    def _images_in(self, place: Path) -> list[str]:
        """The images' paths. Where only labels came along, those that the images would have."""
        if place.is_file():
            roots = [place.parent, self._root]
            return [_listed_image(entry, roots) for entry in read_list(place, is_image)]
        for folder in (place, Path(_swapped(str(place), "labels", "images"))):
            if folder.is_dir() and (images := _walk(folder, is_image)):
                return images
        apart = Path(_swapped(str(place), "images", "labels"))
        folder = apart if apart.is_dir() else place
        labels = _walk(folder, lambda name: name.endswith(".txt") and not _NO_LABELS.match(name))
        return [_swapped(label, "labels", "images").removesuffix(".txt") for label in labels]

    def _read_class_names(self) -> dict[str, str]:
        names = self._settings.get("names")
        if not isinstance(names, list | dict) and self._class_file:
            names = self._class_file.read_text("utf-8-sig", "backslashreplace").strip().splitlines()
        numbered = enumerate(names) if isinstance(names, list) else ()
        pairs = names.items() if isinstance(names, dict) else numbered
        return {str(key): name.strip() for key, name in pairs if isinstance(name, str) and name}


def _yaml_in(folder: Path) -> Path | None:
    usual = (folder / name for name in ("data.yaml", "data.yml", "dataset.yaml"))
    return next(filter(Path.is_file, usual), None)


def _read_yaml(path: Path) -> dict[str, Any]:
    """All values stay text, so that a class may be called "no" or "007"."""
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise ValueError(f"it is over {MAX_YAML_BYTES >> 20} MB")
        settings = yaml.load(path.read_bytes(), yaml.BaseLoader)
        if not isinstance(settings, dict) or not settings.keys() & {"names", *_SPLITS}:
            raise ValueError("it has none of 'train', 'val' and 'names'")
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise SelsearchError(
            f"{path} is not a YOLO data.yaml: {cause}. Give one, or the data set's folder."
        ) from error
    return settings


def _entries(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [one for one in values if isinstance(one, str) and one not in ("", "null", "~")]


def _as_path(value: Any) -> Path:
    return Path(next(iter(_entries(value)), "").replace("\\", "/"))


def _readings(entry: str, roots: Sequence[Path]) -> Iterator[Path]:
    """Where a path may lead. Roboflow writes ../valid/images for valid/images, and paths from
    other machines have more folders in front. The last that names a split is never dropped."""
    parts = _as_path(entry).parts
    for start, part in enumerate(parts or [""]):
        for root in roots:
            yield Path(os.path.abspath(root.joinpath(*parts[start:])))
        if split_of([part]) and not any(split_of([later]) for later in parts[start + 1 :]):
            return


def _is_there(place: Path) -> bool:
    return os.path.exists(place) or os.path.isdir(_swapped(str(place), "images", "labels"))


def _listed_image(entry: str, roots: Sequence[Path]) -> str:
    paths = map(str, _readings(to_path(entry), roots))
    found = (path for path in paths if os.path.isfile(path) or _label_file(path))
    return next(found, os.path.abspath(roots[0] / to_path(entry)))


def _walk(folder: Path, is_wanted: Callable[[str], bool]) -> list[str]:
    source = Folder.at(folder)
    return list(map(source.locate, source.walk(is_wanted=is_wanted)[0]))


def _swapped(path: str, old: str, new: str) -> str:
    """The path with its last folder called `old` renamed."""
    return f"/{new}/".join(f"{path}/".rsplit(f"/{old}/", 1)).removesuffix("/")


def _label_file(image: str) -> str | None:
    beside = f"{stem_of(image)}.txt"
    apart = (_swapped(beside, folder, "labels") for folder in ("images", "JPEGImages"))
    return next(filter(os.path.isfile, dict.fromkeys((*apart, beside))), None)
