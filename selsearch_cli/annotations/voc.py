"""PASCAL VOC folders, ImageNet's, and the loose folders of XML files that labelling tools write."""

import math
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
from lxml import etree

from selsearch_cli.annotations import shapes
from selsearch_cli.annotations.base import (
    AnnotatedImage,
    AnnotatedObject,
    Annotations,
    Mask,
    Masks,
    cause_of,
)
from selsearch_cli.annotations.frames import is_same_size
from selsearch_cli.annotations.omissions import NO_MASK, UNUSABLE, Omission
from selsearch_cli.errors import MALFORMED, SelsearchError, UsageError
from selsearch_cli.sources.folder import Folder
from selsearch_cli.sources.lists import read_list
from selsearch_cli.sources.matching import match_names, spellings_of_split
from selsearch_cli.sources.names import to_path

VOID = 255
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_IMAGE_FOLDERS = ("JPEGImages", "Images", "Data")  # VOC's, Label Studio's and ImageNet's
_PARSER = etree.XMLParser(
    resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
)

Element = etree._Element
Fields = dict[str, Element]


class VocAnnotations(Annotations):
    """An image's id is the path of its XML file: the `filename` inside is often out of date.

    `split` names a list in ImageSets/Main, one elsewhere in ImageSets, as "Segmentation/val", or a
    subfolder, as Roboflow's "valid". Each XML file is read when its image is asked for.
    """

    ignored_as = "difficult"

    def __init__(self, folder: Path, split: str | None = None) -> None:
        self.path = folder.absolute().parent if folder.name == "Annotations" else folder
        self.class_names = {}
        self._xml_folder = Folder.at(self._subfolder("Annotations"))
        self.image_folder = Folder.at(self._subfolder(*_IMAGE_FOLDERS))
        found, _ = self._xml_folder.walk(is_wanted=lambda name: name.lower().endswith(".xml"))
        self._xml_files = {name[: -len(".xml")]: name for name in found}
        if not self._xml_files:
            raise SelsearchError(f"{folder} has no XML files. Give the folder with Annotations.")
        self.ids = self.names = self._split(split) if split else sorted(self._xml_files)

    def __getitem__(self, index: int) -> AnnotatedImage:
        path = self._xml_folder.locate(self._xml_files[self.names[index]])
        try:
            with open(path, "rb") as file:
                root = etree.fromstring(file.read().removeprefix(BOM_UTF8).lstrip(), _PARSER)
            if _tag(root) != "annotation":
                raise ValueError(f"it starts with <{_tag(root)}>, not <annotation>")
            sides = _fields(_fields(root).get("size"))
            size = round(_number(sides, "width", "0")), round(_number(sides, "height", "0"))
        except (etree.XMLSyntaxError, OSError, *MALFORMED) as error:
            return self._unreadable(index, f"{path}: {cause_of(error)}")
        objects = (one for one in root if _tag(one) == "object")  # their parts have boxes too
        return self._collected(
            index, size, enumerate(objects, 1), partial(_object, size), f"{path}, object"
        )

    def masks(self, image: AnnotatedImage) -> Masks | None:
        path = self.path / "SegmentationObject" / to_path(f"{image.name}.png")
        if not path.is_file():
            return None
        try:
            with PIL.Image.open(path, formats=["PNG"]) as file:
                numbers = np.asarray(file)
        except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
            raise ValueError(f"{path} cannot be read as a mask: {error}") from error
        if image.width and not is_same_size(file.size, (image.width, image.height)):
            raise ValueError(
                f"{path} is {file.width}×{file.height}, not {image.width}×{image.height}"
            )
        n_objects = len(image.boxes) + sum(one.n_objects for one in image.omissions)
        void = numbers == VOID
        if numbers.ndim != 2 or ((numbers > n_objects) & ~void).any():
            raise ValueError(
                f"{path} does not fit its XML file. A mask is a palette PNG in which 0 is "
                f"background, 1 to {n_objects} are the objects in order and {VOID} is void"
            )
        masks = (numbers == number for number in image.outlines)
        return Masks((Mask(one) if one.any() else Omission(NO_MASK) for one in masks), Mask(void))

    def files(self) -> Iterator[Path | str]:
        yield from super().files()
        yield from map(self._xml_folder.locate, self._xml_files.values())
        yield from self.path.glob("ImageSets/*/*.txt")
        yield from self.path.glob("SegmentationObject/*.png")

    def _subfolder(self, *names: str) -> Path:
        there = (self.path / spelling for name in names for spelling in (name, name.lower()))
        return next((folder for folder in there if folder.is_dir()), self.path)

    def _split(self, split: str) -> list[str]:
        lists = self.path / "ImageSets"
        path = lists / f"{split}.txt" if "/" in split else lists / "Main" / f"{split}.txt"
        if path.is_file():
            return self._listed(path)
        for folder in spellings_of_split(split):
            if ids := sorted(one for one in self._xml_files if one.startswith(f"{folder}/")):
                return ids
        splits = {one.stem for one in path.parent.glob("*.txt") if "_" not in one.stem}
        splits |= {one.partition("/")[0] for one in self._xml_files if "/" in one}
        there = ", ".join(sorted(splits)[:20]) or "none"
        raise UsageError(f"There is no {path}, nor such a folder. Splits there: {there}.")

    def _listed(self, path: Path) -> list[str]:
        """ImageNet's lists hold images that have no boxes, and so no XML file."""
        ids = list(dict.fromkeys(read_list(path, self._xml_files.__contains__)))
        known = list(self._xml_files)
        matches = match_names(ids, known, self._xml_folder)
        notes = [
            f"{path} lists {id!r}, which has no XML file in {self._xml_folder}"
            for id, match in zip(ids, matches, strict=True)
            if match is None
        ]
        if 2 * len(notes) > len(ids):
            raise SelsearchError(f"{notes[0]}. A split is UTF-8 text with one image id per line.")
        self.omissions = [Omission(UNUSABLE, 0, note, whole_image=True) for note in notes]
        return [known[index] for index in matches if index is not None]


