"""Dealing images out to the jobs of a cluster."""

import hashlib
from typing import NamedTuple

from selsearch_cli.errors import UsageError
from selsearch_cli.sources.names import stem_of


class Shard(NamedTuple):
    """Part `number`, counted from 0, of `total`."""

    number: int
    total: int

    @classmethod
    def checked(cls, pair: tuple[int, int]) -> Shard:
        if not 0 <= pair[0] < pair[1]:
            raise UsageError(f"The shard {pair} is not (I, N) with I from 0 to N - 1.")
        return cls(*pair)

    def holds(self, name: str) -> bool:
        return shard_of(stem_of(name).encode(), self.total) == self.number

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def shard_of(stem: bytes, total: int) -> int:
    """By hash, so that a new image moves no other. By stem, as a list may give only that."""
    return int.from_bytes(hashlib.sha256(stem).digest()[:8], "big") % total
