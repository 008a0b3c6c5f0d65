"""One image's result, as `propose` returns it and as a stored file gives it back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import Config, load_config
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.search.regions import Regions, at_full_size, full_edges


def as_xywh(boxes: Array) -> Array:
    x0, y0, x1, y1 = boxes.T  # by columns: NumPy is slow along short rows
    return np.stack([x0, y0, x1 - x0, y1 - y0], axis=1)


@dataclass(frozen=True, eq=False)
class Proposals:
    """Ranked boxes, best first.

    `boxes` is (n, 4) int32: x0, y0, x1, y1 with the far edges exclusive, in the pixels of the
    full-size image as it is displayed. `scores` is (n,) float32 and strictly falling. `error` is
    empty, or says why a stored image has no boxes.
    """

    boxes: Array
    scores: Array
    width: int
    height: int
    config: Config = field(repr=False)
    # A stored file passes a function, so that users of the boxes alone decode no regions.
    region_source: Regions | Callable[[], Regions] | None = field(default=None, repr=False)
    error: str = ""

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def xywh(self) -> Array:
        """(n, 4) int32: x, y, width, height, as OpenCV and COCO give boxes."""
        return as_xywh(self.boxes)

    @cached_property
    def regions(self) -> Regions:
        if self.error:
            raise SelsearchError(f"This image failed, so it has no regions: {self.error}")
        if self.region_source is None:
            raise SelsearchError(
                "These proposals hold no regions. Make them again without --no-regions."
            )
        return self.region_source() if callable(self.region_source) else self.region_source

    def mask(self, index: int) -> Array:
        """(height, width) bool: the region that box `index` came from.

        Its bounds are that box, unless the learned order has moved the box's sides.
        """
        return at_full_size(self._searched_mask(index), self.width, self.height)

    def rle(self, index: int) -> dict[str, Any]:
        """`mask(index)` as COCO's compressed run lengths, ready for JSON and for pycocotools."""
        from pycocotools.mask import frPyObjects

        # Runs go down the columns, so a column need not be enlarged to find where they change.
        searched, size = self._searched_mask(index), [self.height, self.width]
        columns = at_full_size(searched.T, len(searched), self.width)
        x, y = np.divmod(np.flatnonzero(np.diff(columns.ravel(), prepend=False)), len(searched))
        changes = x * self.height + full_edges(self.height, len(searched))[y]
        counts = np.diff(changes, prepend=0, append=self.height * self.width)
        encoded = frPyObjects({"size": size, "counts": counts.tolist()}, *size)
        return {"size": size, "counts": encoded["counts"].decode("ascii")}

    def crops(self, image: str | PathLike[str] | Array) -> Iterator[Array]:
        """Each box's pixels, best first: views into an array, or into a file read as RGB."""
        if isinstance(image, str | PathLike):
            from selsearch_cli.images import read_image

            image = read_image(image).pixels
        pixels = np.asarray(image)
        if pixels.shape[:2] != (self.height, self.width):
            raise UsageError(
                f"These boxes belong to an image of {self.height} rows and {self.width} columns, "
                f"not to one of shape {pixels.shape}. Give the image at full size, channels last."
            )
        return (pixels[y0:y1, x0:x1] for x0, y0, x1, y1 in self.boxes.tolist())

    def redraw(self, seed: int) -> "Proposals":
        """What `propose(..., rank="paper", seed=seed)` would give, without searching again."""
        from selsearch_cli.ranking.order import redraw  # reading boxes should not load numba

        config = load_config(self.config, rank="paper", seed=seed)
        boxes, scores, nodes = redraw(self.regions, self.width, self.height, config)
        regions = replace(self.regions, nodes=nodes)
        return Proposals(boxes, scores, self.width, self.height, config, regions)

    def _searched_mask(self, index: int) -> Array:
        """`mask(index)` at the size at which its segmentation was made."""
        tree, node = self.regions.nodes[index]
        hierarchy = self.regions.hierarchies[tree]
        return hierarchy.leaves_under(node).take(self.regions.labels[hierarchy.segmentation])
