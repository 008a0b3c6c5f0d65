"""From INPUT..., --list and --shard to a source and the sorted names of its images."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.sources.folder import Folder, absolute
from selsearch_cli.sources.lists import read_list
from selsearch_cli.sources.names import stem_of, to_name, to_path
from selsearch_cli.sources.shards import Shard, shard_of
from selsearch_cli.sources.source import Source, SourceImage

MOST_PROBES = 1000  # to see that a list fits its folder; a miss costs a look for every suffix


@dataclass(frozen=True)
class Listing(Sequence[SourceImage]):
    """The images of a source that a command works on. A listed image may be missing.

    `n_skipped` counts hidden entries and other files. With a shard, `names` is that shard's part,
    and `digest` stands for the whole.
    """

    source: Source
    names: Sequence[str]
    n_skipped: int = 0
    shard: Shard | None = None
    digest: str = ""
    list_file: Path | None = None

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, position: Any) -> Any:
        return SourceImage(self.source, self.names[position])

    def __str__(self) -> str:
        return str(self.source)

    def files(self) -> Iterator[str | Path | None]:
        yield self.list_file
        yield from map(self.source.locate, self.names)


def open_source(location: str | Path) -> Source:
    """The source at a path that a user gave, or at a stored location."""
    return Folder.at(location) if isinstance(location, Path) else Folder(location)


def list_images(
    inputs: Sequence[str | Path],
    image_list: str | Path | None = None,
    shard: tuple[int, int] | None = None,
) -> Listing:
    """Find the images that a command is to work on.

    Parameters
    ----------
    inputs : sequence of paths
        Folders, which are searched recursively, and images. Names start at their common parent.
    image_list : path, optional
        A text file of paths or ids. Only those images are taken, and no folder is walked.
    shard : (int, int), optional
        Only part I, counted from 0, of N.

    Returns
    -------
    Listing
        A sequence of the images, with their sorted ``names``.

    Examples
    --------
    >>> list_images(["photos"]).names
    ['trips/0001.jpg']
    """
    for given in inputs:
        if not os.path.exists(given):
            raise SelsearchError(f"{given}: no such file or folder. Give a folder of images.")
    paths = [absolute(Path(given)) for given in inputs]
    folder = Folder.at(os.path.commonpath([one if one.is_dir() else one.parent for one in paths]))
    list_file = Path(image_list) if image_list else None
    entries, n_skipped = (
        (_listed(folder, paths, list_file), 0) if list_file else _walked(folder, paths)
    )
    digest, part = "", Shard(*shard) if shard else None
    if part:
        stems = [stem_of(entry).encode() for entry in entries]
        digest = hashlib.sha256(b"\0".join(sorted(set(stems)))).hexdigest()
        dealt = zip(entries, stems, strict=True)
        entries = [entry for entry, stem in dealt if shard_of(stem, part.total) == part.number]
    if list_file:
        entries = [folder.find(entry) or entry for entry in entries]
    return Listing(folder, sorted(set(entries)), n_skipped, part, digest, list_file)


def _listed(folder: Folder, inputs: Sequence[Path], list_file: Path) -> list[str]:
    if not all(given.is_dir() for given in inputs):
        raise UsageError("With --list, each INPUT is a folder that the listed paths start from.")
    prefixes = {
        to_name(os.path.join(one, "")) for one in (str(folder), os.path.realpath(str(folder)))
    }
    entries = read_list(list_file, folder.find)
    for i, entry in enumerate(entries):
        if entry.startswith(("/", "../")):
            prefix = next(filter(entry.startswith, prefixes), None)
            if prefix is None:
                raise UsageError(
                    f"{list_file} lists {entry}, which is outside {folder}. "
                    "Give as INPUT a folder that holds all listed images."
                )
            entries[i] = entry.removeprefix(prefix)
    if not any(map(folder.find, entries[:: 1 + len(entries) // MOST_PROBES])):
        raise SelsearchError(
            f"The images in {list_file} (such as {entries[0][:200]!r}) are not in {folder}. "
            "Give as INPUT the folder that the listed paths start from."
        )
    return entries


def _walked(folder: Folder, inputs: Sequence[Path]) -> tuple[list[str], int]:
    names: list[str] = []
    n_skipped = 0
    for given in inputs:
        name = to_name(given.relative_to(to_path(folder.location)).as_posix())
        found, skipped = (
            folder.walk("" if name == "." else f"{name}/") if given.is_dir() else ([name], 0)
        )
        if not found:
            raise SelsearchError(f"{given} holds no images. Give a folder of images.")
        names += found
        n_skipped += skipped
    return names, n_skipped
