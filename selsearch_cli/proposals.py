"""One image's result, as `propose` returns it and as a stored file gives it back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from selsearch_cli.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.errors import SelsearchError
from selsearch_cli.search.regions import Regions, at_full_size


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
        """(height, width) bool: the region that box `index` came from."""
        tree, node = self.regions.nodes[index]
        hierarchy = self.regions.hierarchies[tree]
        labels = self.regions.labels[hierarchy.segmentation]
        return at_full_size(hierarchy.leaves_under(node).take(labels), self.width, self.height)
