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
    """One image's ranked boxes, best first, and the regions that they came from.

    `propose` returns these, and a file from `open_proposals` holds one per image.

    Attributes
    ----------
    boxes : (n, 4) int32 array
        x0, y0, x1, y1 with the far edges exclusive, in the pixels of the full-size image as it is
        displayed.
    scores : (n,) float32 array
        Strictly falling. They give the order within this image, and are no probabilities.
    width, height : int
        The size of the full-size image.
    config : Config
        The settings of the search.
    error : str
        Empty, or why a stored image has no boxes.

    Examples
    --------
    >>> from selsearch_cli import propose
    >>> found = propose("photo.jpg", top=10)
    >>> len(found), found.width, found.height
    (10, 150, 100)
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
        """The boxes as OpenCV and COCO give them.

        Returns
        -------
        (n, 4) int32 array
            x, y, width, height.

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> found = propose("photo.jpg", top=10)
        >>> x0, y0, x1, y1 = found.boxes[0].tolist()
        >>> found.xywh[0].tolist() == [x0, y0, x1 - x0, y1 - y0]
        True
        """
        return as_xywh(self.boxes)

    @cached_property
    def regions(self) -> Regions:
        """The starting segmentations and the merge trees behind the boxes.

        Returns
        -------
        Regions
            Row i of its `nodes` is the hierarchy and the node that box i came from.

        Raises
        ------
        SelsearchError
            If the image failed, or its regions were not kept.

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> found = propose("photo.jpg", top=10)
        >>> found.regions.nodes.shape
        (10, 2)
        """
        if self.error:
            raise SelsearchError(f"This image failed, so it has no regions: {self.error}")
        if self.region_source is None:
            raise SelsearchError(
                "These proposals hold no regions. Make them again without --no-regions."
            )
        return self.region_source() if callable(self.region_source) else self.region_source

    def mask(self, index: int) -> Array:
        """The region that a box came from.

        Parameters
        ----------
        index : int
            The box's row in `boxes`.

        Returns
        -------
        (height, width) bool array
            Its bounds are the box, unless the learned order has moved the box's sides.

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> found = propose("photo.jpg", top=10)
        >>> rows, columns = found.mask(0).nonzero()
        >>> bounds = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        >>> bounds == tuple(found.boxes[0])
        True
        """
        return at_full_size(self._searched_mask(index), self.width, self.height)

    def rle(self, index: int) -> dict[str, Any]:
        """`mask(index)` as COCO's compressed run lengths, ready for JSON and for pycocotools.

        Parameters
        ----------
        index : int
            The box's row in `boxes`.

        Returns
        -------
        dict
            "size" is [height, width], and "counts" is a string.

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> found = propose("photo.jpg", top=10)
        >>> found.rle(0)
        {'size': [100, 150], 'counts': '...'}
        """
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
        """Each box's pixels, best first.

        Parameters
        ----------
        image : path or (height, width, ...) array
            The image at full size. A file is read as RGB.

        Returns
        -------
        iterator of arrays
            Views into the image, one per box.

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> found = propose("photo.jpg", top=10)
        >>> x, y, width, height = found.xywh[0]
        >>> next(found.crops("photo.jpg")).shape == (height, width, 3)
        True
        """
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
        """Draw the paper's random order from the regions, without searching again.

        Parameters
        ----------
        seed : int
            From 0 to 2**32 - 1.

        Returns
        -------
        Proposals
            What `propose(image, config, rank="paper", seed=seed)` gives.

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> found = propose("photo.jpg", top=10)
        >>> searched = propose("photo.jpg", top=10, rank="paper", seed=7)
        >>> found.redraw(7).boxes.tolist() == searched.boxes.tolist()
        True
        """
        from selsearch_cli.ranking.order import redraw  # reading boxes should not load numba

        config = load_config(self.config, rank="paper", seed=seed)
        ranked = redraw(self.regions, self.width, self.height, config)
        regions = replace(self.regions, nodes=ranked.nodes)
        return Proposals(ranked.boxes, ranked.scores, self.width, self.height, config, regions)

    def _searched_mask(self, index: int) -> Array:
        """`mask(index)` at the size at which its segmentation was made."""
        tree, node = self.regions.nodes[index]
        hierarchy = self.regions.hierarchies[tree]
        return hierarchy.leaves_under(node).take(self.regions.labels[hierarchy.segmentation])
