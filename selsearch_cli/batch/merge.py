"""A merge: the shards of a run in, the file that an unsharded run would give out."""

import resource
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from selsearch_cli.batch.output import claim, open_previous, refuse_inputs
from selsearch_cli.batch.pool import core_count
from selsearch_cli.batch.progress import progress
from selsearch_cli.batch.run import Options, conclude
from selsearch_cli.errors import SelsearchError
from selsearch_cli.store.merge import merged_header, merged_records
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.store.summary import count
from selsearch_cli.store.writer import write_records


def merge(shards: Sequence[Path], output: Path, options: Options) -> int:
    """Returns the exit status."""
    started = time.monotonic()
    refuse_inputs(output, shards)
    _allow_open_files(len(shards) + 64)
    with ExitStack() as stack:
        files = [stack.enter_context(ProposalFile(path)) for path in shards]
        header = merged_header(files)
        folder = stack.enter_context(claim(output))
        if (previous := open_previous(output, header, options.overwrite)) is not None:
            with previous:
                dropped = set(previous).difference(previous.failures, *files)
            if dropped and not (options.prune or options.overwrite):
                raise SelsearchError(
                    f"{output} holds {count(len(dropped), 'image')} that the shards lack, such as "
                    f"{min(dropped)}. Choose another output, or pass --prune to drop them."
                )
        records = progress(merged_records(files), sum(map(len, files)), "Merging")
        write_records(output, header, records, core_count(options.jobs), folder)
    return conclude(output, options.allow_failures, time.monotonic() - started)


def _allow_open_files(number: int) -> None:
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= allowed < number:
        with suppress(ValueError, OSError):  # opening the files then reports the limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (number, most))
