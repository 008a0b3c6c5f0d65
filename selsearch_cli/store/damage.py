"""Finding the damaged images of a file that is otherwise readable."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import h5py
import numpy as np

from selsearch_cli._support.hdf5 import READ_ERRORS, fletcher32
from selsearch_cli.errors import DamageError
from selsearch_cli.parallel.progress import progress
from selsearch_cli.proposals import RegionSource
from selsearch_cli.search.regions import Regions
from selsearch_cli.store.layout import COLUMNS
from selsearch_cli.store.reader import ProposalFile

CHUNKS_PER_BLOCK = 64


def check_index(file: ProposalFile) -> None:
    """Raise a DamageError if the names or the other values per image cannot be read."""
    _ = file.names, file.errors, file.starts("boxes"), *map(file.column, COLUMNS)
    if file.config.regions:
        file.starts("regions/data")


def damaged_images(file: ProposalFile, thorough: bool = False) -> set[str]:
    """The names of the images whose boxes or regions cannot be read.

    It compares the checksums and unpacks nothing. If `thorough`, it reads each image as any user
    could, which also finds wrong indices that another program has written. A file of format 1 has
    no checksums, so it is always read in that way. The index must pass `check_index`.
    """
    if thorough or file.format_version == 1:
        names = progress(file.names, len(file), "Reading stored images")
        return {name for index, name in enumerate(names) if not _is_sound(file, index)}
    shared = {"boxes": "boxes", "scores": "boxes"}
    shared |= {"confidence": "boxes"} if file.has_confidence else {}
    shared |= {"regions/data": "regions/data"} if file.config.regions else {}
    is_damaged = np.zeros(len(file), bool)
    for key, rows_of in shared.items():
        starts = file.starts(rows_of)
        for first, end in _damaged_rows(file, key, int(starts[-1])):
            first_image = np.searchsorted(starts, first, "right") - 1
            is_damaged[first_image : np.searchsorted(starts, end)] = True
    return {file.names[index] for index in np.flatnonzero(is_damaged)}


def _damaged_rows(file: ProposalFile, key: str, n_rows: int) -> Iterator[tuple[int, int]]:
    """The first and the end row of each chunk that fails its checksum."""
    try:
        dataset = file.datasets[key]
        step, is_checked, is_plain = dataset.chunks[0], dataset.fletcher32, not dataset.compression
    except READ_ERRORS:
        yield 0, n_rows
        return
    blocks = range(0, n_rows if is_checked else 0, step * CHUNKS_PER_BLOCK)
    for block in progress(blocks, len(blocks), f"Checking {key}", "block"):
        end = min(block + step * CHUNKS_PER_BLOCK, n_rows)
        if is_plain:  # HDF5 checks these more quickly, as it has nothing to unpack
            with suppress(*READ_ERRORS):
                dataset[block:end]
                continue
        for first in range(block, end, step):
            if not _chunk_is_sound(dataset, first):
                yield first, min(first + step, end)


def _chunk_is_sound(dataset: h5py.Dataset, first_row: int) -> bool:
    try:
        _, stored = dataset.id.read_direct_chunk((first_row, 0)[: dataset.id.rank])
    except READ_ERRORS:
        return False
    return fletcher32(stored[:-4]) == stored[-4:]


def _is_sound(file: ProposalFile, index: int) -> bool:
    try:
        found = file.read(index)
        if isinstance(source := found.region_source, RegionSource) and not found.error:
            held = source.load()
            list(source.ready_patches() or ())
            deque(held.labels if isinstance(held, Regions) else held, maxlen=0)
    except DamageError:
        return False
    return True
