"""Finished images, appended to plain files that survive a kill or a full disk at any byte.

A journal is a row of frames: a length, a CRC-32 and a body. The first body is the run's header as
JSON, and each later one is an image. Every run writes a new file, so a torn end is never mended,
only ignored.
"""

import json
import os
import struct
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from selsearch_cli.store.layout import Header, Record

PATTERN = "journal1-*"  # the digit is the version of this layout
SYNC_SECONDS = 2.0
_FRAME = struct.Struct("<QI")
# Width, height, orientation, stamp and digest, then the lengths of name, error and boxes.
_HEAD = struct.Struct("<IIBqqIII")


def frame_record(record: Record) -> bytes:
    """A record as it lies in a journal. Workers call this, which leaves the parent one write."""
    name = record.name.encode()
    error = record.error.replace("\0", " ").encode(errors="backslashreplace")  # fit for HDF5
    parts = (
        _HEAD.pack(*record[1:6], len(name), len(error), len(record.boxes)),
        name,
        error,
        record.boxes.astype(_box_type(record.width, record.height)).tobytes(),
        record.scores.astype("<f4").tobytes(),
        record.regions,
    )
    return _frame(b"".join(parts))


class Journal:
    """The journals in a folder, as one table of the latest record for each name."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._paths = sorted(folder.glob(PATTERN))
        self._places: dict[str, int] = {}  # offset * 2**20 + file number: a million stay small
        self._readers: dict[int, BinaryIO] = {}
        self._writer: BinaryIO | None = None
        self._synced = time.monotonic()
        self.size = 0

    def header(self) -> Header | None:
        """The settings of the work in this folder, if there is any."""
        for path in self._paths:
            frames = _frames(path)
            if (first := next(frames, None)) and next(frames, None):
                return Header.from_attributes(json.loads(first[1]), str(path))
        return None

    def load(self) -> None:
        for number, path in enumerate(self._paths):
            for offset, body in _frames(path):
                if offset:
                    self._note(body, number, offset)

    def __str__(self) -> str:
        return str(self.folder)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def read(self, name: str) -> Record:
        offset, number = divmod(self._places[name], 2**20)
        if number not in self._readers:
            if len(self._readers) == 100:  # a job may have been requeued without end
                self._readers.popitem()[1].close()
            self._readers[number] = self._paths[number].open("rb", buffering=0)
        descriptor = self._readers[number].fileno()
        length, _ = _FRAME.unpack(os.pread(descriptor, _FRAME.size, offset))
        return _parse(name, os.pread(descriptor, length, offset + _FRAME.size))

    def append(self, header: Header, frame: bytes) -> None:
        if self._writer is None:
            last = int(self._paths[-1].name.rpartition("-")[2]) if self._paths else 0
            path = self.folder / PATTERN.replace("*", f"{last + 1:06}")
            self._writer = path.open("xb", buffering=0)
            self._paths.append(path)
            self._end = 0
            self._write(self._writer, _frame(json.dumps(header.attributes()).encode()))
        offset = self._end
        self._write(self._writer, frame)
        self._note(memoryview(frame)[_FRAME.size :], len(self._paths) - 1, offset)
        if time.monotonic() - self._synced > SYNC_SECONDS:  # against a loss of the whole node
            os.fsync(self._writer.fileno())
            self._synced = time.monotonic()

    def close(self) -> None:
        for file in (self._writer, *self._readers.values()):
            if file:
                file.close()
        self._writer, self._readers = None, {}

    def delete(self) -> None:
        self.close()
        for path in self._paths:
            path.unlink(missing_ok=True)
        self._paths, self._places, self.size = [], {}, 0

    def _write(self, file: BinaryIO, data: bytes) -> None:
        written = file.write(data)
        while written < len(data):  # on a disk that fills up, the next call gives the error
            written += file.write(data[written:])
        self._end += written

    def _note(self, body: bytes | memoryview, number: int, offset: int) -> None:
        name_length = _HEAD.unpack_from(body)[5]
        name = str(body[_HEAD.size : _HEAD.size + name_length], "utf-8")
        self._places[name] = offset * 2**20 + number
        self.size += len(body)


def _frame(body: bytes) -> bytes:
    return _FRAME.pack(len(body), zlib.crc32(body)) + body


def _frames(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each body with its frame's offset, up to the first that is torn or damaged."""
    offset, size = 0, path.stat().st_size
    with path.open("rb") as file:
        while offset + _FRAME.size <= size:
            length, checksum = _FRAME.unpack(file.read(_FRAME.size))
            if not 0 < length <= size - offset or zlib.crc32(body := file.read(length)) != checksum:
                return
            yield offset, body
            offset += _FRAME.size + length


def _parse(name: str, body: bytes) -> Record:
    width, height, orientation, stamp, digest, n_name, n_error, n_boxes = _HEAD.unpack_from(body)
    start = _HEAD.size + n_name + n_error
    error = body[start - n_error : start].decode()
    boxes = np.frombuffer(body, _box_type(width, height), 4 * n_boxes, start).reshape(-1, 4)
    scores = np.frombuffer(body, "<f4", n_boxes, start + boxes.nbytes)
    regions = body[start + boxes.nbytes + scores.nbytes :]
    return Record(name, width, height, orientation, stamp, digest, error, boxes, scores, regions)


def _box_type(width: int, height: int) -> str:
    return "<u2" if max(width, height) < 2**16 else "<i4"
