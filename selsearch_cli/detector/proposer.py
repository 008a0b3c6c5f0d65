"""Where the detector's boxes come from: a stored file, or else a search of its own."""

from collections.abc import Sequence

from selsearch_cli._support.arrays import Array
from selsearch_cli.detector.config import DetectorConfig
from selsearch_cli.detector.model import search_boxes
from selsearch_cli.detector.warm_up import warm_up
from selsearch_cli.errors import SelsearchError
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.matching import find_entries
from selsearch_cli.sources.source import UNKNOWN
from selsearch_cli.store.reader import ProposalFile


class Proposer:
    """Call it in a worker with one of `images` to get its (h, w, 3) pixels and (n, 4) boxes."""

    def __init__(
        self, config: DetectorConfig, stored: ProposalFile | None, images: Sequence[SourceImage]
    ) -> None:
        self.config, self._stored = config, stored
        if stored is not None:
            names = [image.name for image in images]
            positions = find_entries(stored, names, images[0].source, "leave out --proposals")
            digests = stored.column("digest").tolist()
            self._records = {names[i]: (place, digests[place]) for i, place in positions.items()}

    def __call__(self, image: SourceImage) -> tuple[Array, Array]:
        decoded, fingerprint = image.read()
        return decoded.pixels, self.boxes(decoded.pixels, image, fingerprint.digest)

    def boxes(self, pixels: Array, image: SourceImage, digest: int) -> Array:
        """For an image that has been read, from bytes with this digest."""
        if self._stored is None:
            return search_boxes(pixels, self.config)
        position, searched = self._records[image.name]
        found = self._stored.read(position, self.config.top)
        if found.error:
            raise SelsearchError(f"{image}: {self._stored} has no boxes for it: {found.error}")
        if searched not in (UNKNOWN, digest) or pixels.shape[:2] != (found.height, found.width):
            raise SelsearchError(
                f"{image}: it is not the image that was searched in {self._stored.source} for "
                f"{self._stored}. Search these images, or leave out --proposals."
            )
        return found.boxes

    def warm_up(self, training: bool = False) -> None:
        warm_up(self.config, self._stored is None, training)
