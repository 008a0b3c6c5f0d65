"""PASCAL VOC folders, and the loose folders of such XML files that labelling tools write."""

import math
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import PIL.Image

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage, Annotations, Masks
from selsearch_cli.annotations.pairing import check_size
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.sources.folder import Folder
from selsearch_cli.sources.listing import Listing, list_images
from selsearch_cli.sources.lists import read_list
from selsearch_cli.sources.matching import match_names
from selsearch_cli.sources.names import to_path

VOID = 255
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocAnnotations(Annotations):
    """An image's id is the path of its XML file: the `filename` inside is often out of date.

    `split` names a list in ImageSets/Main, or one elsewhere in ImageSets, as "Segmentation/val".
    Each XML file is read when its image is asked for.
    """

    ignored_as = "difficult"

    def __init__(self, folder: Path, split: str | None = None) -> None:
        self.path = folder.absolute().parent if folder.name == "Annotations" else folder
        self._xml_folder = Folder.at(self._subfolder("Annotations"))
        found, _ = self._xml_folder.walk(is_wanted=lambda name: name.lower().endswith(".xml"))
        self._xml_files = {name[: -len(".xml")]: name for name in found}
        if not self._xml_files:
            raise SelsearchError(f"{folder} has no XML files. Give the folder with Annotations.")
        self.ids = self.names = self._split(split) if split else sorted(self._xml_files)

    def __getitem__(self, index: int) -> AnnotatedImage:
        path = Path(self._xml_folder.locate(self._xml_files[self.names[index]]))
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
            index, self.names[index], width, height, boxes, classes, ignored, np.zeros(len(boxes))
        )

    def masks(self, image: AnnotatedImage) -> Masks | None:
        path = self.path / "SegmentationObject" / to_path(f"{image.name}.png")
        if not path.is_file():
            return None
        try:
            with PIL.Image.open(path, formats=["PNG"]) as file:
                numbers = np.asarray(file)
        except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
            raise SelsearchError(f"{path} cannot be read as a mask: {error}") from error
        check_size(image, *file.size, self, what=f"its mask, {path},")
        void = numbers == VOID
        if numbers.ndim != 2 or ((numbers > len(image.boxes)) & ~void).any():
            raise SelsearchError(
                f"{path} does not fit its XML file. A mask is a palette PNG in which 0 is "
                f"background, 1 to {len(image.boxes)} are the objects in order and {VOID} is void."
            )
        masks = (numbers == number for number in range(1, len(image.boxes) + 1))
        return Masks((mask if mask.any() else None for mask in masks), void)

    def images(self) -> Listing:
        """They lie in JPEGImages, or else beside the XML files."""
        return list_images([self._subfolder("JPEGImages")])

    def files(self) -> Iterator[Path | str]:
        yield from map(self._xml_folder.locate, self._xml_files.values())
        yield from self.path.glob("ImageSets/*/*.txt")
        with suppress(SelsearchError):  # there may be none
            yield from map(str, self.images())
        yield from self.path.glob("SegmentationObject/*.png")

    def _subfolder(self, name: str) -> Path:
        there = (self.path / spelling for spelling in (name, name.lower()))
        return next((folder for folder in there if folder.is_dir()), self.path)

    def _split(self, split: str) -> list[str]:
        lists = self.path / "ImageSets"
        path = lists / f"{split}.txt" if "/" in split else lists / "Main" / f"{split}.txt"
        if not path.is_file():
            stems = sorted(one.stem for one in path.parent.glob("*.txt") if "_" not in one.stem)
            raise UsageError(f"There is no {path}. Splits there: {', '.join(stems) or 'none'}.")
        ids = list(dict.fromkeys(read_list(path, self._xml_files.__contains__)))
        known = list(self._xml_files)
        matches = match_names(ids, known, self._xml_folder)
        if None in matches:
            raise SelsearchError(
                f"{path} lists {ids[matches.index(None)]!r}, which has no XML file in "
                f"{self._xml_folder}. A split is UTF-8 text with one image id a line."
            )
        return [known[index] for index in matches if index is not None]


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
