"""Text files that name images: one path or id per line, perhaps with a label."""

import os
import posixpath
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from selsearch_cli._support.image_formats import IMAGE_SUFFIXES
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.sources.names import is_image, to_name
from selsearch_cli.sources.source import Source

MAX_LIST_BYTES = 2 << 30
MOST_PROBES = 1000  # to see that a list fits its folder; a miss costs a look for every suffix
_LABEL = re.compile(r"[\s,;][-+]?\d+(?:\.\d+)?$|\t.*")
_AFTER_FILE_NAME = re.compile(
    rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})[\"']?[\s,;].*", re.IGNORECASE
)


def read_list(path: Path, is_known: Callable[[str], object]) -> list[str]:
    """A list's paths or ids in its own order, without labels.

    `is_known` says whether an entry names an image: "scan 12" may be one, or be "scan" and a label.
    """
    if path.stat().st_size > MAX_LIST_BYTES:
        raise UsageError(f"{path} is over {MAX_LIST_BYTES >> 30} GB, too large to be a list.")
    text = path.read_text("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8, with one image per line.")
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    ids = (line for line in lines if not is_image(line) and _LABEL.search(line))
    numbered = any(is_known(_tidy(line)) for line in islice(ids, 100))

    def entry(line: str) -> str:
        whole = _tidy(line)
        if is_image(whole) or (numbered and is_known(whole)):
            return whole
        bare = _AFTER_FILE_NAME.sub(r"\1", line)
        return _tidy(bare if bare != line else _LABEL.sub("", line))

    entries = [entry(line) for line in lines if line[0] != "#" or is_known(entry(line))]
    if not entries:
        raise SelsearchError(f"{path} lists no images. Give one path or id per line.")
    return entries


def entries_under(source: Source, path: Path, is_known: Callable[[str], object]) -> list[str]:
    """A list's entries, with any that are absolute made relative to the source."""
    roots = (source.location, to_name(os.path.realpath(str(source))))
    prefixes = {_tidy(root).removesuffix("/") + "/" for root in roots}
    entries = read_list(path, is_known)
    for i, entry in enumerate(entries):
        if entry.startswith(("/", "../")) or ":/" in entry[:12]:
            prefix = next(filter(entry.startswith, prefixes), None)
            if prefix is None:
                raise UsageError(
                    f"{path} lists {entry.partition('?')[0].rpartition('@')[2]}, which is outside "
                    f"{source}. Give as INPUT a folder that holds all listed images."
                )
            entries[i] = entry.removeprefix(prefix)
    return entries


def check_some_exist(entries: list[str], source: Source, path: Path) -> None:
    if not any(map(source.find, entries[:: 1 + len(entries) // MOST_PROBES])):
        raise SelsearchError(
            f"The images in {path} (such as {entries[0][:200]!r}) are not in {source}. "
            "Give as INPUT the folder that the listed paths start from."
        )


def _tidy(line: str) -> str:
    path = line.strip(' ,;"').replace("\\", "/")
    if "/" in path:
        path = posixpath.normpath(path)
    return path if path.isascii() else path.encode(errors="surrogateescape").decode(
        errors="backslashreplace"
    )  # fmt: skip
