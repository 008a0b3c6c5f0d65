"""One image's result, as `propose` returns it and as a stored file gives it back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.checked_yaml import checked, number, optional
from selsearch_cli._support.lazy import LazyList
from selsearch_cli.config import Config, load_config
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.images import Encoded, as_image, is_encoded
from selsearch_cli.images.orientation import UPRIGHT, Frames
from selsearch_cli.search.regions import Held, KeptRegions, Regions, Window

CONFIDENCE_STEPS = 255  # so that a file needs one byte per box
_CONFIDENCES = np.arange(CONFIDENCE_STEPS + 1, dtype=np.float32) / CONFIDENCE_STEPS
_FARTHEST_SIDE = 2**30
_COUNT = number(0, 2**63 - 1, whole=True)
_SHARE = optional(number(0, 1))
_SELECTION = {
    "top": optional(_COUNT),
    "min_confidence": _SHARE,
    "max_overlap": _SHARE,
    "max_area": _SHARE,
}


def check_selection(**selection: Any) -> dict[str, Any]:
    """Arguments of `Proposals.select`, cleaned. A wrong one is a usage error."""
    return checked(selection, _SELECTION, "selection")


def check_top(top: int | None) -> int | None:
    """A number of boxes to keep, cleaned. A wrong one is a usage error."""
    if top is None or (type(top) is int and top >= 0):
        return top
    return check_selection(top=top)["top"]


def confidence_steps(confidence: Array) -> Array:
    """Values from 0 to 1 as uint8 255ths. An array of that type holds such steps already."""
    if confidence.dtype == np.uint8:
        return confidence
    return np.rint(confidence.clip(0, 1) * CONFIDENCE_STEPS).astype(np.uint8)


def as_xywh(boxes: Array) -> Array:
    x0, y0, x1, y1 = boxes.T  # by columns: NumPy is slow along short rows
    return np.stack([x0, y0, x1 - x0, y1 - y0], axis=1)


class RegionSource(ABC):
    """Regions that are made when they are asked for, so that the boxes alone cost little."""

    @abstractmethod
    def load(self) -> Held: ...

    @abstractmethod
    def ready_patches(self) -> KeptRegions | None:
        """The boxes' own regions, if they can be had without the hierarchies."""


