"""Storing the results of a user's own loop, as a file that every command accepts."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from selsearch_cli._support.files import claim, drafting, size_of
from selsearch_cli._support.guard import check_output
from selsearch_cli.config import DEFAULT_PRESET, KEPT, ConfigSource, load_config
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.parallel.limits import core_count
from selsearch_cli.proposals import Proposals
from selsearch_cli.runs.journal import Journal, frame_record
from selsearch_cli.runs.previous import PROPOSALS
from selsearch_cli.search.regions import Regions
from selsearch_cli.sources.inputs import open_source
from selsearch_cli.sources.names import to_name
from selsearch_cli.store.layout import Header, Record
from selsearch_cli.store.reader import ProposalFile
from selsearch_cli.store.writer import write_records


@contextmanager
def write_proposals(
    path: str | os.PathLike[str],
    config: ConfigSource = DEFAULT_PRESET,
    *,
    images: str | Path | None = None,
    overwrite: bool = False,
) -> Iterator[ProposalWriter]:
    """Store results from your own loop. Use it in a `with` block, and assign them by name.

    Names may come in any order, and results wait on disk, not in memory. The file appears when the
    block ends. After an exception, nothing is written and an earlier file stays as it was.

    Parameters
    ----------
    path : path
        The HDF5 file to make.
    config : str, path, dict or Config
        The settings of the search, as given to `propose`. Its `top` and `regions` limit what is
        stored.
    images : path, optional
        The folder that the names start from, so that `show` and `file.image` find the pixels.
    overwrite : bool
        Replace any file. Otherwise only one that this function made with the same settings is.

    Yields
    ------
    ProposalWriter

    Examples
    --------
    >>> from selsearch_cli import open_proposals, propose
    >>> with write_proposals("mine.h5", "turbo", images="photos") as out:
    ...     out["trips/0001.jpg"] = propose("photos/trips/0001.jpg", "turbo").select(top=5)
    >>> with open_proposals("mine.h5") as file:
    ...     len(file["trips/0001.jpg"]), file.image("trips/0001.jpg").shape
    (5, (100, 150, 3))
    """
    output, config = Path(path), load_config(config)
    config = replace(config, model=config.model and os.path.abspath(config.model))
    header = Header.new(config, folder=open_source(images).location if images else "")
    check_output(output, PROPOSALS, [config.file, config.model_path], overwrite)
    with claim(output) as folder, drafting(output, folder) as spool:
        if not overwrite:
            _refuse_other_work(output, header)
        spool.mkdir()
        with closing(Journal(spool)) as journal:
            writer = ProposalWriter(header, journal)
            try:
                yield writer
            finally:
                writer.is_open = False
            records = map(journal.read, sorted(journal))
            write_records(output, writer.header, records, core_count(None), folder)


class ProposalWriter:
    """`out[name] = found` stores one image's `Proposals`. A later result replaces an earlier one.

    A name is a relative path with forward slashes. The first image that did not fail sets whether
    the file has regions and confidence, and the others must have them too.

    Examples
    --------
    >>> from selsearch_cli import propose
    >>> with write_proposals("mine.h5") as out:
    ...     out["photo.jpg"] = propose("photo.jpg")
    ...     len(out), "photo.jpg" in out
    (1, True)
    """

    def __init__(self, header: Header, journal: Journal) -> None:
        self.header, self.is_open = header, True
        self._journal = journal
        self._has_confidence: bool | None = None  # None until an image has succeeded

    def __len__(self) -> int:
        return len(self._journal)

    def __contains__(self, name: str | os.PathLike[str]) -> bool:
        return self._stored_name(name) in self._journal

    def __setitem__(self, name: str | os.PathLike[str], found: Proposals) -> None:
        if not self.is_open:
            raise SelsearchError("The file is finished. Assign results inside the `with` block.")
        name = self._stored_name(name)
        if not isinstance(found, Proposals):
            raise UsageError(f"{name}: give Proposals, as from `propose`, not {type(found)}.")
        if found.error:
            record = Record(name, error=found.error)
        else:
            _check_boxes(name, found)
            record = Record.of(name, self._fitted(name, found))
        self._journal.append(self.header, frame_record(record))

    def _stored_name(self, given: str | os.PathLike[str]) -> str:
        """Exports make paths from names, so none may lead out of a folder."""
        name = os.fspath(given) if isinstance(given, str | os.PathLike) else ""
        if not name.isprintable():  # such as the bytes of a file name that are not UTF-8
            name = to_name(name)
        path = PurePosixPath(name)
        if self.header.folder and path.is_relative_to(self.header.folder):
            path = path.relative_to(self.header.folder)
        if not path.parts or path.is_absolute() or ".." in path.parts or "\0" in name:
            raise UsageError(
                f"{given!r} cannot name an image. Give its path inside the folder of images, "
                "such as 'trips/0001.jpg', and that folder as `images`."
            )
        return str(path)

    def _fitted(self, name: str, found: Proposals) -> Proposals:
        """`found`, cut down to what the file stores, if it was searched as the file says."""
        config = self.header.config
        theirs = replace(found.config, top=config.top, regions=config.regions)
        if theirs != config and (differences := Header.new(theirs).differences(Header.new(config))):
            raise UsageError(
                f"{name} was searched with other settings than the file's "
                f"({'; '.join(differences)}). Give `write_proposals` the config of the search."
            )
        held: bool | str = bool(config.regions) and found.region_source is not None
        if held and (config.regions == KEPT or not isinstance(found.held_regions, Regions)):
            held = KEPT
        if self._has_confidence is None:
            self._has_confidence = found.confidence is not None
            self.header = replace(self.header, config=replace(config, regions=held))
        elif held != config.regions or (self._has_confidence and found.confidence is None):
            lacking = "regions" if held != config.regions else "confidence"
            raise UsageError(
                f"{name} lacks the {lacking} that earlier images have. Search all in the same way."
            )
        found = found[: config.top]
        regions = found.patches() if held == KEPT else found.region_source if held else None
        confidence = found.confidence if self._has_confidence else None
        return replace(found, region_source=regions, confidence=confidence)


def _check_boxes(name: str, found: Proposals) -> None:
    """Users can make Proposals of their own, and a file holds whole numbers."""
    boxes, n = found.boxes, len(found)
    shapes = [np.shape(one) for one in (boxes, found.scores, found.confidence) if one is not None]
    if shapes[0] != (n, 4) or set(shapes[1:]) != {(n,)} or min(found.width, found.height) < 1:
        raise UsageError(f"{name}: give an image's size, (n, 4) boxes and (n,) scores.")
    x0, y0, x1, y1 = boxes.T
    sound = (x0 >= 0) & (x0 < x1) & (x1 <= found.width) & (y0 >= 0) & (y0 < y1)
    sound &= y1 <= found.height
    if boxes.dtype.kind == "f":
        sound &= (boxes == np.rint(boxes)).all(axis=1)
    if not sound.all():
        raise UsageError(
            f"{name}: {boxes[sound.argmin()].tolist()} is not x0, y0, x1, y1 in whole pixels of a "
            f"{found.width}×{found.height} image."
        )


def _refuse_other_work(output: Path, header: Header) -> None:
    """A run's file may stand for days of work. Only a run knows its images' fingerprints."""
    if not size_of(output):
        return
    with ProposalFile(output) as earlier:
        config = replace(earlier.config, regions=header.config.regions)
        differences = replace(earlier.header, config=config).differences(header)
        if earlier.column("stamp").any():
            problem = "by `selsearch run`"
        elif differences:
            problem = f"with other settings ({'; '.join(differences)})"
        else:
            return
    raise SelsearchError(
        f"{output} was made {problem}. Choose another name, or replace it with overwrite=True."
    )
