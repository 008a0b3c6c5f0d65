"""Reading a proposals file: one image alone, or all in turn."""

import logging
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.hdf5 import open_versioned
from selsearch_cli.errors import ImageError, SelsearchError
from selsearch_cli.proposals import Proposals
from selsearch_cli.search.regions import Regions
from selsearch_cli.sources.listing import open_source
from selsearch_cli.sources.source import UNKNOWN, SourceImage
from selsearch_cli.store.layout import COLUMNS, FORMAT_VERSION, KIND, Header, Record

log = logging.getLogger(__name__)

BLOCK_BYTES = 4 << 20
CACHE_BYTES = 64 << 10  # one chunk; HDF5's megabytes add up when many shards are open
NAMES_PER_LOOKUP = 1000  # a search on disk costs about as much as loading this many names


def open_proposals(
    path: str | os.PathLike[str], images: str | Path | None = None
) -> "ProposalFile":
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

    Examples
    --------
    >>> with open_proposals("proposals.h5") as file:
    ...     print(len(file), "trips/0001.jpg" in file, file.config.rank)
    1 True consensus
    """

    def __init__(self, path: str | os.PathLike[str], images: str | Path | None = None) -> None:
        self.path = Path(path)
        self._absolute_path = self.path.absolute()
        self._file = open_versioned(self.path, KIND, FORMAT_VERSION)
        with self._reading():
            self.header = Header.from_attributes(self._file.attrs, str(path))
            self.software: str = self._file.attrs["software"]
            self.format_version = int(self._file.attrs["format_version"])
            self._length = len(self._file["images/name"])
        self.config = self.header.config
        location = Path(images).absolute() if images else self.header.folder
        self.source = open_source(location) if location else None
        self._datasets: dict[str, Any] = {}
        self._lookups = 0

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
        return ProposalFile, (self._absolute_path, self.source and str(self.source))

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
        index = self.find(name) if isinstance(name, str) else None
        if index is None:
            raise KeyError(f"{self.path} has no image named {name!r}")
        return self.read(index)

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
        return self._texts("images/name", slice(None)).tolist()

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
        return self._texts("images/error", slice(None)).tolist()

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
        return np.diff(self._rows("images/start", slice(None)))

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
        return self._rows(COLUMNS[key][0], slice(None))

    def source_path(self, name: str) -> Path | None:
        """Where the image was when the file was made, if that is known."""
        return Path(self.source.locate(name)) if self.source else None

    def files(self) -> Iterable[str]:
        """The paths of the images, which no output may replace."""
        return map(self.source.locate, self.names) if self.source else ()

    def image(self, name: str) -> Array:
        """An image's pixels, in the frame of its boxes.

        Parameters
        ----------
        name : str
            One of `names`.

        Returns
        -------
        (height, width, 3) uint8 array
            RGB, with the EXIF orientation applied.

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     file.image("trips/0001.jpg").shape
        (100, 150, 3)
        """
        index = self.find(name)
        if index is None:
            raise KeyError(f"{self.path} has no image named {name!r}")
        moved = f"If it has moved, give the folder that now holds {name} with --images."
        if self.source is None:
            raise SelsearchError(f"{self.path} does not say where its images are. {moved}")
        source_image = SourceImage(self.source, name)
        try:
            image, fingerprint = source_image.read()
        except ImageError as error:
            raise ImageError(f"{str(error).rstrip('.')}. {moved}") from error
        width, height, digest = (
            self._rows(COLUMNS[key][0], index) for key in ("width", "height", "digest")
        )
        if width and image.pixels.shape[:2] != (height, width):
            raise SelsearchError(
                f"{source_image} is {image.pixels.shape[1]}×{image.pixels.shape[0]}, but its "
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
        name_at = self.names.__getitem__ if loaded else partial(self._texts, "images/name")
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
        index = range(len(self))[index]
        first, end = self._rows("images/start", slice(index, index + 2)).tolist()
        rows = slice(first, end if top is None else min(end, first + top))
        regions = b""
        if self.config.regions:
            span = slice(*self._rows("regions/start", slice(index, index + 2)).tolist())
            regions = self._rows("regions/data", span).tobytes()
        return self._proposals(
            Record(
                name="",
                width=int(self._rows("images/width", index)),
                height=int(self._rows("images/height", index)),
                error=self._texts("images/error", index) if first == end else "",
                boxes=self._rows("boxes", rows),
                scores=self._rows("scores", rows),
                regions=regions,
            )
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
            Read the regions along with the boxes.

        Returns
        -------
        iterator of Proposals

        Examples
        --------
        >>> with open_proposals("proposals.h5") as file:
        ...     [len(found) for found in file.scan(top=5)]
        [5]
        """
        return map(self._proposals, self.records(indices, top, regions))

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
        starts = self._rows("images/start", slice(None))
        boxes, scores = (
            _Ahead(self, "boxes", 16, block_bytes),
            _Ahead(self, "scores", 16, block_bytes),
        )
        regions = regions and self.config.regions
        if regions:
            spans = self._rows("regions/start", slice(None))
            packed = _Ahead(self, "regions/data", 1, block_bytes)
        columns = np.stack([self.column(key) for key in COLUMNS], axis=1)
        for i in range(len(self)) if indices is None else indices:
            first, end = starts[i : i + 2].tolist()
            yield Record(
                name=self.names[i],
                error=self.errors[i],
                boxes=boxes.rows(first, end)[:top].copy(),
                scores=scores.rows(first, end)[:top].copy(),
                regions=packed.rows(*spans[i : i + 2].tolist()).tobytes() if regions else b"",
                **dict(zip(COLUMNS, columns[i].tolist(), strict=True)),
            )

    def _proposals(self, record: Record) -> Proposals:
        regions = None
        if record.regions:
            regions = partial(_decode, record.regions, str(self.path), len(record.boxes))
        return Proposals(
            record.boxes, record.scores, record.width, record.height, self.config, regions,
            record.error,
        )  # fmt: skip

    def _rows(self, key: str, rows: int | slice) -> Any:
        with self._reading():
            if key not in self._datasets:
                access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
                access.set_chunk_cache(7, CACHE_BYTES, 1.0)
                opened = h5py.h5d.open(self._file.id, key.encode(), access)
                self._datasets[key] = h5py.Dataset(opened, readonly=True)
            return self._datasets[key][rows]

    def _texts(self, key: str, rows: int | slice) -> Any:
        stored = self._rows(key, rows)
        return stored.decode() if isinstance(stored, bytes) else _decode_all(stored)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            if not self._file:
                raise SelsearchError(f"{self.path} is closed. Open it again.") from None
            raise SelsearchError(f"{self.path} is damaged: {error}") from error


_decode_all = np.frompyfunc(bytes.decode, 1, 1)


def _decode(data: bytes, source: str, top: int) -> Regions:
    from selsearch_cli.store.regions import decode_regions  # numba, which boxes do not need

    return decode_regions(data, source, top)


class _Ahead:
    """Reads a dataset in blocks, which grow while the requests follow each other closely."""

    def __init__(self, file: ProposalFile, key: str, row_bytes: int, block_bytes: int) -> None:
        self._read, self._most = partial(file._rows, key), block_bytes // row_bytes
        self._first, self._block = 0, self._read(slice(0, 0))

    def rows(self, first: int, end: int) -> Array:
        held = len(self._block)
        if first < self._first or end > self._first + held:
            close = 0 <= first - self._first <= 2 * held
            length = max(end - first, min(2 * held, self._most) if close else 0)
            self._first, self._block = first, self._read(slice(first, first + length))
        return self._block[first - self._first : end - self._first]
