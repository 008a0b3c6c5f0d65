"""Joining the shards of one run."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from selsearch_cli.errors import SelsearchError
from selsearch_cli.store.layout import Header, Record, Shard
from selsearch_cli.store.reader import BLOCK_BYTES, ProposalFile

BUFFER_BYTES = 64 << 20  # over all shards
MOST_NAMED = 20


def merged_header(files: Sequence[ProposalFile]) -> Header:
    """The header of the whole run. Refuses files that are not each of its shards, once."""
    by_shard: dict[Shard, ProposalFile] = {}
    for file in files:
        shard = file.header.shard
        if shard is None:
            raise SelsearchError(f"{file.path} is not a shard. Give files made with --shard I/N.")
        if shard in by_shard:
            raise SelsearchError(
                f"Shard {shard} is repeated: {by_shard[shard].path} and {file.path}. "
                "Give each shard once."
            )
        by_shard[shard] = file
    # Measured against the majority, so that the message blames the odd one.
    kinds = {shard: _kind(shard, file.header) for shard, file in sorted(by_shard.items())}
    usual = Counter(kinds.values()).most_common(1)[0][0]
    first, model = next((shard, by_shard[shard]) for shard in kinds if kinds[shard] == usual)
    for shard, file in by_shard.items():
        if shard.total != first.total:
            problem = f"is shard {shard}, but {model.path} is {first}. Give the shards of one run"
        elif differences := replace(file.header, shard=first).differences(model.header):
            problem = (
                f"has other settings than {model.path} ({'; '.join(differences)}). "
                "Run that shard again with --overwrite"
            )
        elif file.header.listing != model.header.listing:
            problem = (
                f"saw another listing of images than {model.path}: the folder or the list changed "
                "between the jobs. Run the shards again; they keep their finished images"
            )
        else:
            continue
        raise SelsearchError(f"{file.path} {problem}.")
    if n_missing := first.total - len(by_shard):
        shards = (Shard(number, first.total) for number in range(len(by_shard) + MOST_NAMED))
        missing = [str(one) for one in shards if one not in by_shard][: min(n_missing, MOST_NAMED)]
        more = f" and {n_missing - MOST_NAMED:,} more" if n_missing > MOST_NAMED else ""
        raise SelsearchError(
            f"Missing {'shard' if n_missing == 1 else 'shards'}: {', '.join(missing)}{more}. "
            "Run each with --shard, and give all the files."
        )
    return replace(model.header, shard=None, listing="")


def merged_records(files: Sequence[ProposalFile]) -> Iterator[Record]:
    block_bytes = min(BLOCK_BYTES, BUFFER_BYTES // len(files))
    streams = (file.records(block_bytes=block_bytes) for file in files)
    return heapq.merge(*streams, key=attrgetter("name"))


def _kind(shard: Shard, header: Header) -> Header:
    return replace(header, folder="", shard=Shard(0, shard.total))
