"""Joining the shards of one run."""

import heapq
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from operator import attrgetter
from pathlib import Path

from selsearch_cli.errors import SelsearchError
from selsearch_cli.sources.shards import Shard
from selsearch_cli.store.layout import Header, Record
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.store.writer import write_records

MOST_OPEN = 128  # each open HDF5 file takes a descriptor and megabytes, and slows the others
BLOCK_BYTES = 256 << 10
MOST_NAMED = 20


def check_shards(paths: Sequence[Path]) -> tuple[Header, int]:
    """The header and the number of images of the run whose every shard is given, once."""
    found: dict[Shard, tuple[Path, Header]] = {}
    n_images = 0
    for path in paths:
        with ProposalFile(path) as file:
            header, shard = file.header, file.header.shard
            n_images += len(file)
        if shard is None:
            raise SelsearchError(f"{path} is not a shard. Give files made with --shard I/N.")
        if shard in found:
            raise SelsearchError(
                f"Shard {shard} is repeated: {found[shard][0]} and {path}. Give each shard once."
            )
        found[shard] = path, header
    # Measured against the majority, so that the message blames the odd one.
    kinds = {
        shard: replace(found[shard][1], folder="", shard=Shard(0, shard.total))
        for shard in sorted(found)
    }
    commonest = Counter(kinds.values()).most_common(1)[0][0]
    usual = next(shard for shard, kind in kinds.items() if kind == commonest)
    usual_path, usual_header = found[usual]
    for shard, (path, header) in found.items():
        if shard.total != usual.total:
            problem = f"is shard {shard}, but {usual_path} is {usual}. Give the shards of one run"
        elif differences := replace(header, shard=usual).differences(usual_header):
            problem = (
                f"has other settings than {usual_path} ({'; '.join(differences)}). "
                "Run that shard again with --overwrite"
            )
        elif header.listing != usual_header.listing:
            problem = (
                f"saw another listing of images than {usual_path}: the folder or the list changed "
                "between the jobs. Run the shards again; they keep their finished images"
            )
        else:
            continue
        raise SelsearchError(f"{path} {problem}.")
    if n_missing := usual.total - len(found):
        shards = (Shard(number, usual.total) for number in range(usual.total))
        missing = ", ".join(islice((str(one) for one in shards if one not in found), MOST_NAMED))
        more = f" and {n_missing - MOST_NAMED:,} more" if n_missing > MOST_NAMED else ""
        raise SelsearchError(
            f"Missing {'shard' if n_missing == 1 else 'shards'}: {missing}{more}. "
            "Run each with --shard, and give all the files."
        )
    return replace(usual_header, shard=None, listing=""), n_images


def merged_records(
    paths: Sequence[Path], header: Header, scratch: Path, threads: int
) -> Generator[Record]:
    """All images in the order of their names. Very many files are first joined in `scratch`."""
    with ExitStack() as stack:
        left = list(paths)
        while len(left) > MOST_OPEN:
            joined = scratch / f".draft-of-{len(left)}-files"
            stack.callback(joined.unlink, missing_ok=True)
            size = min(MOST_OPEN, len(left) - MOST_OPEN + 1)
            records = merged_records(left[:size], header, scratch, threads)
            write_records(joined, header, records, threads)
            left = [*left[size:], joined]
        files = [stack.enter_context(ProposalFile(path)) for path in left]
        streams = (file.records(block_bytes=BLOCK_BYTES) for file in files)
        yield from heapq.merge(*streams, key=attrgetter("name"))
