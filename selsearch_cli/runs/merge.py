"""A merge: the shards of a run in, the file that an unsharded run would give out."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from selsearch_cli._support.guard import check_not_input
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.pool import core_count
from selsearch_cli.parallel.progress import progress
from selsearch_cli.runs.previous import claim, open_previous
from selsearch_cli.runs.run import Options, conclude
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.store.shards import check_shards, merged_records
from selsearch_cli.store.summary import count
from selsearch_cli.store.writer import write_records


def merge(shards: Sequence[Path], output: Path, options: Options) -> int:
    """Returns the exit status."""
    started = time.monotonic()
    check_not_input(output, shards)
    header, n_images = check_shards(shards)
    cores = core_count(options.jobs)
    with claim(output) as folder:
        if (previous := open_previous(output, header, options.overwrite)) is not None:
            with previous:
                dropped = set(previous).difference(previous.failures)
            for shard in shards:
                with ProposalFile(shard) as file:
                    dropped.difference_update(file.names)
            if dropped and not (options.prune or options.overwrite):
                raise SelsearchError(
                    f"{output} holds {count(len(dropped), 'image')} that the shards lack, such as "
                    f"{min(dropped)}. Choose another output, or pass --prune to drop them."
                )
        with closing(merged_records(shards, header, folder, cores)) as records:
            write_records(output, header, progress(records, n_images, "Merging"), cores, folder)
    return conclude(output, options.allow_failures, time.monotonic() - started)
