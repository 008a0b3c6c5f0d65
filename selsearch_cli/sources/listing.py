"""From INPUT..., --list and --shard to a sorted list of named images."""

import hashlib
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.images import IMAGE_SUFFIXES
from selsearch_cli.sources.names import to_name, to_path
from selsearch_cli.sources.shards import Shard, shard_of

MAX_LIST_BYTES = 2 << 30
MAX_LOOPS = 10_000  # folders that all link to each other have a factorial number of paths
MOST_PROBES = 1000  # to see that a list fits its folder; a miss costs a look for every suffix
_LABEL = re.compile(r"[\s,;][-+]?\d+(?:\.\d+)?$|\t.*")
_AFTER_FILE_NAME = re.compile(
    rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})[\"']?[\s,;].*", re.IGNORECASE
)
# Each try is a round trip on a network disk, so the rare suffixes wait for a miss.
_COMMON_SUFFIXES = (".jpg", ".jpeg", ".png")
_SUFFIX_TRIES = (_COMMON_SUFFIXES, sorted(IMAGE_SUFFIXES.difference(_COMMON_SUFFIXES)))


@dataclass(frozen=True)
class Listing:
    """Sorted image names under the absolute folder `root`. A listed image may be missing.

    `n_skipped` counts hidden entries and other files. With a shard, `names` is that shard's part,
    and `digest` stands for the whole.
    """

    root: Path
    names: list[str]
    n_skipped: int = 0
    shard: Shard | None = None
    digest: str = ""

    def __len__(self) -> int:
        return len(self.names)

    def path(self, name: str) -> Path:
        return self.root / to_path(name)

    @property
    def paths(self) -> list[Path]:
        return list(map(self.path, self.names))


def list_images(
    inputs: Sequence[Path], image_list: Path | None = None, shard: Shard | None = None
) -> Listing:
    """The images in folders and files, or those of them that `image_list` names."""
    for given in inputs:
        if not given.exists():
            raise SelsearchError(f"{given}: no such file or folder. Give a folder of images.")
    inputs = [_absolute(given) for given in inputs]
    root = Path(os.path.commonpath([one if one.is_dir() else one.parent for one in inputs]))
    if image_list:
        entries, n_skipped = _listed(image_list, root, inputs), 0
    else:
        entries, n_skipped = _walked(root, inputs)
    digest = ""
    if shard:
        # By hash, so that a new image moves no other. By stem, as a list may give only that.
        stems = [_stem(entry).encode() for entry in entries]
        digest = hashlib.sha256(b"\0".join(sorted(set(stems)))).hexdigest()
        entries = [
            entry
            for entry, stem in zip(entries, stems, strict=True)
            if shard_of(stem, shard.total) == shard.number
        ]
    if image_list:
        entries = [_find(root, entry) or entry for entry in entries]
    return Listing(root, sorted(set(entries)), n_skipped, shard, digest)


def read_list(path: Path, is_known: Callable[[str], object]) -> list[str]:
    """A list's paths or ids in its own order, without labels.

    `is_known` says whether an entry names an image: "scan 12" may be one, or be "scan" and a label.
    """
    if path.stat().st_size > MAX_LIST_BYTES:
        raise UsageError(f"{path} is over {MAX_LIST_BYTES >> 30} GB, too large to be a list.")
    text = path.read_text("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8, with one image a line.")
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    ids = (line for line in lines if not _is_image(line) and _LABEL.search(line))
    numbered = any(is_known(_tidy(line)) for line in islice(ids, 100))

    def entry(line: str) -> str:
        whole = _tidy(line)
        if _is_image(whole):
            return whole
        if numbered and is_known(whole):
            return whole
        bare = _AFTER_FILE_NAME.sub(r"\1", line)
        return _tidy(bare if bare != line else _LABEL.sub("", line))

    entries = [entry(line) for line in lines if line[0] != "#" or is_known(entry(line))]
    if not entries:
        raise SelsearchError(f"{path} lists no images. Give one path or id a line.")
    return entries


def _tidy(line: str) -> str:
    path = line.strip(' ,;"').replace("\\", "/")
    if "/" in path:
        path = posixpath.normpath(path)
    return path if path.isascii() else path.encode(errors="surrogateescape").decode(
        errors="backslashreplace"
    )  # fmt: skip


