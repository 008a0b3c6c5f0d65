"""Finding a stored image by the name that a user types, its pixels and its annotations."""

import logging
from pathlib import Path

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage
from selsearch_cli.annotations.opening import open_dataset
from selsearch_cli.errors import SelsearchError
from selsearch_cli.images import read_image
from selsearch_cli.proposals import Proposals
from selsearch_cli.runs.task import digest_of
from selsearch_cli.sources.matching import match_names
from selsearch_cli.sources.names import to_name, to_path
from selsearch_cli.store.reader import ProposalFile

log = logging.getLogger(__name__)


class StoredImage:
    """The image that a stored name, an id without suffix, or a path ending in a name stands for.

    `images` is the folder of the images, if it has moved.
    """

    def __init__(self, file: ProposalFile, typed: str, images: Path | None) -> None:
        self._file = file
        self.name, self._position = _find(file, typed)
        self.path = images / to_path(self.name) if images else file.source_path(self.name)
        first = self.proposals(1)
        if first.error:
            raise SelsearchError(f"{self.name} failed, so it has no boxes: {first.error}")
        self.width, self.height = first.width, first.height

    def proposals(self, top: int | None = None) -> Proposals:
        return self._file.read(self._position, top)

    def pixels(self) -> Array:
        if self.path is None or not self.path.is_file():
            raise SelsearchError(
                f"{self.path or self.name}: no such image. "
                f"Give the folder that now holds {self.name} with --images."
            )
        pixels = read_image(self.path).pixels
        if pixels.shape[:2] != (self.height, self.width):
            raise SelsearchError(
                f"{self.path} is {pixels.shape[1]}×{pixels.shape[0]}, but its boxes were found at "
                f"{self.width}×{self.height}. Search it again, or give the original with --images."
            )
        # Only a warning, as an edit to the file's tags alone changes the digest too.
        if self._file.column("digest")[self._position] not in (0, digest_of(str(self.path))):
            log.warning("%s has changed since its boxes were found.", self.path)
        return pixels

    def annotations(self, voc: Path | None, coco: Path | None) -> AnnotatedImage:
        dataset = open_dataset(voc, coco)
        index = dataset.match(self._file.names)[self._position]  # another may be the closer match
        if index is None:
            raise SelsearchError(f"{dataset.source} does not annotate {self.name}. Choose another.")
        annotated = dataset[index]
        dataset.check_size(annotated, self.width, self.height)
        return annotated


def _find(file: ProposalFile, typed: str) -> tuple[str, int]:
    for name in (typed, to_name(typed)):
        if (position := file.find(name)) is not None:
            return name, position
    stem = Path(typed).stem.lower()
    similar = [name for name in file.names if stem in name.lower()]
    if (match := match_names([typed], similar, file.path)[0]) is not None:
        return _find(file, similar[match])
    examples = ", ".join((similar or file.names)[:3]) or "nothing"
    raise SelsearchError(f"{file.path} has no image '{typed}'. It has, for example, {examples}.")
