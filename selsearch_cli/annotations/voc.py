"""PASCAL VOC folders, and the loose folders of such XML files that labelling tools write."""

import math
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import PIL.Image

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage, Dataset, Masks
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.images import IMAGE_SUFFIXES
from selsearch_cli.sources.matching import match_names

VOID = 255
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocAnnotations(Dataset):
    """An image's id is the path of its XML file: the `filename` inside is often out of date.

    `split` names a list in ImageSets/Main, or one elsewhere in ImageSets, as "Segmentation/val".
    Each XML file is read when its image is asked for.
    """

    ignored_as = "difficult"

    def __init__(self, folder: Path, split: str | None = None) -> None:
        self.source = folder.absolute().parent if folder.name == "Annotations" else folder
        self._xml_folder = self._subfolder("Annotations")
        self._xml_files = dict(_files(self._xml_folder, frozenset([".xml"])))
        if not self._xml_files:
            raise SelsearchError(f"{folder} has no XML files. Give the folder with Annotations.")
        self.ids = self.names = self._split(split) if split else sorted(self._xml_files)

    def __getitem__(self, index: int) -> AnnotatedImage:
        path = self._xml_folder / self._xml_files[self.names[index]]
        try:
            root = ElementTree.fromstring(path.read_bytes().removeprefix(BOM_UTF8).lstrip())
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2].lower()
            if root.tag != "annotation":
                raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
            size = root.find("size")
            width, height = (round(_number(size, side, "0")) for side in ("width", "height"))
            objects = root.findall("object")  # not their parts, which have boxes too
            boxes = np.array([_box(one.find("bndbox")) for one in objects]).reshape(-1, 4)
            classes = tuple(_text(one, "name") for one in objects)
            ignored = np.array([_is_difficult(one) for one in objects], bool)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise SelsearchError(f"{path} is not a usable VOC annotation: {error}.") from error
        return AnnotatedImage(
            index, self.ids[index], width, height, boxes, classes, ignored, np.zeros(len(boxes))
        )

    def masks(self, image: AnnotatedImage) -> Masks | None:
        path = self.source / "SegmentationObject" / f"{image.id}.png"
        if not path.is_file():
            return None
        try:
            with PIL.Image.open(path, formats=["PNG"]) as file:
                numbers = np.asarray(file)
        except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
            raise SelsearchError(f"{path} cannot be read as a mask: {error}") from error
        self.check_size(image, *file.size, what=f"its mask, {path},")
        void = numbers == VOID
        if numbers.ndim != 2 or ((numbers > len(image.boxes)) & ~void).any():
            raise SelsearchError(
                f"{path} does not fit its XML file. A mask is a palette PNG in which 0 is "
                f"background, 1 to {len(image.boxes)} are the objects in order and {VOID} is void."
            )
        masks = (numbers == number for number in range(1, len(image.boxes) + 1))
        return Masks((mask if mask.any() else None for mask in masks), void)

    def image_path(self, index: int) -> Path:
        """The image file, which lies in JPEGImages or else beside its XML file."""
        folder, name = self._subfolder("JPEGImages"), self.names[index]
        if name not in self._image_files:
            raise SelsearchError(f"{folder} has no image for {name}.xml. Add it, or use a split.")
        return folder / self._image_files[name]

    @cached_property
    def _image_files(self) -> dict[str, str]:
        return dict(_files(self._subfolder("JPEGImages"), IMAGE_SUFFIXES))

    def _subfolder(self, name: str) -> Path:
        there = (self.source / spelling for spelling in (name, name.lower()))
        return next((folder for folder in there if folder.is_dir()), self.source)

    def _split(self, split: str) -> list[str]:
        lists = self.source / "ImageSets"
        path = lists / f"{split}.txt" if "/" in split else lists / "Main" / f"{split}.txt"
        if not path.is_file():
            stems = sorted(one.stem for one in path.parent.glob("*.txt") if "_" not in one.stem)
            raise UsageError(f"There is no {path}. Splits there: {', '.join(stems) or 'none'}.")
        text = path.read_text("utf-8-sig", "surrogateescape")
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        # VOC's lists for one class end each line with a label.
        ids = [one if one in self._xml_files else re.sub(r"\s+-?\d+$", "", one) for one in lines]
        ids = list(dict.fromkeys(ids))
        if not ids:
            raise SelsearchError(f"{path} lists no images. Choose another split.")
        known = list(self._xml_files)
        matches = match_names(ids, known, self._xml_folder)
        if None in matches:
            raise SelsearchError(
                f"{path} lists {ids[matches.index(None)]!r}, which has no XML file in "
                f"{self._xml_folder}. A split is UTF-8 text with one image id a line."
            )
        return [known[index] for index in matches if index is not None]


def _files(folder: Path, suffixes: frozenset[str]) -> Iterator[tuple[str, str]]:
    """The relative path of each such file that is not hidden, without and with its suffix."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in sorted(names):
            stem, suffix = os.path.splitext(name)
            if suffix.lower() in suffixes and not name.startswith("."):
                yield prefix + stem, prefix + name


def _text(parent: ElementTree.Element | None, tag: str, default: str | None = None) -> str:
    text = "" if parent is None else (parent.findtext(tag) or "").strip()
    if not text and default is None:
        raise ValueError(f"an object has no <{tag}>")
    return text or default or ""


def _number(parent: ElementTree.Element | None, tag: str, default: str | None = None) -> float:
    text = _text(parent, tag, default)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ValueError(f"<{tag}> is {text!r}, not a number such as 12 or 12.5")


def _box(corners: ElementTree.Element | None) -> Array:
    """VOC counts from 1 and includes the far edge. Tools also write 0, and swap the corners."""
    x0, x1 = sorted(_number(corners, tag) for tag in ("xmin", "xmax"))
    y0, y1 = sorted(_number(corners, tag) for tag in ("ymin", "ymax"))
    return np.maximum([x0 - 1, y0 - 1, x1, y1], 0)


def _is_difficult(one: ElementTree.Element) -> bool:
    text = _text(one, "difficult", "").lower()
    if text not in _FLAGS:
        raise ValueError(f"<difficult> is {text!r}, not 0 or 1")
    return _FLAGS[text]
