"""From INPUT..., --list and --shard to a source and the sorted names of its images."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.sources.containers import is_container
from selsearch_cli.sources.containers.base import Choice
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.inputs import resolve_inputs
from selsearch_cli.sources.lists import check_some_exist, entries_under
from selsearch_cli.sources.members import Members, Stored
from selsearch_cli.sources.names import stem_of
from selsearch_cli.sources.shards import Shard
from selsearch_cli.sources.source import Source


@dataclass(eq=False)
class Listing(Sequence[SourceImage]):
    """The images that a command works on, sorted by name. A listed image may be missing.

    They are plain files and the `members` of containers, which are listed on first use.
    With a shard, they are that shard's part, and `digest` stands for the whole.
    """

    source: Source
    plain_names: Sequence[str]
    members: Members | None = None
    n_passed_over: int = 0
    shard: Shard | None = None
    digest: str = ""
    list_file: Path | None = None

    @cached_property
    def names(self) -> Sequence[str]:
        return (
            sorted([*self.plain_names, *self.members.names]) if self.members else self.plain_names
        )

    @property
    def n_skipped(self) -> int:
        """Hidden entries, sidecars and other files."""
        return self.n_passed_over + (self.members.n_skipped if self.members else 0)

    @property
    def damaged(self) -> Collection[str]:
        """The containers that could not be listed to their end."""
        return self.members.damaged if self.members else ()

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, position: Any) -> Any:
        return self.image(self.names[position])

    def __str__(self) -> str:
        return str(self.source)

    def image(self, name: str) -> SourceImage:
        member = self.members and self.members.image(name)
        return member or SourceImage(self.source, name, self.source.known_stamp(name))

    def only(self, names: Sequence[str]) -> Listing:
        """The same source's images of these `names`, in their order."""
        part = replace(self)
        part.names = names
        return part

    def prepare(self, stored: Iterable[Stored], jobs: int | None) -> None:
        """Get what it takes to tell which `stored` images have changed.

        Containers whose images are all among them stay unopened. The stamps of new files are left
        to the workers, so that a search of a remote folder starts at once.
        """
        if self.source.is_remote and self.plain_names:
            stored, plain = list(stored), set(self.plain_names)
            self.source.look_up([name for name, _, _ in stored if name in plain])
        if self.members:
            self.members.load(stored, jobs)

    def files(self) -> Iterator[str | Path | None]:
        yield self.list_file
        yield from map(self.source.locate, self.plain_names)
        yield from map(self.source.locate, self.members.containers if self.members else ())


def list_images(
    inputs: Sequence[str | Path],
    image_list: str | Path | None = None,
    shard: tuple[int, int] | None = None,
    *,
    every: int = 1,
    column: str | None = None,
) -> Listing:
    """Find the images that a command is to work on.

    Parameters
    ----------
    inputs : sequence of paths, URLs and patterns
        Folders, which are searched recursively; images; and tar, zip, Parquet and video files,
        which stand for the images in them. Names start at the inputs' common parent.
    image_list : path, optional
        A text file of paths or ids. Only those images are taken, and no folder is walked.
    shard : (int, int), optional
        Only part I, counted from 0, of N.
    every : int
        Of a video, take every n-th frame.
    column : str, optional
        Of a Parquet table with several columns of images, the one to take.

    Returns
    -------
    Listing
        A sequence of the images, with their sorted ``names``.

    Examples
    --------
    >>> list_images(["photos"]).names
    ['trips/0001.jpg']
    >>> import shutil
    >>> _ = shutil.make_archive("s0", "tar", "photos")
    >>> list_images(["s*.tar"]).names
    ['s0.tar/trips/0001.jpg']
    """
    part, list_file = (
        Shard.checked(shard) if shard else None,
        Path(image_list) if image_list else None,
    )
    if every < 1:
        raise UsageError(f"every is {every!r}; use a whole number from 1 up.")
    source, kinds = resolve_inputs(inputs)
    containers = sorted(
        name for name, kind in kinds.items() if kind == "file" and is_container(name)
    )
    plain = {
        name: kind for name, kind in kinds.items() if kind == "folder" or not is_container(name)
    }
    members = Members(source, containers, Choice(every, column)) if containers else None
    n_skipped = 0
    if not list_file:
        entries, n_skipped = _walked(source, plain)
    elif "file" in plain.values():
        raise UsageError("With --list, each INPUT is a folder that the listed paths start from.")
    elif members:
        entries = members.choose(list_file, with_folders=bool(plain), is_sharded=bool(part))
    else:
        entries = entries_under(source, list_file, source.find)
        check_some_exist(entries, source, list_file)
    digest = ""
    if part:
        wanted = members.wanted if members else None
        stems = sorted({*map(stem_of, entries), *containers, *(wanted or ())})
        digest = hashlib.sha256("\0".join(stems).encode()).hexdigest()
        entries = list(filter(part.holds, entries))
        members = members and members.dealt(part)
    if list_file:
        entries = [source.find(entry) or entry for entry in entries]
    return Listing(source, sorted(set(entries)), members, n_skipped, part, digest, list_file)


def _walked(source: Source, kinds: dict[str, str]) -> tuple[list[str], int]:
    names: list[str] = []
    n_skipped = 0
    for name, kind in kinds.items():
        found, skipped = source.walk(name and f"{name}/") if kind == "folder" else ([name], 0)
        if not found:
            raise SelsearchError(
                f"{source.locate(name).rstrip('/')} holds no images. Give a folder of images or, "
                "for the containers in a folder, a pattern such as 'shards/*.tar'."
            )
        names += found
        n_skipped += skipped
    return names, n_skipped
