"""A merge: the shards of a run in, the file that an unsharded run would give out."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from itertools import chain, product
from pathlib import Path

import numpy as np

from selsearch_cli._support.files import claim
from selsearch_cli._support.guard import check_output
from selsearch_cli._support.text import count
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parallel.limits import core_count
from selsearch_cli.parallel.outcome import Outcome
from selsearch_cli.parallel.progress import progress
from selsearch_cli.runs.previous import PROPOSALS, open_previous
from selsearch_cli.sources.names import to_path
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.store.shards import check_shards, merged_records
from selsearch_cli.store.summary import conclude
from selsearch_cli.store.writer import write_records

log = logging.getLogger(__name__)

SAMPLED, FEWEST_SAMPLED = 1024, 8  # images of all shards, and of each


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
    _check_same_images(paths, header.folder)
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


def _check_same_images(paths: Sequence[Path], folder: str) -> None:
    """Shards may have read copies of one folder. A sample of their images shows that they did."""
    n_sampled, unchecked = max(FEWEST_SAMPLED, SAMPLED // len(paths)), []
    by_folder = defaultdict(list)
    for path in paths:
        with ProposalFile(path) as file:
            by_folder[file.header.folder].append(path)
    for other, own in by_folder.items():
        if other != folder:
            # Either side's images will do, so one of the two folders may be gone.
            trials = chain(product(own, [folder]), product(by_folder[folder][:1], [other]))
            if not sum(_count_matches(path, there, n_sampled) for path, there in trials):
                unchecked.append(other)
    if unchecked:
        log.warning(
            "Some shards read %s, and others %s. Neither can be read now, so they are taken to be "
            "copies of one folder.", folder, unchecked[0],
        )  # fmt: skip


def _count_matches(path: Path, folder: str, n_sampled: int) -> int:
    """How many of a shard's images `folder` could be seen to hold. Any other bytes are an error."""
    n_matches = 0
    with ProposalFile(path, to_path(folder)) as file:
        digests = file.column("digest")
        # The first ones, as a compressed container is read from its start.
        for position in np.flatnonzero(digests)[:n_sampled].tolist():
            image = file.source_image(position)
            try:
                digest = image.digest()
            except OSError, SelsearchError:
                break
            if digest != digests[position]:
                raise SelsearchError(
                    f"{path} was made from {file.header.folder}, whose {image.name} is not the "
                    f"image {image}. Give the shards of one folder, or of true copies of it."
                )
            n_matches += 1
    return n_matches
