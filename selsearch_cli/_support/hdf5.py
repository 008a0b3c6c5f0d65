"""HDF5 files that say what they hold, and in which damage is noticed.

In the format of HDF5 1.10 all metadata has checksums, and every dataset here has Fletcher-32. The
one part without a checksum is the heap of variable-length strings, where a flipped bit changes a
text unseen or hangs HDF5. So datasets hold strings of fixed length. Text attributes do lie in that
heap, since other programs expect them as `str`, but we read only a checksummed copy of them.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.files import atomic_write, resume_folder
from selsearch_cli.errors import DamageError, SelsearchError

TEXT_COPY = "text_attributes"
# h5py reports damage as any of these, depending on what HDF5 was doing.
READ_ERRORS = (OSError, KeyError, RuntimeError, TypeError, ValueError)
CHUNK_BYTES = 256 << 10
_TEXT_CHUNK_BYTES = 16 << 10  # looking up one name unpacks little else
_MOST_COMPACT_BYTES = 32 << 10


def software() -> str:
    return f"selsearch {version('selsearch-cli')}"


@contextmanager
def create_versioned(
    path: Path, kind: str, format_version: int, folder: Path | None = None
) -> Iterator[h5py.File]:
    """Write an HDF5 file atomically, marked with its kind, such as "detector model".

    Fill it with `write_arrays` and `write_texts`, and set attributes only on its root.
    """
    with (
        atomic_write(path, folder) as draft,
        h5py.File(draft, "w", libver=("v110", "v110"), track_order=True, locking=False) as file,
    ):
        file.attrs.update(kind=kind, format_version=format_version, software=software())
        yield file
        attributes = ((key, serial, file.attrs[key]) for key, serial in _serials(file).items())
        texts = {key: [serial, text] for key, serial, text in attributes if isinstance(text, str)}
        write_arrays(file, {TEXT_COPY: np.frombuffer(json.dumps(texts).encode(), np.uint8)})
        file.visititems(_require_checksum)


def write_arrays(
    group: h5py.Group, arrays: Mapping[str, Any], chunk_bytes: int = CHUNK_BYTES
) -> None:
    """Store arrays of numbers under their names, with checksums."""
    for key, given in arrays.items():
        array = np.asarray(given)
        if array.nbytes <= min(chunk_bytes, _MOST_COMPACT_BYTES):
            _write_compact(group, key, array)
        else:
            rows = min(len(array), max(1, chunk_bytes // array[0].nbytes))
            group.create_dataset(key, data=array, chunks=(rows, *array.shape[1:]), fletcher32=True)


def write_texts(group: h5py.Group, key: str, texts: Sequence[str]) -> None:
    """Store strings without NUL, with checksums. They are padded to one length, and compressed."""
    length = max(1, max((len(text.encode()) for text in texts), default=0))
    dataset = group.create_dataset(
        key, len(texts), h5py.string_dtype("utf-8", length), maxshape=(None,),
        chunks=max(1, _TEXT_CHUNK_BYTES // length), compression=1, fletcher32=True,
    )  # fmt: skip
    for block in _text_blocks(dataset):
        if any(texts[block]):  # a chunk that is never written reads as empty strings
            dataset[block] = np.array([text.encode() for text in texts[block]], dataset.dtype)


def read_texts(dataset: h5py.Dataset) -> list[str]:
    """All strings of a dataset, in blocks, so that one long string does not multiply the memory."""
    return [text.decode() for block in _text_blocks(dataset) for text in dataset[block].tolist()]


def read_attributes(file: h5py.File) -> dict[str, Any]:
    """The attributes of a file's root.

    A text is read from the heap only if it has no copy, as in files of release 0.1.0, or if a user
    has set it anew, which gives it another serial number.
    """
    texts = json.loads(file[TEXT_COPY][()].tobytes()) if TEXT_COPY in file else {}
    values = {}
    for key, serial in _serials(file).items():
        copied_serial, text = texts.get(key, (None, None))
        values[key] = text if serial == copied_serial else file.attrs[key]
    return values


def read_arrays(file: h5py.File) -> dict[str, Array]:
    """What `write_arrays` stored in a file's root."""
    return {key: file[key][()] for key in file if key != TEXT_COPY}


