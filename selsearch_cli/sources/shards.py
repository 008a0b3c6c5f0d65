"""Dealing images out to the jobs of a cluster."""

import hashlib
from typing import NamedTuple


class Shard(NamedTuple):
    """Part `number`, counted from 0, of `total`."""

    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def shard_of(stem: bytes, total: int) -> int:
    """By hash, so that a new image moves no other. By stem, as a list may give only that."""
    return int.from_bytes(hashlib.sha256(stem).digest()[:8], "big") % total
