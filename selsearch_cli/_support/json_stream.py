"""JSON that is written as it is made, so that no output has to fit in memory."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple


class Pairs(NamedTuple):
    """A dict whose items are made as they are written. An iterator stands for such a list."""

    items: Iterable[tuple[Any, Any]]


class Encoded(str):
    """Text that is JSON already. In a list, it may be several values with commas between."""


def write_json(path: Path, value: Any, mark: bytes) -> None:
    """`mark` is white space before the value, by which the guard knows the file for ours."""
    with path.open("wb") as file:
        file.write(mark)
        file.writelines(map(str.encode, _pieces(value)))
        file.write(b"\n")


def _pieces(value: Any) -> Iterator[str]:
    if isinstance(value, Pairs):
        yield "{"
        for index, (key, item) in enumerate(value.items):
            yield ",\n" * bool(index) + json.dumps(key) + ":"
            yield from _pieces(item)
        yield "}"
    elif isinstance(value, Iterator):
        yield "["
        for index, item in enumerate(value):
            yield ",\n" * bool(index)
            yield from _pieces(item)
        yield "]"
    else:
        yield value if isinstance(value, Encoded) else json.dumps(value)