def open_versioned(path: Path, kind: str, newest_version: int) -> tuple[h5py.File, dict[str, Any]]:
    """A file made by `create_versioned`, and its attributes. Other kinds, later formats fail."""
    try:
        file = _open(path)
    except OSError as error:
        raise _why_unreadable(path, kind, error) from error
    try:
        attributes = _attributes_of_kind(file, path, kind, newest_version)
    except BaseException:
        file.close()
        raise
    return file, attributes


@contextmanager
def read_versioned(
    path: Path, kind: str, newest_version: int
) -> Iterator[tuple[h5py.File, dict[str, Any]]]:
    """`open_versioned` for a block, in which any failure to read is reported as damage."""
    file, attributes = open_versioned(path, kind, newest_version)
    with file:
        try:
            yield file, attributes
        except READ_ERRORS as error:
            raise _damaged(path, error) from error


def fletcher32(data: bytes) -> bytes:
    """The checksum that HDF5's filter of this name appends to a chunk."""
    words = np.frombuffer(data + bytes(len(data) % 2), ">u2").astype(np.uint64)
    sums = int(words.sum()), int(words @ np.arange(len(words), 0, -1, dtype=np.uint64))
    low, high = ((total - 1) % 0xFFFF + 1 if total else 0 for total in sums)
    return (high << 16 | low).to_bytes(4, "little")


def _serials(file: h5py.File) -> dict[str, int]:
    """Each attribute's place in the order of creation."""
    serials: dict[str, int] = {}
    h5py.h5a.iterate(
        file["/"].id, lambda name, info: serials.update({name.decode(): info.corder}), info=True
    )
    return serials


def _write_compact(group: h5py.Group, key: str, array: Array) -> None:
    """Inside the dataset's header, under its checksum: a scalar cannot have chunks or filters."""
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_layout(h5py.h5d.COMPACT)
    layout.set_obj_track_times(False)
    kind, space = h5py.h5t.py_create(array.dtype, logical=True), h5py.h5s.create_simple(array.shape)
    dataset = h5py.Dataset(h5py.h5d.create(group.id, None, kind, space, layout))
    dataset[...] = array
    group[key] = dataset


def _require_checksum(name: str, node: Any) -> None:
    if isinstance(node, h5py.Dataset):
        is_compact = node.id.get_create_plist().get_layout() == h5py.h5d.COMPACT
        if node.dtype.hasobject or not (is_compact or node.fletcher32):
            raise AssertionError(f"{name} has no checksum. Store it with `write_arrays`.")


def _text_blocks(dataset: h5py.Dataset) -> Iterator[slice]:
    rows = dataset.chunks[0] * 16 if dataset.chunks else max(1, len(dataset))
    return (slice(first, first + rows) for first in range(0, len(dataset), rows))


def _attributes_of_kind(file: h5py.File, path: Path, kind: str, newest: int) -> dict[str, Any]:
    try:
        attributes = read_attributes(file) if "format_version" in file.attrs else {}
    except READ_ERRORS as error:
        raise _damaged(path, error) from error
    found_kind, found_version = attributes.get("kind"), attributes.get("format_version")
    if not isinstance(found_kind, str) or not isinstance(found_version, np.integer):
        problem = f"was not written by selsearch. Give a {kind} file."
    elif found_kind != kind:
        problem = f"is a {found_kind} file. Give a {kind} file."
    elif found_version > newest:
        problem = f"has format {found_version}, newer than {newest}. Upgrade selsearch."
    else:
        return attributes
    raise SelsearchError(f"{path} {problem}")


def _damaged(path: Path, error: Exception) -> DamageError:
    return DamageError(f"{path} is damaged: {error}. Copy it again, or remake it with --overwrite.")


def _why_unreadable(path: Path, kind: str, error: OSError) -> SelsearchError:
    if isinstance(error, FileNotFoundError) and resume_folder(path).is_dir():
        problem = " is not finished. Wait for the command that makes it, or repeat that one."
    elif error.errno:
        problem = f": {os.strerror(error.errno).lower()}. Give the path of a {kind} file."
    elif not h5py.is_hdf5(path):
        problem = f" was not written by selsearch. Give a {kind} file."
    else:
        return _damaged(path, error)
    return SelsearchError(f"{path}{problem}")


def _open(path: Path) -> h5py.File:
    if path.is_fifo():  # HDF5 would wait for ever
        raise OSError("not a regular file")
    try:  # as plain h5py does: one process cannot open a file both with and without a lock
        return h5py.File(path, "r")
    except OSError:  # some network file systems refuse locks, and our files never change in place
        return h5py.File(path, "r", locking=False)