def _listed(image_list: Path, root: Path, inputs: Sequence[Path]) -> list[str]:
    if not all(given.is_dir() for given in inputs):
        raise UsageError("With --list, each INPUT is a folder that the listed paths start from.")
    prefixes = {to_name(os.path.join(one, "")) for one in (root, root.resolve())}
    entries = read_list(image_list, lambda entry: _find(root, entry))
    for i, entry in enumerate(entries):
        if entry.startswith(("/", "../")):
            prefix = next(filter(entry.startswith, prefixes), None)
            if prefix is None:
                raise UsageError(
                    f"{image_list} lists {entry}, which is outside {root}. "
                    "Give as INPUT a folder that holds all listed images."
                )
            entries[i] = entry.removeprefix(prefix)
    if not any(_find(root, entry) for entry in entries[:: 1 + len(entries) // MOST_PROBES]):
        raise SelsearchError(
            f"The images in {image_list} (such as {entries[0][:200]!r}) are not in {root}. "
            "Give as INPUT the folder that the listed paths start from."
        )
    return entries


def _find(root: Path, entry: str) -> str | None:
    """The name of the image that a path or an id stands for."""
    path = f"{root}/{to_path(entry)}"
    if _is_image(entry) and os.access(path, os.F_OK):
        return entry
    for suffixes in _SUFFIX_TRIES:
        found = [
            spelt
            for suffix in suffixes
            for spelt in islice(_existing(path, suffix), 1)  # some disks ignore letter case
        ]
        if len(found) > 1:
            raise SelsearchError(
                f"The listed id {entry} could be {entry}{found[0]} or {entry}{found[1]} in {root}. "
                "List it with its suffix."
            )
        if found:
            return entry + found[0]
    return entry if os.path.isfile(path) else None


def _existing(path: str, suffix: str) -> Iterator[str]:
    return (spelt for spelt in (suffix, suffix.upper()) if os.access(path + spelt, os.F_OK))


def _walked(root: Path, inputs: Sequence[Path]) -> tuple[list[str], int]:
    names: list[str] = []
    n_skipped = 0
    for given in inputs:
        relative = given.relative_to(root).as_posix()
        if given.is_dir():
            found, skipped = _walk(given, "" if given == root else f"{relative}/")
            if not found:
                raise SelsearchError(f"{given} holds no images. Give a folder of images.")
            names += found
            n_skipped += skipped
        else:
            names.append(to_name(relative))
    return names, n_skipped


def _walk(top: Path, prefix: str) -> tuple[list[str], int]:
    """Follows links, except to a folder that holds the link."""
    names: list[str] = []
    n_skipped = n_loops = 0
    pending = [(str(top), prefix, frozenset(map(_identity, top.resolve().parents)))]
    while pending:
        folder, prefix, above = pending.pop()
        if (identity := _identity(folder)) in above:
            n_loops += 1
            if n_loops > MAX_LOOPS + len(names):
                raise SelsearchError(f"The links in {top} form too many loops. Use --list.")
            continue
        above |= {identity}
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name == "lost+found":
                    n_skipped += 1
                elif (kind := _kind(entry)) == stat.S_IFDIR:
                    pending.append((entry.path, f"{prefix}{entry.name}/", above))
                elif kind == stat.S_IFREG and _is_image(entry.name):
                    names.append(to_name(prefix + entry.name))
                else:
                    n_skipped += 1
    return names, n_skipped


def _kind(entry: os.DirEntry[str]) -> int:
    """A broken link counts as a file, so that it is reported if it is named like an image."""
    if entry.is_file(follow_symlinks=False):  # known without a call to the disk
        return stat.S_IFREG
    try:
        return stat.S_IFMT(entry.stat().st_mode)
    except OSError:
        return stat.S_IFREG


def _identity(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _absolute(path: Path) -> Path:
    """Links keep their names, unless `..` makes their targets matter."""
    plain = Path(os.path.abspath(path))
    return plain if plain.exists() and plain.samefile(path) else path.resolve()


def _is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def _stem(name: str) -> str:
    return name[: name.rfind(".")] if _is_image(name) else name
