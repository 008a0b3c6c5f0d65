"""Annotated images, each with its file and its candidate boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage, Dataset
from selsearch_cli.annotations.opening import open_dataset
from selsearch_cli.annotations.voc import VocAnnotations
from selsearch_cli.api import propose
from selsearch_cli.detector.config import DetectorConfig
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.images import read_image
from selsearch_cli.sources.listing import list_images
from selsearch_cli.store.reader import ProposalFile


class Sample(NamedTuple):
    name: str
    path: Path
    objects: AnnotatedImage | None
    position: int | None  # in the file of stored proposals


@dataclass(frozen=True)
class Loader:
    """Reads a sample in a worker. Boxes come from `stored`, or else from the config's search."""

    config: DetectorConfig
    stored: ProposalFile | None

    def __call__(self, sample: Sample) -> tuple[Array, Array]:
        """(h, w, 3) pixels and (n, 4) boxes."""
        pixels = read_image(sample.path).pixels
        height, width = pixels.shape[:2]
        if objects := sample.objects:
            _check_size(
                sample, "annotated", objects.width or width, objects.height or height, pixels
            )
        if self.stored is None or sample.position is None:
            config = self.config
            return pixels, propose(pixels, config.proposals, top=config.top, regions=False).boxes
        found = self.stored.read(sample.position, self.config.top)
        if found.error:
            raise SelsearchError(
                f"{self.stored.path} has no boxes for {sample.name}: {found.error}"
            )
        _check_size(sample, "searched", found.width, found.height, pixels)
        return pixels, found.boxes


def open_annotations(voc: Path | None, split: str | None, coco: Path | None) -> Dataset:
    if split and not (voc and not coco):
        raise UsageError("--split names a list in a VOC folder, so it goes with --voc alone.")
    return VocAnnotations(voc, split) if voc and split else open_dataset(voc, coco)


def annotated_samples(
    dataset: Dataset, images: Path | None, stored: ProposalFile | None = None
) -> list[Sample]:
    """Every image of the dataset, in its order."""
    positions = (
        [None] * len(dataset) if stored is None else _places(dataset, stored.names, stored.path)
    )
    return list(map(Sample, dataset.names, image_paths(dataset, images), dataset, positions))


def image_paths(dataset: Dataset, images: Path | None) -> list[Path]:
    """`images` is their folder, which VOC's own layout implies."""
    if images:
        listing = list_images([images])
        return [listing.path(listing.names[i]) for i in _places(dataset, listing.names, images)]
    if isinstance(dataset, VocAnnotations):
        return list(map(dataset.image_path, range(len(dataset))))
    raise UsageError(f"Give the folder of the images of {dataset.source} with --images.")


def _places(dataset: Dataset, names: Sequence[str], source: Path) -> list[int]:
    """Where each of the dataset's images is among `names`."""
    places = {index: place for place, index in enumerate(dataset.match(names))}
    missing = [name for index, name in enumerate(dataset.names) if index not in places]
    if missing:
        raise SelsearchError(
            f"{source} lacks {len(missing):,} of the {len(dataset):,} annotated images, such as "
            f"{missing[0]}. Add them, or use annotations or a --split without them."
        )
    return [places[index] for index in range(len(dataset))]


def _check_size(sample: Sample, how: str, width: int, height: int, pixels: Array) -> None:
    if pixels.shape[:2] != (height, width):
        raise SelsearchError(
            f"{sample.path} is {pixels.shape[1]}×{pixels.shape[0]} as displayed, but was {how} at "
            f"{width}×{height}. Use the image that was {how}, with the same EXIF rotation."
        )
