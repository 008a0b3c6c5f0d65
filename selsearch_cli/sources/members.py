"""The images of a listing that lie inside containers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.sources.containers import possible_containers
from selsearch_cli.sources.containers.base import Choice
from selsearch_cli.sources.containers.indexing import Stored as Stored
from selsearch_cli.sources.containers.indexing import index_containers
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.lists import entries_under
from selsearch_cli.sources.names import stem_of
from selsearch_cli.sources.shards import Shard
from selsearch_cli.sources.source import Source

_MISSING = "No such image in its container"


class _Facts(NamedTuple):
    """What all members of a container share."""

    stamp: int
    seek_seconds: float
    problem: str


@dataclass(eq=False)
class Members:
    """The members of `containers`; of those, only the `wanted` names and the `shard`'s, if given.

    A container that is damaged counts as one more image, under its own name, which fails.
    """

    source: Source
    containers: Sequence[str]
    choice: Choice
    wanted: set[str] | None = None
    shard: Shard | None = None
    n_skipped: int = 0
    _facts: dict[str, _Facts] = field(default_factory=dict)
    _offsets: dict[str, int] | None = None

    @property
    def names(self) -> list[str]:
        offsets, wanted = self.load(), self.wanted
        names: Iterable[str] = offsets
        if wanted is not None:
            names = [name for name in offsets if name in wanted or stem_of(name) in wanted]
            missing = wanted.difference(names, map(stem_of, names))
            names += [name for name in missing if self._container_of(name)]
        names = [*names, *self.damaged]
        return list(filter(self.shard.holds, names)) if self.shard else names

    @cached_property
    def damaged(self) -> set[str]:
        self.load()
        return {name for name, facts in self._facts.items() if facts.problem}

    def image(self, name: str) -> SourceImage | None:
        if (container := self._container_of(name)) is None:
            return None
        stamp, seconds, problem = self._facts[container]
        if offset := self.load().get(name):
            return SourceImage(self.source, name, stamp, offset, seconds)
        return SourceImage(self.source, name, problem=problem if name == container else _MISSING)

    def load(self, stored: Iterable[Stored] = (), jobs: int | None = None) -> dict[str, int]:
        """Each member's offset, by its full name. The containers are listed on the first call."""
        if self._offsets is None:
            offsets = {}
            for name, stamp, index in index_containers(
                self.source, self.containers, self.choice, stored, jobs
            ):
                self._facts[name] = _Facts(stamp, index.seconds, index.problem)
                self.n_skipped += index.n_skipped
                offsets.update({f"{name}/{member}": at + 1 for member, at in index.offsets.items()})
            self._offsets = offsets
        return self._offsets

    def dealt(self, shard: Shard) -> Members:
        """Whole containers in turn, if there are enough: one added at the end moves no other."""
        if len(self.containers) < shard.total:
            return replace(self, shard=shard)
        own = self.containers[shard.number :: shard.total]
        return replace(self, containers=own, _facts={}, _offsets=None, n_skipped=0)

    def choose(self, list_file: Path, with_folders: bool, is_sharded: bool) -> list[str]:
        """Want only a list's members. Returns its other entries."""
        containers = set(self.containers)

        def is_inside(entry: str) -> bool:
            return not containers.isdisjoint(possible_containers(entry))

        entries = entries_under(self.source, list_file, lambda entry: False)
        if not with_folders and not any(map(is_inside, entries)):
            if is_sharded and len(containers) > 1:
                raise UsageError(
                    f"With --shard, each line of {list_file} starts with its container's name, "
                    f"such as {self.containers[0]}/, since a job opens only its own containers."
                )
            entries = self._with_containers(entries, list_file)
        self.wanted = set(filter(is_inside, entries))
        return [entry for entry in entries if entry not in self.wanted]

    def _with_containers(self, entries: list[str], list_file: Path) -> list[str]:
        """The full names of entries that are paths inside the containers."""
        wanted, found = set(entries), dict[str, str]()
        for name in self.load():
            inside = name[len(self._container_of(name) or "") + 1 :]
            for entry in wanted.intersection((inside, stem_of(inside))):
                if found.setdefault(entry, name) != name:
                    raise SelsearchError(
                        f"The listed {entry} could be {found[entry]} or {name}. "
                        "List its whole name."
                    )
        if not found:
            raise SelsearchError(
                f"The images in {list_file} (such as {entries[0][:200]!r}) are not in the "
                "containers."
            )
        return [found.get(entry, entry) for entry in entries]

    def _container_of(self, name: str) -> str | None:
        self.load()
        return next((one for one in possible_containers(name) if one in self._facts), None)
