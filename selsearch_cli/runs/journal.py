"""Finished images, appended to plain files that survive a kill or a full disk at any byte.

A journal is a row of frames: a length, a CRC-32 and a body. The first body is the run's header as
JSON, and each later one is an image. Every run writes a new file, so a torn end is never mended,
only ignored. A recogniser's records hold its results in the place of regions.
"""

import json
import os
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np

from selsearch_cli.errors import DamageError
from selsearch_cli.store.layout import COLUMNS, Header, Record

PATTERN = "journal2-*"  # the digit is the version of this layout
_ANY_LAYOUT = "journal[0-9]-*"
SYNC_SECONDS = 2.0
_FRAME = struct.Struct("<QI")
_HEAD = struct.Struct("<IIBqqqBBHIII?")


class Settings(Protocol):
    """What the records depend on: a search's `Header`, or a recogniser's model."""

    def attributes(self) -> dict[str, Any]: ...


class _Head(NamedTuple):
    """The start of an image's body. Its name, error, boxes, scores, confidence, regions follow."""

    width: int
    height: int
    orientation: int
    stamp: int
    digest: int
    offset: int
    opencv_orientation: int
    detectron2_orientation: int
    bands_left_out: int
    n_name: int
    n_error: int
    n_boxes: int
    has_confidence: bool

    @classmethod
    def of(cls, body: bytes | memoryview) -> _Head:
        if len(body) < _HEAD.size:
            raise ValueError("the frame is too short")
        return cls._make(_HEAD.unpack_from(body))


def frame_record(record: Record) -> bytes:
    """A record as it lies in a journal. Workers call this, which leaves the parent one write."""
    name = record.name.encode()
    error = record.error.replace("\0", " ").encode(errors="backslashreplace")  # fit for HDF5
    head = _Head(
        n_name=len(name), n_error=len(error), n_boxes=len(record.boxes),
        has_confidence=record.confidence is not None,
        **{key: getattr(record, key) for key in COLUMNS},
    )  # fmt: skip
    parts = (
        _HEAD.pack(*head),
        name,
        error,
        record.boxes.astype(_box_type(record.width, record.height)).tobytes(),
        record.scores.astype("<f4").tobytes(),
        b"" if record.confidence is None else record.confidence.tobytes(),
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

    def attributes(self) -> dict[str, Any] | None:
        """The settings of the work in this folder, if there is any."""
        for path in self._paths:
            frames = _frames(path)
            if (first := next(frames, None)) and next(frames, None):
                with suppress(TypeError, ValueError):
                    return dict(json.loads(first[1]))
        return None

    def header(self) -> Header | None:
        """Those settings, if the work is a search."""
        with suppress(KeyError, TypeError, ValueError):
            return Header.from_attributes(self.attributes() or {}, str(self))
        return None

    def load(self) -> None:
        """Note the sound records. The images of the others will be searched again."""
        for number, path in enumerate(self._paths):
            for offset, body in _frames(path):
                with suppress(ValueError):
                    if offset:
                        self._note(_parse(body).name, len(body), number, offset)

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
        if (body := _body_at(descriptor, offset, os.fstat(descriptor).st_size)) is None:
            raise DamageError(
                f"{self._paths[number]} was damaged after it was written. Repeat the command."
            )
        return _parse(body)

    def append(self, header: Settings, frame: bytes) -> None:
        if self._writer is None:
            last = int(self._paths[-1].name.rpartition("-")[2]) if self._paths else 0
            path = self.folder / PATTERN.replace("*", f"{last + 1:06}")
            self._writer = path.open("xb", buffering=0)
            self._paths.append(path)
            self._end = 0
            self._write(self._writer, _frame(json.dumps(header.attributes()).encode()))
        offset = self._end
        self._write(self._writer, frame)
        body = memoryview(frame)[_FRAME.size :]
        name = str(body[_HEAD.size :][: _Head.of(body).n_name], "utf-8")
        self._note(name, len(body), len(self._paths) - 1, offset)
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
        for path in self.folder.glob(_ANY_LAYOUT):
            path.unlink(missing_ok=True)
        self._paths, self._places, self.size = [], {}, 0

    def _write(self, file: BinaryIO, data: bytes) -> None:
        written = file.write(data)
        while written < len(data):  # on a disk that fills up, the next call gives the error
            written += file.write(data[written:])
        self._end += written

    def _note(self, name: str, size: int, number: int, offset: int) -> None:
        self._places[name] = offset * 2**20 + number
        self.size += size


def _frame(body: bytes) -> bytes:
    return _FRAME.pack(len(body), zlib.crc32(body)) + body


def _frames(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each body with its frame's offset, up to the first that is torn or damaged."""
    offset, size = 0, path.stat().st_size
    with path.open("rb", buffering=0) as file:
        while (body := _body_at(file.fileno(), offset, size)) is not None:
            yield offset, body
            offset += _FRAME.size + len(body)


def _body_at(descriptor: int, offset: int, size: int) -> bytes | None:
    """The body of the frame at `offset` of a file of `size` bytes, if it is whole and sound."""
    if offset + _FRAME.size > size:
        return None
    length, checksum = _FRAME.unpack(os.pread(descriptor, _FRAME.size, offset))
    if not 0 < length <= size - offset:
        return None
    body = os.pread(descriptor, length, offset + _FRAME.size)
    return body if zlib.crc32(body) == checksum else None


def _parse(body: bytes) -> Record:
    """The record in a frame's body. Bytes of any other kind raise a ValueError."""
    head = _Head.of(body)
    error_start = _HEAD.size + head.n_name
    boxes_start = error_start + head.n_error
    boxes = np.frombuffer(body, _box_type(head.width, head.height), 4 * head.n_boxes, boxes_start)
    scores = np.frombuffer(body, "<f4", head.n_boxes, boxes_start + boxes.nbytes)
    end, confidence = boxes_start + boxes.nbytes + scores.nbytes, None
    if head.has_confidence:
        confidence, end = np.frombuffer(body, np.uint8, head.n_boxes, end), end + head.n_boxes
    return Record(
        name=body[_HEAD.size : error_start].decode(),
        error=body[error_start:boxes_start].decode(),
        boxes=boxes.reshape(-1, 4),
        scores=scores,
        confidence=confidence,
        regions=body[end:],
        **{key: getattr(head, key) for key in COLUMNS},
    )


def _box_type(width: int, height: int) -> str:
    return "<u2" if max(width, height) < 2**16 else "<i4"
