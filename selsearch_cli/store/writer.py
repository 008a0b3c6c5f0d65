"""Writing a proposals file in one pass. It appears by rename, only when whole."""

import zlib
from array import array
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.hdf5 import create_versioned
from selsearch_cli.store.layout import COLUMNS, FORMAT_VERSION, KIND, Header, Record

BOX_CHUNK = 4096  # rows; reading one image unpacks little more than that image
SCORE_CHUNK = 16384  # longer, as the paper's order repeats its scores from image to image
REGION_CHUNK = 16384
FLUSH_BYTES = 1 << 20
FLUSHES_AHEAD = 16


def write_records(
    path: Path,
    header: Header,
    records: Iterable[Record],
    threads: int = 1,
    draft_folder: Path | None = None,
) -> None:
    """Store records, which come sorted by name. `threads` share the compression."""
    with (
        create_versioned(path, KIND, FORMAT_VERSION, draft_folder) as file,
        ThreadPoolExecutor(threads) as pool,
    ):
        file.attrs.update(header.attributes())
        boxes = _Rows(file, "boxes", (BOX_CHUNK, 4), "<i4", pool, zlib.Z_RLE)
        scores = _Rows(file, "scores", (SCORE_CHUNK,), "<f4", pool, zlib.Z_DEFAULT_STRATEGY)
        streams = {"images/start": boxes}
        if header.config.regions:
            streams["regions/start"] = _Rows(file, "regions/data", (REGION_CHUNK,), "u1", pool)
        names: list[str] = []
        errors: list[str] = []
        columns = {key: array("q") for key in COLUMNS}
        for record in records:
            if names and record.name <= names[-1]:
                raise ValueError(f"'{record.name}' comes after '{names[-1]}'")
            names.append(record.name)
            errors.append(record.error)
            for key, column in columns.items():
                column.append(getattr(record, key))
            boxes.append(record.boxes)
            scores.append(record.scores)
            if header.config.regions:
                streams["regions/start"].append(np.frombuffer(record.regions, np.uint8))
        scores.finish()
        for key, stream in streams.items():
            stream.finish()
            file[key] = np.asarray(stream.starts)
        for key, (where, dtype) in COLUMNS.items():
            file[where] = np.array(columns[key], dtype)
        for key, texts in (("images/name", names), ("images/error", errors)):
            file[key] = np.array(texts, h5py.string_dtype())


class _Rows:
    """A growing dataset. HDF5 would compress on one core, so whole chunks are made here."""

    def __init__(
        self,
        file: h5py.File,
        key: str,
        chunk: tuple[int, ...],
        dtype: str,
        pool: Executor,
        strategy: int | None = None,
    ) -> None:
        filters: dict[str, Any] = {} if strategy is None else {"shuffle": True, "compression": 1}
        self._dataset = file.create_dataset(
            key, (0, *chunk[1:]), dtype, maxshape=(None, *chunk[1:]), chunks=chunk, **filters
        )
        self._chunk, self._dtype, self._pool, self._strategy = chunk, dtype, pool, strategy
        self._chunk_bytes = int(np.prod(chunk)) * self._dataset.dtype.itemsize
        self._waiting = bytearray()
        self._packing: deque[Future[list[bytes]]] = deque()
        self._written = 0
        self.starts = array("q", [0])

    def append(self, rows: Array) -> None:
        self.starts.append(self.starts[-1] + len(rows))
        self._waiting += rows.astype(self._dtype, copy=False).tobytes()
        if len(self._waiting) >= FLUSH_BYTES:
            self._flush(FLUSHES_AHEAD)

    def finish(self) -> None:
        self._waiting += bytes(-len(self._waiting) % self._chunk_bytes)
        self._flush(0)

    def _flush(self, ahead: int) -> None:
        whole = len(self._waiting) - len(self._waiting) % self._chunk_bytes
        data, self._waiting = self._waiting, self._waiting[whole:]
        self._packing.append(self._pool.submit(self._pack, np.frombuffer(data, np.uint8, whole)))
        self._dataset.resize(self.starts[-1], axis=0)
        while len(self._packing) > ahead:
            for packed in self._packing.popleft().result():
                corner = (self._written, 0)[: len(self._chunk)]
                self._dataset.id.write_direct_chunk(corner, packed)
                self._written += self._chunk[0]

    def _pack(self, data: Array) -> list[Any]:
        chunks = data.reshape(-1, self._chunk_bytes)
        if self._strategy is None:
            return list(chunks)
        packed = []
        for chunk in chunks:
            packer = zlib.compressobj(1, strategy=self._strategy)
            shuffled = np.ascontiguousarray(chunk.reshape(-1, 4).T)  # as HDF5's shuffle filter does
            packed.append(packer.compress(shuffled.data) + packer.flush())
        return packed
