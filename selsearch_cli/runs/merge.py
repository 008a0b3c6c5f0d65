"""A merge: the shards of a run in, the file that an unsharded run would give out."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from selsearch_cli._support.files import claim
from selsearch_cli._support.guard import check_output
from selsearch_cli._support.text import count
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.limits import core_count
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parallel.progress import progress
from selsearch_cli.runs.previous import PROPOSALS, open_previous
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.store.shards import check_shards, merged_records
from selsearch_cli.store.summary import conclude
from selsearch_cli.store.writer import write_records


def merge(
    shards: Sequence[str | Path],
    output: str | Path,
    *,
    jobs: int | None = None,
    prune: bool = False,
    overwrite: bool = False,
) -> Outcome:
    """Join the shards of a run into one file, as ``selsearch merge`` does.

    Parameters
    ----------
    shards : sequence of paths
        Every shard, once.
    output : path
        The HDF5 file to make.
    jobs, prune, overwrite : optional
        As the command's options.

    Returns
    -------
    Outcome
        The number of images, and the reason for each that failed in its shard.

    Examples
    --------
    >>> from selsearch_cli import list_images, run
    >>> for number in range(2):
    ...     _ = run(list_images(["photos"], shard=(number, 2)), f"{number}.h5", "turbo")
    >>> merge(["0.h5", "1.h5"], "all.h5").n_images
    1
    """
    started, paths, output = time.monotonic(), list(map(Path, shards)), Path(output)
    check_output(output, PROPOSALS, paths, overwrite)
    header, n_images = check_shards(paths)
    cores = core_count(jobs)
    with claim(output) as folder:
        if (previous := open_previous(output, header, overwrite)) is not None:
            with previous:
                dropped = set(previous).difference(previous.failures)
            for shard in paths:
                with ProposalFile(shard) as file:
                    dropped.difference_update(file.names)
            if dropped and not (prune or overwrite):
                raise SelsearchError(
                    f"{output} holds {count(len(dropped), 'image')} that the shards lack, such as "
                    f"{min(dropped)}. Choose another output, or pass --prune to drop them."
                )
        with closing(merged_records(paths, header, folder, cores)) as records:
            write_records(output, header, progress(records, n_images, "Merging"), cores, folder)
    return conclude(output, time.monotonic() - started)
