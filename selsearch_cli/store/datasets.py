"""The datasets of an open proposals file. Whatever goes wrong in reading them names the file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.hdf5 import READ_ERRORS, read_texts
from selsearch_cli.errors import DamageError, SelsearchError
from selsearch_cli.store.layout import damaged

CACHE_BYTES = 64 << 10  # one chunk; HDF5's megabytes add up when many shards are open


class Datasets:
    """Each dataset is opened once, on first use."""

    def __init__(self, file: h5py.File, path: Path) -> None:
        self._file, self._path = file, path
        self._opened: dict[str, h5py.Dataset] = {}

    def __getitem__(self, key: str) -> h5py.Dataset:
        if key not in self._opened:
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            access.set_chunk_cache(7, CACHE_BYTES, 1.0)
            opened = h5py.h5d.open(self._file.id, key.encode(), access)
            self._opened[key] = h5py.Dataset(opened, readonly=True)
        return self._opened[key]

    def length(self, key: str) -> int:
        with self.reading():
            return len(self[key])

    def rows(self, key: str, rows: slice) -> Array:
        try:  # in place of `reading`, whose microsecond would show here
            values = self[key][rows]
        except READ_ERRORS as error:
            raise self._explained(error) from error
        if len(values) != rows.stop - rows.start:
            raise damaged(self._path, f"{key} is too short")
        return values

    def text(self, key: str, index: int) -> str:
        with self.reading():
            return self.rows(key, slice(index, index + 1))[0].decode()

    def texts(self, key: str, count: int) -> list[str]:
        with self.reading():
            if len(self[key]) != count:
                raise ValueError(f"{key} has the wrong length")
            return read_texts(self[key])

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except READ_ERRORS as error:
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> SelsearchError:
        if not self._file:
            return SelsearchError(f"{self._path} is closed. Open it again.")
        return damaged(self._path, error)


class ReadAhead:
    """Reads a dataset in blocks, which grow while the requests follow each other closely."""

    def __init__(self, datasets: Datasets, key: str, most_rows: int) -> None:
        self._datasets, self._key, self._most = datasets, key, most_rows
        self._length = datasets.length(key)
        self._first, self._block = 0, datasets.rows(key, slice(0, 0))

    def rows(self, first: int, end: int) -> Array:
        held = len(self._block)
        if first < self._first or end > self._first + held:
            close = 0 <= first - self._first <= 2 * held
            ahead = min(first + min(2 * held, self._most), self._length) if close else end
            self._first, self._block = first, self._read(first, end, ahead)
        return self._block[first - self._first : end - self._first]

    def _read(self, first: int, end: int, ahead: int) -> Array:
        if ahead > end:
            with suppress(DamageError):  # it may lie in rows that nobody will ask for
                return self._datasets.rows(self._key, slice(first, ahead))
        return self._datasets.rows(self._key, slice(first, end))
