"""Writing a proposals file in one pass. It appears by rename, only when whole."""

import zlib
from array import array
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.hdf5 import create_versioned, fletcher32, write_arrays, write_texts
from selsearch_cli.store.layout import COLUMNS, FORMAT_VERSION, KIND, RARE_COLUMNS, Header, Record

BOX_CHUNK = 4096  # rows; reading one image unpacks little more than that image
SCORE_CHUNK = 16384  # longer, as the paper's order repeats its scores from image to image
BYTE_CHUNK = 16384
INDEX_CHUNK_BYTES = 16 << 10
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
        boxes = _Rows(file, "boxes", (BOX_CHUNK, 4), "<i4", pool, _deflate_runs)
        scores = _Rows(file, "scores", (SCORE_CHUNK,), "<f4", pool, _deflate)
        confidence = regions = None
        if header.config.regions:
            regions = _Rows(file, "regions/data", (BYTE_CHUNK,), "u1", pool)
        names: list[str] = []
        errors: list[str] = []
        values, values_of = array("q"), attrgetter(*COLUMNS)
        for record in records:
            if names and record.name <= names[-1]:
                raise ValueError(f"'{record.name}' comes after '{names[-1]}'")
            names.append(record.name)
            errors.append(record.error)
            values.extend(values_of(record))
            boxes.append(record.boxes)
            scores.append(record.scores)
            if record.confidence is not None:
                confidence = confidence or _Rows(file, "confidence", (BYTE_CHUNK,), "u1", pool)
                confidence.append(record.confidence)
            if regions:
                regions.append(np.frombuffer(record.regions, np.uint8))
        for rows in filter(None, (boxes, scores, confidence, regions)):
            rows.finish()
        if confidence and confidence.starts[-1] != boxes.starts[-1]:
            del file["confidence"]  # some images have none, and none is made up for them
        columns = zip(COLUMNS.values(), np.asarray(values).reshape(-1, len(COLUMNS)).T, strict=True)
        index = {where: column.astype(dtype) for (where, dtype), column in columns}
        for key, usual in RARE_COLUMNS.items():
            if (index[where := COLUMNS[key][0]] == usual).all():
                del index[where]
        index["images/start"] = np.asarray(boxes.starts)
        if regions:
            index["regions/start"] = np.asarray(regions.starts)
        write_arrays(file, index, INDEX_CHUNK_BYTES)
        write_texts(file, "images/name", names)
        write_texts(file, "images/error", errors)


def _deflate(data: memoryview) -> bytes:
    return isal_zlib.compress(data, 1)


def _deflate_runs(data: memoryview) -> bytes:
    """For boxes, whose bytes repeat only in runs: a tenth smaller, and quicker to read."""
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return packer.compress(data) + packer.flush()


class _Rows:
    """A growing dataset of bytes or, with `deflate`, of compressed four-byte numbers.

    HDF5 would compress on one core, so those chunks are made here.
    """

    def __init__(
        self,
        file: h5py.File,
        key: str,
        chunk: tuple[int, ...],
        dtype: str,
        pool: Executor,
        deflate: Callable[[memoryview], bytes] | None = None,
    ) -> None:
        filters: dict[str, Any] = {} if deflate is None else {"shuffle": True, "compression": 1}
        self._dataset = file.create_dataset(
            key, (0, *chunk[1:]), dtype, maxshape=(None, *chunk[1:]), chunks=chunk,
            fletcher32=True, **filters,
        )  # fmt: skip
        self._chunk, self._dtype, self._pool, self._deflate = chunk, dtype, pool, deflate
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
        chunks = np.frombuffer(data, np.uint8, whole)
        self._dataset.resize(self.starts[-1], axis=0)
        if self._deflate is None:
            end = min(self._written + whole, self.starts[-1])
            self._dataset[self._written : end] = chunks[: end - self._written]
            self._written = end
            return
        self._packing.append(self._pool.submit(self._pack, chunks))
        while len(self._packing) > ahead:
            for packed in self._packing.popleft().result():
                corner = (self._written, 0)[: len(self._chunk)]
                self._dataset.id.write_direct_chunk(corner, packed)
                self._written += self._chunk[0]

    def _pack(self, data: Array) -> list[bytes]:
        """Each chunk as HDF5's shuffle, deflate and Fletcher-32 filters would leave it."""
        assert self._deflate is not None
        packed = []
        for chunk in data.reshape(-1, self._chunk_bytes):
            shuffled = np.ascontiguousarray(chunk.reshape(-1, 4).T)
            deflated = self._deflate(shuffled.data)
            packed.append(deflated + fletcher32(deflated))
        return packed
