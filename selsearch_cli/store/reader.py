"""Reading a proposals file: one image alone, or all in turn."""

import logging
import operator
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.hdf5 import open_versioned
from selsearch_cli.errors import ImageError, SelsearchError
from selsearch_cli.images.orientation import UPRIGHT, Frames
from selsearch_cli.proposals import Proposals, check_top
from selsearch_cli.sources.containers import possible_containers
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.inputs import open_source
from selsearch_cli.sources.names import to_path
from selsearch_cli.sources.source import UNKNOWN
from selsearch_cli.store.datasets import Datasets, ReadAhead
from selsearch_cli.store.layout import (
    COLUMNS,
    FORMAT_VERSION,
    FRAME_COLUMNS,
    KIND,
    RARE_COLUMNS,
    STARTS,
    Header,
    Record,
    damaged,
)
from selsearch_cli.store.stored_regions import StoredRegions

_IF_MOVED = "If it has moved, give the folder that now holds {} with --images."

log = logging.getLogger(__name__)

BLOCK_BYTES = 4 << 20
NAMES_PER_LOOKUP = 1000  # a search on disk costs about as much as loading this many names
_BOX_BYTES = 16
_RANGES = {"width": (0, 2**29), "height": (0, 2**29), "orientation": (1, 8)}
_RANGES |= {"opencv_orientation": (0, 8), "detectron2_orientation": (0, 8)}
type _Rows = tuple[int, Array, Array, Array | None, bytes]


def open_proposals(path: str | os.PathLike[str], images: str | Path | None = None) -> ProposalFile:
    """Open a file made by `selsearch run`. Use it in a `with` block, or `close` it.

    Parameters
    ----------
    path : path
        A proposals file of this or any earlier release.
    images : path, optional
        The folder of the images, if it has moved since the search.

    Returns
    -------
    ProposalFile
        A read-only mapping from image names to their `Proposals`.

    Raises
    ------
    SelsearchError
        If the file is missing, damaged or of another kind.

    Examples
    --------
    >>> with open_proposals("proposals.h5") as file:
    ...     found = file["trips/0001.jpg"]
    >>> found.boxes[:5].shape
    (5, 4)
    """
    return ProposalFile(path, images)