def _object(size: tuple[int, int], number: int, element: Element) -> AnnotatedObject:
    """VOC counts from 1 and includes the far edge. Tools also write 0."""
    fields = _fields(element)
    corners = _fields(fields.get("bndbox"))
    x0, y0, x1, y1 = (_number(corners, tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if x1 < x0 or y1 < y0:
        raise ValueError("<xmax> is below <xmin>" if x1 < x0 else "<ymax> is below <ymin>")
    degrees = 0.0
    for attribute in map(_fields, fields.get("attributes", ())):  # CVAT's
        if _text(attribute, "name", "") == "rotation":
            degrees = _number(attribute, "value", "0")
    box = shapes.rotated_bounds((max(x0 - 1, 0), max(y0 - 1, 0), x1, y1), degrees, size)
    difficult = _text(fields, "difficult", "").lower()
    if difficult not in _FLAGS:
        raise ValueError(f"<difficult> is {difficult!r}, not 0 or 1")
    return AnnotatedObject(box, _text(fields, "name"), _FLAGS[difficult], outline=number)


def _tag(element: Element) -> str:
    """Without its namespace, in lower case. An entity that is left as it stands has none."""
    tag = element.tag
    return tag.rpartition("}")[2].lower() if isinstance(tag, str) else ""


def _fields(parent: Element | None) -> Fields:
    """The first child of each tag."""
    return {} if parent is None else {_tag(child): child for child in reversed(parent)}


def _text(fields: Fields, tag: str, default: str | None = None) -> str:
    text = (fields[tag].text or "").strip() if tag in fields else ""
    if not text and default is None:
        raise ValueError(f"it has no <{tag}>")
    return text or default or ""


def _number(fields: Fields, tag: str, default: str | None = None) -> float:
    text = _text(fields, tag, default)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ValueError(f"<{tag}> is {text!r}, not a number such as 12 or 12.5")