@dataclass(frozen=True, eq=False)
class Proposals:
    """One image's ranked boxes, best first, and the regions that they came from.

    `propose` returns these, and a file from `open_proposals` holds one per image. A slice, an
    array of rows or an array of booleans in square brackets gives those boxes, with their masks.

    Attributes
    ----------
    boxes : (n, 4) int32 array
        x0, y0, x1, y1 with the far edges exclusive, in the pixels of the full-size image as it is
        displayed.
    scores : (n,) float32 array
        Strictly falling. They give the order within this image, and are no probabilities.
    confidence : (n,) float32 array or None
        From 0 to 1 in 255ths: how likely each box is to fit an object. It can be compared between
        images. It is None where the order gives none, and in files of format 1.
    width, height : int
        The size of the full-size image.
    config : Config
        The settings of the search.
    error : str
        Empty, or why a stored image has no boxes.
    frames : named tuple of int
        How the loaders `pillow`, `opencv` and `detectron2` turn the image's file, as in
        `images.Image`. Exports need it.

    Examples
    --------
    >>> from selsearch_cli import propose
    >>> found = propose("photo.jpg", top=10)
    >>> len(found), found.width, found.height
    (10, 150, 100)
    >>> len(found[:5]), len(found[[0, 7]]), len(found[found.scores > 0.3])
    (5, 2, 3)
    """

    boxes: Array
    scores: Array
    width: int
    height: int
    config: Config = field(repr=False)
    region_source: Held | RegionSource | None = field(default=None, repr=False)
    error: str = ""
    confidence: Array | None = None
    frames: Frames = field(default=UPRIGHT, repr=False)

    def __post_init__(self) -> None:
        """Round the confidence as a file does, so that both agree."""
        if self.confidence is not None:
            steps = confidence_steps(np.asarray(self.confidence))
            object.__setattr__(self, "confidence", _CONFIDENCES.take(steps))

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def orientation(self) -> int:
        """The EXIF orientation that was applied to the image's file.

        Returns
        -------
        int
            From 1 to 8.

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> propose("photo.jpg", top=10).orientation
        1
        """
        return self.frames.pillow

    def __getitem__(self, which: slice | Sequence[int] | Array) -> Proposals:
        if isinstance(which, slice):
            rows = np.arange(*which.indices(len(self)))
        elif (given := np.asarray(which)).ndim == 1:
            rows = np.arange(len(self))[given if given.size else slice(0)]
        else:
            raise TypeError(
                "Proposals take a slice or an array of rows, as in found[:5]. "
                "For one box, use found.boxes[i]."
            )
        source = self.region_source
        return replace(
            self,
            boxes=self.boxes.take(rows, axis=0),
            scores=self.scores[rows],
            confidence=None if self.confidence is None else self.confidence[rows],
            region_source=None if source is None else _Chosen(source, rows),
        )

    def select(
        self,
        top: int | None = None,
        *,
        min_confidence: float | None = None,
        max_overlap: float | None = None,
        max_area: float | None = None,
    ) -> Proposals:
        """Keep a few distinct boxes. `export`, `show` and `eval` select in this way too.

        Boxes that are too unsure or too large go first, so they suppress no others.

        Parameters
        ----------
        top : int, optional
            Keep at most this many of the boxes that pass the other three tests.
        min_confidence : float, optional
            Drop boxes whose `confidence` is lower, from 0 to 1.
        max_overlap : float, optional
            Greedy non-maximum suppression: drop a box whose IoU with a better, kept one is higher.
        max_area : float, optional
            Drop boxes that cover a larger share of the image, from 0 to 1.

        Returns
        -------
        Proposals
            In the same order, with their own scores, confidence and masks.

        Raises
        ------
        UsageError
            If `min_confidence` is given and these boxes have no confidence.

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> distinct = propose("photo.jpg").select(top=3, max_overlap=0.3, max_area=0.5)
        >>> distinct.masks().shape
        (3, 100, 150)
        """
        top, min_confidence, max_overlap, max_area = check_selection(
            top=top, min_confidence=min_confidence, max_overlap=max_overlap, max_area=max_area
        ).values()
        passes = np.ones(len(self), bool)
        if min_confidence is not None and len(self):
            if self.confidence is None:
                raise UsageError(
                    "These boxes have no confidence: the paper's order gives none, nor do files "
                    "of format 1. Search again with --rank consensus, or select without it."
                )
            passes &= self.confidence >= np.float32(min_confidence)
        if max_area is not None:
            x0, y0, x1, y1 = self.boxes.T
            areas = np.multiply(x1 - x0, y1 - y0, dtype=np.float64)
            passes &= areas / max(self.width * self.height, 1) <= max_area
        rows = np.flatnonzero(passes)
        if max_overlap is not None:
            from selsearch_cli.boxes import suppress  # reading boxes should not load numba

            rows = rows[suppress(self.boxes.take(rows, axis=0), max_overlap, top)]
        return self if len(rows[:top]) == len(self) else self[rows[:top]]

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

    @property
    def regions(self) -> Regions:
        """The starting segmentations and the merge trees behind the boxes.

        Returns
        -------
        Regions
            Row i of its `nodes` is the hierarchy and the node that box i came from.

        Raises
        ------
        SelsearchError
            If the image failed, or it was searched with `regions` other than "all".

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> found = propose("photo.jpg", top=10)
        >>> found.regions.nodes.shape
        (10, 2)
        """
        if isinstance(self.held_regions, Regions):
            return self.held_regions
        raise SelsearchError(
            "These proposals hold only their boxes' own masks, and no hierarchies. "
            "Make them again with --regions all."
        )

    @cached_property
    def held_regions(self) -> Held:
        """Whichever regions these proposals hold.

        Returns
        -------
        Regions or sequence of Patch
            `regions`, or only `patches()` if they were made with `regions="kept"`.

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> len(propose("photo.jpg", top=10, regions="kept").held_regions)
        10
        """
        if self.error:
            raise SelsearchError(f"This image failed, so it has no regions: {self.error}")
        if self.region_source is None:
            raise SelsearchError(
                "These proposals hold no regions. Make them again without --no-regions."
            )
        source = self.region_source
        return source.load() if isinstance(source, RegionSource) else source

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
        from selsearch_cli.masks.patches import paint

        whole = 0, 0, self.width, self.height
        return paint([self.patches()[index]], whole, self.height, self.width)[0]

    def masks(
        self,
        size: tuple[int, int] | None = None,
        window: Sequence[float] | Array | None = None,
        flip: bool = False,
    ) -> Array:
        """The regions of all boxes at once, at the size wanted.

        Each pixel takes the value that `mask(i)` has under its centre, as PyTorch's
        "nearest-exact" does, but no full-size mask is made.

        Parameters
        ----------
        size : (int, int), optional
            The height and width of the result; by default those of `window`.
        window : (4,) array_like, optional
            The crop to show: x0, y0, x1, y1 in full-size pixels. By default the whole image.
        flip : bool
            Mirror the result from left to right, which costs nothing here.

        Returns
        -------
        (n, height, width) bool array

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> found = propose("photo.jpg", top=10)
        >>> found.masks(size=(32, 48)).shape
        (10, 32, 48)
        >>> bool((found.masks(window=(20, 10, 90, 60))[3] == found.mask(3)[10:60, 20:90]).all())
        True
        """
        from selsearch_cli.masks.patches import paint

        shown = 0, 0, self.width, self.height
        if window is not None:
            shown = self._window(window, "window")
        x0, y0, x1, y1 = shown
        try:
            height, width = (y1 - y0, x1 - x0) if size is None else map(_COUNT, size)
        except TypeError, ValueError:
            raise UsageError(f"size is {size!r}; use (height, width) in pixels.") from None
        return paint(self.patches(), shown, int(height), int(width), bool(flip))

    def segment(self, box: Sequence[float] | Array, crop: bool = False) -> Array:
        """The mask of the object in any box, ours or yours. It does not need the image.

        All hierarchies vote, so it fits objects better than `mask(i)`, and its outline is smooth.
        With `regions="kept"`, only the kept regions vote. Where no region lies near the box, the
        mask is an ellipse.

        Parameters
        ----------
        box : (4,) array_like
            x0, y0, x1, y1 in full-size pixels. It is rounded, and clipped to the image.
        crop : bool
            Give only the part inside that box, which is far quicker for a large image.

        Returns
        -------
        (height, width) bool array
            It is never empty, and lies inside the box.

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> found = propose("photo.jpg", top=10)
        >>> cup = found.segment((42, 4, 102, 74))
        >>> cup.shape, bool(cup[40, 70]), bool(cup[40, 20])
        ((100, 150), True, False)
        >>> found.segment((42, 4, 102, 74), crop=True).shape
        (70, 60)
        """
        segmenter = self._segmenter
        sides = np.clip(self._window(box, "box"), 0, (self.width, self.height) * 2)
        x0, y0, x1, y1 = sides.tolist()
        if x0 == x1 or y0 == y1:
            raise UsageError(f"The box {box!r} lies outside the {self.width}×{self.height} image.")
        inside = segmenter((x0, y0, x1, y1))
        if crop:
            return inside
        mask = np.zeros((self.height, self.width), bool)
        mask[y0:y1, x0:x1] = inside
        return mask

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
        from selsearch_cli.masks.patches import run_lengths

        return run_lengths(self.patches()[index], self.width, self.height)

    def crops(self, image: Encoded | Array) -> Iterator[Array]:
        """Each box's pixels, best first.

        Parameters
        ----------
        image : path, bytes, file object or (height, width, ...) array
            The image at full size. A file is read as RGB, with the bands that were searched.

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
        is_file = is_encoded(image)
        pixels = as_image(image, self.config.bands).pixels if is_file else np.asarray(image)
        if pixels.shape[:2] != (self.height, self.width):
            raise UsageError(
                f"These boxes belong to an image of {self.height} rows and {self.width} columns, "
                f"not to one of shape {pixels.shape}. Give the image at full size, channels last."
            )
        return (pixels[y0:y1, x0:x1] for x0, y0, x1, y1 in self.boxes.tolist())

    def redraw(self, seed: int) -> Proposals:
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
        return replace(
            self, boxes=ranked.boxes, scores=ranked.scores, confidence=None, config=config,
            region_source=regions,
        )  # fmt: skip

    def patches(self) -> KeptRegions:
        """Each box's region as it was found, before it is enlarged to the image's size.

        Returns
        -------
        sequence of Patch
            Each is made when it is asked for. They are all that `--regions kept` stores.

        Examples
        --------
        >>> from selsearch_cli import propose
        >>> found = propose("photo.jpg", top=10)
        >>> found.patches()[0].window
        (0, 0, 150, 100)
        """
        from selsearch_cli.masks.patches import patches_of

        source = None if self.error else self.region_source
        if isinstance(source, RegionSource) and (ready := source.ready_patches()) is not None:
            return ready
        held = self.held_regions
        return patches_of(held, self.width, self.height) if isinstance(held, Regions) else held

    @cached_property
    def _segmenter(self) -> Callable[[Window], Array]:
        from selsearch_cli.masks.segmenter import Segmenter

        return Segmenter(self.held_regions, self.boxes, self.width, self.height)

    def _window(self, box: Any, name: str) -> Window:
        """A user's box, rounded to whole pixels."""
        try:
            x0, y0, x1, y1 = (round(float(side)) for side in box)
        except TypeError, ValueError, OverflowError:
            x0 = y0 = x1 = y1 = 0
        if x0 >= x1 or y0 >= y1 or max(-x0, -y0, x1, y1) > _FARTHEST_SIDE:
            raise UsageError(f"{name} is {box!r}; use x0, y0, x1, y1 with x0 < x1 and y0 < y1.")
        return x0, y0, x1, y1


class _Chosen(RegionSource):
    """The regions of some rows of other proposals."""

    def __init__(self, source: Held | RegionSource, rows: Array) -> None:
        self._source, self._rows = source, rows

    def load(self) -> Held:
        held = self._source.load() if isinstance(self._source, RegionSource) else self._source
        if isinstance(held, Regions):
            return replace(held, nodes=held.nodes[self._rows])
        return LazyList(held.__getitem__, self._rows.tolist())

    def ready_patches(self) -> KeptRegions | None:
        ready = self._source.ready_patches() if isinstance(self._source, RegionSource) else None
        return None if ready is None else LazyList(ready.__getitem__, self._rows.tolist())
