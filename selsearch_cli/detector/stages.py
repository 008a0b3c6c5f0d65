"""The finished work of a training run, kept so that the same command carries on after it."""

import io
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.files import sha256_of
from selsearch_cli._support.hdf5 import create_versioned, read_arrays, read_versioned, write_arrays
from selsearch_cli.errors import SelsearchError
from selsearch_cli.runs.journal import Journal, frame_record
from selsearch_cli.store.layout import Record

log = logging.getLogger(__name__)

_KIND, _VERSION = "detector training stage", 1


type Numbered = Iterable[tuple[int, Iterable[Any]]]


class _Header(NamedTuple):
    fingerprint: str
    stage: str

    def attributes(self) -> dict[str, Any]:
        return self._asdict()


class Stages:
    """Files in `folder`. `fingerprint` stands for everything that decides their content."""

    def __init__(self, folder: Path, fingerprint: str, overwrite: bool) -> None:
        self._folder, self._fingerprint = folder, fingerprint
        stored = fingerprint
        for path in folder.glob("detector-*.h5"):
            with suppress(SelsearchError), read_versioned(path, _KIND, _VERSION) as (_, attributes):
                stored = attributes["fingerprint"]
        if stored != fingerprint:
            if not overwrite:
                raise SelsearchError(
                    f"{folder} holds unfinished training with other settings, images or "
                    "annotations. Use those to carry on, or pass --overwrite to start again."
                )
            self.clear()

    def path(self, name: str) -> Path:
        return self._folder / f"detector-{name.lower().replace(' ', '-')}"

    def run(
        self, name: str, make: Callable[[str], dict[str, Array]], data: Path | None = None
    ) -> dict[str, Array]:
        """The arrays that `make(name)` gives, or gave in an earlier run. It may write `data` too.

        A stage whose files are damaged is done again. It gives the same, so later ones stay good.
        """
        path = self.path(f"{name}.h5")
        if path.exists():
            with (
                suppress(SelsearchError, OSError),
                read_versioned(path, _KIND, _VERSION) as (file, attributes),
            ):
                if (attributes["fingerprint"], attributes["data"]) == (
                    self._fingerprint,
                    _checksum(data),
                ):
                    arrays = read_arrays(file)
                    log.info("%s: kept from an earlier run.", name)
                    return arrays
            log.warning("%s: what an earlier run left is damaged, so this stage is redone.", name)
        started = time.monotonic()
        arrays = make(name)
        with create_versioned(path, _KIND, _VERSION) as file:
            file.attrs.update(fingerprint=self._fingerprint, data=_checksum(data))
            write_arrays(file, arrays)
        Journal(self._folder).delete()
        log.info("%s: done in %.0f s.", name, time.monotonic() - started)
        return arrays

    def by_image(
        self, name: str, n_images: int, make: Callable[[list[int]], Numbered]
    ) -> Iterator[tuple[int, list[Array]]]:
        """Within the stage `name`: each image's number and arrays, journalled as they come.

        `make` takes the numbers that no earlier run has finished. It leaves out those that fail.
        """
        header = _Header(self._fingerprint, name)
        with closing(Journal(self._folder)) as journal:
            if journal.attributes() == header.attributes():
                journal.load()
                log.info("%s: %d of %d images are done already.", name, len(journal), n_images)
            else:
                journal.delete()
            for number, arrays in make([i for i in range(n_images) if str(i) not in journal]):
                np.savez(packed := io.BytesIO(), *arrays)
                journal.append(header, frame_record(Record(str(number), regions=packed.getvalue())))
            for number in sorted(map(int, journal)):
                with np.load(io.BytesIO(journal.read(str(number)).regions)) as stored:
                    yield number, list(stored.values())

    def clear(self) -> None:
        Journal(self._folder).delete()
        # Stage files go first: none may outlive the data that it points into.
        for pattern in ("detector-*.h5", "detector-*"):
            for path in self._folder.glob(pattern):
                path.unlink()


def _checksum(path: Path | None) -> str:
    return sha256_of(path) if path else ""