class ProposalFile(Mapping[str, Proposals]):
    """A read-only mapping from image names, in sorted order, to their Proposals.

    It can be used from threads and forked processes, and pickled. The per-image properties
    (`names`, `widths`, ...) are in the same order, and are read on first use. Make one with
    `open_proposals`.

    Attributes
    ----------
    path : Path
        The file.
    config : Config
        The settings of the search.
    software : str
        The release that wrote the file.
    format_version : int
        The version of the file's format.
    has_confidence : bool
        Whether the boxes have a `confidence`.

    Examples
    --------
    >>> with open_proposals("proposals.h5") as file:
    ...     print(len(file), "trips/0001.jpg" in file, file.config.rank)
    1 True consensus
    """

    def __init__(self, path: str | os.PathLike[str], images: str | Path | None = None) -> None:
        self.path = Path(path)
        self._absolute_path = self.path.absolute()
        self._file, attributes = open_versioned(self.path, KIND, FORMAT_VERSION)
        self.datasets = Datasets(self._file, self.path)
        with self.datasets.reading():
            self.header = Header.from_attributes(attributes, str(path))
            self.software: str = attributes["software"]
            self.format_version = int(attributes["format_version"])
            self.has_confidence = "confidence" in self._file
            self._absent = {key for key in RARE_COLUMNS if COLUMNS[key][0] not in self._file}
            self._length = len(self.datasets["images/name"])
            self._identity = _identity(self._absolute_path)
        self.config = self.header.config
        location = images or to_path(self.header.folder)
        self.source = open_source(location) if location else None
        self._columns: dict[str, Array] = {}
        self._lookups = self._reads = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the file. Proposals that were read from it stay usable, masks included.

        Examples
        --------
        >>> file = open_proposals("proposals.h5")
        >>> found = file.read(0)
        >>> file.close()
        >>> found.mask(0).shape
        (100, 150)
        """
        self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProposalFile, (self._absolute_path, self.source and self.source.address(""))

    def __str__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<ProposalFile {self.path}: {len(self):,} images>"

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.find(name) is not None

    def __getitem__(self, name: str) -> Proposals:
        return self.read(self._position_of(name))

    @cached_property
    def names(self) -> list[str]:
        """Each image's name: its POSIX path under the folder that was searched.

        Returns
        -------
        list of str
            Sorted.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.names
        ['trips/0001.jpg']
        """
        return self.datasets.texts("images/name", len(self))

    @cached_property
    def errors(self) -> list[str]:
        """Why each image failed.

        Returns
        -------
        list of str
            One per image; empty for those that were searched.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.errors
        ['']
        """
        return self.datasets.texts("images/error", len(self))

    @cached_property
    def failures(self) -> dict[str, str]:
        """The images that could not be searched.

        Returns
        -------
        dict
            The reason, by name.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.failures
        {}
        """
        return {self.names[i]: error for i, error in enumerate(self.errors) if error}

    @cached_property
    def widths(self) -> Array:
        """Each image's width as it is displayed.

        Returns
        -------
        (images,) int32 array
            0 for an image that failed.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.widths.tolist()
        [150]
        """
        return self.column("width")

    @cached_property
    def heights(self) -> Array:
        """Each image's height as it is displayed.

        Returns
        -------
        (images,) int32 array
            0 for an image that failed.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.heights.tolist()
        [100]
        """
        return self.column("height")

    @cached_property
    def orientations(self) -> Array:
        """The EXIF orientation that was applied to each image.

        Returns
        -------
        (images,) uint8 array
            From 1 (not turned) to 8.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.orientations.tolist()
        [1]
        """
        return self.column("orientation")

    @cached_property
    def box_counts(self) -> Array:
        """The number of boxes per image. No box is read for it.

        Returns
        -------
        (images,) int64 array
            0 for an image that failed.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.box_counts.tolist() == [len(file.read(0))]
        True
        """
        return np.diff(self.starts("boxes"))

    def column(self, key: str) -> Array:
        """One of the whole numbers that are stored per image.

        Parameters
        ----------
        key : str
            A key of `layout.COLUMNS`, such as "width" or "digest".

        Returns
        -------
        (images,) integer array

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.column("width").tolist()
        [150]
        """
        return self._column(key, 0, len(self))

    def starts(self, key: str) -> Array:
        """Where each image's rows begin in a dataset that all images share.

        Parameters
        ----------
        key : {"boxes", "regions/data"}
            `scores` and `confidence` have the rows of `boxes`.

        Returns
        -------
        (images + 1,) int64 array

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.starts("boxes").tolist() == [0, len(file.read(0))]
        True
        """
        return self._starts(key, 0, len(self))

    def source_path(self, name: str) -> Path | None:
        """Where an image file was at the search, if that is known. For pixels, use `image`."""
        return Path(self.source.locate(name)) if self.source else None

    def files(self) -> Iterable[str]:
        """The paths of the images, which no output may replace."""
        containers = {one for name in self.names for one in possible_containers(name)}
        return map(self.source.locate, chain(self.names, containers)) if self.source else ()

    def source_image(self, index: int) -> SourceImage:
        """Where the image at a position lives, in the form that an ImageMapper takes."""
        self._reads += 1
        is_loaded = "names" in vars(self)
        name = self.names[index] if is_loaded else self.datasets.text("images/name", index)
        if self.source is None:
            raise SelsearchError(
                f"{self.path} does not say where its images are. {_IF_MOVED.format(name)}"
            )
        stamp, offset = (self._of_one(key, index).item() for key in ("stamp", "offset"))
        return SourceImage(self.source, name, stamp, offset)

    def image(self, name: str, least_scale: float = 1) -> Array:
        """An image's pixels, in the frame of its boxes.

        Parameters
        ----------
        name : str
            One of `names`.
        least_scale : float, optional
            The share of each side that is needed. A JPEG or a pyramid TIFF then comes sooner, and
            smaller than the frame of its boxes: see `images.read_image`.

        Returns
        -------
        (height, width, 3) uint8 array
            The bands that were searched, as RGB, with the EXIF orientation applied.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.image("trips/0001.jpg").shape, file.image("trips/0001.jpg", 0.5).shape
        ((100, 150, 3), (50, 75, 3))
        """
        index = self._position_of(name)
        source_image, moved = self.source_image(index), _IF_MOVED.format(name)
        try:
            image, fingerprint = source_image.read(bands=self.config.bands, least_scale=least_scale)
        except ImageError as error:
            raise ImageError(f"{str(error).rstrip('.')}. {moved}") from error
        width, height, digest = (
            self._of_one(key, index).item() for key in ("width", "height", "digest")
        )
        if width and image.size != (width, height):
            raise SelsearchError(
                f"{source_image} is {image.size[0]}×{image.size[1]}, but its "
                f"boxes were found at {width}×{height}. "
                "Search it again, or give the original with --images."
            )
        # Only a warning, as an edit to the file's tags alone changes the digest too.
        if digest not in (UNKNOWN, fingerprint.digest):
            log.warning("%s has changed since its boxes were found.", source_image)
        return image.pixels

    def find(self, name: str) -> int | None:
        """Look up an image's position. The first few lookups do not load all names.

        Parameters
        ----------
        name : str
            As in `names`.

        Returns
        -------
        int or None
            None if the file has no such image.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.find("trips/0001.jpg"), file.find("other.jpg")
        (0, None)
        """
        self._lookups += 1
        loaded = "names" in vars(self) or self._lookups * NAMES_PER_LOOKUP > len(self)
        name_at = self.names.__getitem__ if loaded else partial(self.datasets.text, "images/name")
        index = bisect_left(range(len(self)), name, key=name_at)
        return index if index < len(self) and name_at(index) == name else None

    def read(self, index: int, top: int | None = None) -> Proposals:
        """Read one image's proposals.

        Parameters
        ----------
        index : int
            The image's position in `names`.
        top : int, optional
            Read only the first boxes.

        Returns
        -------
        Proposals

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.read(0, top=5).boxes.shape
        (5, 4)
        """
        index, top = self._position(index), check_top(top)
        first, end = self._of_one("boxes", index).tolist()
        rows = slice(first, end if top is None else min(end, first + top))
        read = self.datasets.rows
        width, height = (self._of_one(key, index).item() for key in ("width", "height"))
        turns = (
            1 if key in self._absent else self._of_one(key, index).item()
            for key in FRAME_COLUMNS.values()
        )
        regions = None
        # The bytes are read now, so that the masks outlive the file.
        if self.config.regions and (packed := self.packed_regions(index)):
            regions = StoredRegions(packed, str(self.path), width, height, rows.stop - first)
        self._reads += 1
        return Proposals(
            boxes=read("boxes", rows),
            scores=read("scores", rows),
            confidence=read("confidence", rows) if self.has_confidence else None,
            width=width,
            height=height,
            frames=Frames(*turns),
            config=self.config,
            region_source=regions,
            error=self.datasets.text("images/error", index) if first == end else "",
        )

    def scan(
        self, indices: Iterable[int] | None = None, top: int | None = None, regions: bool = False
    ) -> Iterator[Proposals]:
        """Read many images' proposals. It is far quicker than `read` if the positions rise.

        Parameters
        ----------
        indices : iterable of int, optional
            Positions in `names`; by default all.
        top : int, optional
            Give only each image's first boxes.
        regions : bool
            Read the regions along with the boxes, which is quicker if most are needed. Otherwise
            they are read when a mask is asked for, so the file must still be there by then.

        Returns
        -------
        iterator of Proposals

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     [len(found) for found in file.scan(top=5)]
        [5]
        """
        return self._scan(self._stream(indices, check_top(top), regions, BLOCK_BYTES))

    def records(
        self,
        indices: Iterable[int] | None = None,
        top: int | None = None,
        regions: bool = True,
        block_bytes: int = BLOCK_BYTES,
    ) -> Iterator[Record]:
        """Like `scan`, but as the images are stored, for copying them to another file.

        Parameters
        ----------
        indices, top, regions
            As for `scan`.
        block_bytes : int
            The most that is read ahead from each dataset.

        Returns
        -------
        iterator of Record
            The regions are still packed.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     next(file.records()).name
        'trips/0001.jpg'
        """
        names, errors = self.names, self.errors
        values = {key: self.column(key).item for key in COLUMNS}
        rare = RARE_COLUMNS.keys() - self._absent
        return (
            Record(
                names[i], values["width"](i), values["height"](i), values["orientation"](i),
                values["stamp"](i), values["digest"](i), values["offset"](i), errors[i],
                boxes, scores, confidence, packed,
                **{key: values[key](i) for key in rare},
            )
            for i, boxes, scores, confidence, packed in self._stream(
                indices, check_top(top), regions, block_bytes
            )
        )  # fmt: skip

    def packed_regions(self, index: int) -> bytes:
        """One image's regions as they are stored.

        Parameters
        ----------
        index : int
            The image's position in `names`.

        Returns
        -------
        bytes
            Empty for an image that failed.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.packed_regions(0) == next(file.records()).regions
        True
        """
        span = slice(*self._of_one("regions/data", index).tolist())
        return self.datasets.rows("regions/data", span).tobytes()

    def _scan(self, stream: Iterator[_Rows]) -> Iterator[Proposals]:
        widths, heights = self.widths, self.heights
        turns = np.column_stack([self.column(key) for key in FRAME_COLUMNS.values()])
        is_turned, source = (turns != UPRIGHT).any(axis=1).tolist(), str(self.path)
        for i, boxes, scores, confidence, packed in stream:
            width, height, regions = widths.item(i), heights.item(i), None
            if self.config.regions:
                fetch = packed or partial(self._fetch_regions, i)
                regions = StoredRegions(fetch, source, width, height, len(boxes))
            yield Proposals(
                boxes, scores, width, height, self.config, regions,
                error="" if len(boxes) else self.errors[i],
                confidence=confidence,
                frames=Frames._make(turns[i].tolist()) if is_turned[i] else UPRIGHT,
            )  # fmt: skip

    def _stream(
        self, indices: Iterable[int] | None, top: int | None, regions: bool, block_bytes: int
    ) -> Iterator[_Rows]:
        """Each image's position, boxes, scores, confidence and packed regions."""
        ahead = partial(ReadAhead, self.datasets, most_rows=block_bytes // _BOX_BYTES)
        starts, boxes, scores = self.starts("boxes"), ahead("boxes"), ahead("scores")
        confidence = ahead("confidence") if self.has_confidence else None
        packed = None
        if regions and self.config.regions:
            spans = self.starts("regions/data")
            packed = ahead("regions/data", most_rows=block_bytes)
        for i in range(len(self)) if indices is None else map(self._position, indices):
            first, end = starts.item(i), starts.item(i + 1)
            end = end if top is None else min(end, first + top)
            yield (
                i,
                boxes.rows(first, end).copy(),
                scores.rows(first, end).copy(),
                confidence.rows(first, end).copy() if confidence else None,
                packed.rows(spans.item(i), spans.item(i + 1)).tobytes() if packed else b"",
            )

    def _fetch_regions(self, index: int) -> bytes:
        """`packed_regions`, also once the file is closed."""
        if self._file:
            return self.packed_regions(index)
        with ProposalFile(self._absolute_path) as again:
            if again._identity != self._identity:
                raise SelsearchError(
                    f"{self.path} was replaced after these boxes were read. Read them again."
                )
            return again.packed_regions(index)

    def _position_of(self, name: str) -> int:
        index = self.find(name) if isinstance(name, str) else None
        if index is None:
            raise KeyError(f"{self.path} has no image named {name!r}")
        return index

    def _position(self, index: int) -> int:
        if not -self._length <= index < self._length:
            raise IndexError(f"{self.path} has {self._length:,} images, so none is at {index}")
        return operator.index(index) % self._length

    def _of_one(self, key: str, index: int) -> Array:
        """An image's value in a column, or its two starts. Many reads load the whole column."""
        read, n_values = (self._starts, 2) if key in STARTS else (self._column, 1)
        if self._reads * NAMES_PER_LOOKUP < len(self):
            return read(key, index, index + 1)
        if key not in self._columns:
            self._columns[key] = read(key, 0, len(self))
        return self._columns[key][index : index + n_values]

    def _column(self, key: str, first: int, end: int) -> Array:
        where, dtype = COLUMNS[key]
        if key == "offset" and self.format_version == 1:
            return np.zeros(end - first, dtype)
        if key in self._absent:
            return np.full(end - first, RARE_COLUMNS[key], dtype)
        values = self.datasets.rows(where, slice(first, end))
        if key in _RANGES and len(values):
            least, most = _RANGES[key]
            if values.min() < least or values.max() > most:
                raise damaged(self.path, f"{where} is out of range")
        return values

    def _starts(self, key: str, first: int, end: int) -> Array:
        starts = self.datasets.rows(STARTS[key], slice(first, end + 1))
        n_rows = self.datasets.length(key)
        if (
            not 0 <= starts[0] <= (n_rows if first else 0)
            or not (0 if end < len(self) else n_rows) <= starts[-1] <= n_rows
            or (starts[1:] < starts[:-1]).any()
        ):
            raise damaged(self.path, f"{STARTS[key]} is out of order")
        return starts


def _identity(path: Path) -> tuple[int, int]:
    """Files are replaced by renaming, never changed. A rerun touches the times of one it keeps."""
    status = path.stat()
    return status.st_ino, status.st_size
