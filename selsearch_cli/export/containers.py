"""Pickle, JSON, CSV, MATLAB and NumPy files, written with one image at a time in memory."""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.json_stream import Pairs, write_json

_PROTOCOL = 2  # the newest that Python 2, and so Detectron, can load
_LIST_MEMO = 200  # the first place in the memo, beyond those that an array's opcodes use
_PICKLE_OPENING = b"\x80\x02U\x09selsearch0"  # the protocol; then a string, pushed and popped
_JSON_OPENING = b" \t\n"
CSV_COLUMNS = "image,rank,x0,y0,x1,y1,score"
_MAT_OPENING = b"MATLAB 5.0 MAT-file, written by selsearch".ljust(116)


class Container(NamedTuple):
    """`openings` are how its files start, which tells an earlier export from, say, annotations or
    a model with the same suffix. A folder has none."""

    write: Callable[[Path, Any], None]
    openings: tuple[bytes, ...]


class Columns(NamedTuple):
    """The dict `others`, and in it a list under each of `names`. They grow by a row at a time."""

    others: dict[str, Any]
    names: tuple[str, ...]
    rows: Iterable[tuple[Array, ...]]


class Cells(NamedTuple):
    """A MATLAB variable: a row of `length` matrices."""

    name: str
    length: int
    arrays: Iterator[Array]


class _NextArray:
    """A cell that is read only when SciPy comes to write it."""

    def __init__(self, arrays: Iterator[Array]) -> None:
        self._arrays = arrays

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return next(self._arrays)


def spreadsheet_path(path: str) -> str:
    """With "./" in front it is the same path, and no formula to a spreadsheet."""
    return re.sub(r"^(?=[\s=+@-])", "./", path)


def _write_pickle(path: Path, value: Any) -> None:
    with path.open("wb") as file:
        file.write(_PICKLE_OPENING)
        file.writelines(_opcodes(value))
        file.write(pickle.STOP)


def _opcodes(value: Any) -> Iterator[bytes]:
    """What pushes `value`. At this protocol, `pickle.dump` would buffer the whole file."""
    if isinstance(value, dict | Pairs):
        yield pickle.EMPTY_DICT
        for key, item in value.items() if isinstance(value, dict) else value.items:
            yield from _opcodes(key)
            yield from _opcodes(item)
            yield pickle.SETITEM
    elif isinstance(value, Columns):
        yield from _opcodes(value.others)
        for place, name in enumerate(value.names, _LIST_MEMO):
            yield from _opcodes(name)
            yield pickle.EMPTY_LIST + pickle.BINPUT + bytes([place]) + pickle.SETITEM
        for row in value.rows:
            for place, item in enumerate(row, _LIST_MEMO):
                yield pickle.BINGET + bytes([place])
                yield from _opcodes(item)
                yield pickle.APPEND + pickle.POP
    elif isinstance(value, Iterator):
        yield pickle.EMPTY_LIST
        for item in value:
            yield from _opcodes(item)
            yield pickle.APPEND
    elif isinstance(value, np.ndarray):
        yield _array_opening(value.shape, value.dtype)
        yield from _opcodes(value.tobytes())
        yield pickle.TUPLE + pickle.BUILD
    else:
        yield pickle.dumps(value, _PROTOCOL)[2:-1]  # without the protocol and the stop


@lru_cache
def _array_opening(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    """An empty array, and its state up to the data. NumPy 2's own pickles name `numpy._core`,
    which NumPy 1 lacks."""
    empty = *_opcodes(np.ndarray), *_opcodes((0,)), pickle.REDUCE
    state = chain.from_iterable(map(_opcodes, (1, shape, dtype, False)))
    return b"".join([*empty, pickle.MARK, *state])


def _write_csv(path: Path, lines: Iterable[str]) -> None:
    with path.open("wb") as file:
        file.writelines(map(str.encode, lines))


def _write_mat(path: Path, cells: Cells) -> None:
    from scipy.io import savemat

    row = np.fromiter(repeat(_NextArray(cells.arrays)), object, cells.length)
    with path.open("wb") as file:
        savemat(file, {cells.name: row})
        file.seek(0)
        file.write(_MAT_OPENING)  # free text, where SciPy put the time


def _write_npy_files(folder: Path, arrays: Pairs) -> None:
    for name, array in arrays.items:
        with (folder / f"{name}.npy").open("xb") as file:  # a disk may ignore letter case
            np.save(file, array)


PICKLE = Container(_write_pickle, (_PICKLE_OPENING,))
JSON = Container(partial(write_json, mark=_JSON_OPENING), (_JSON_OPENING,))
# A copy that another program has saved drops the quotes.
CSV = Container(_write_csv, tuple(f'{CSV_COLUMNS}{end}\n"'.encode() for end in ("", ",confidence")))
MAT = Container(_write_mat, (_MAT_OPENING,))
NPYS = Container(_write_npy_files, ())
