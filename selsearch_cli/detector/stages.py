"""The finished stages of a training run, kept so that the same command carries on after them."""

import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.hdf5 import create_versioned, read_arrays, read_versioned, write_arrays
from selsearch_cli.errors import SelsearchError

log = logging.getLogger(__name__)

_KIND, _VERSION = "detector training stage", 1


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
        log.info("%s: done in %.0f s.", name, time.monotonic() - started)
        return arrays

    def clear(self) -> None:
        # Stage files go first: none may outlive the data that it points into.
        for pattern in ("detector-*.h5", "detector-*"):
            for path in self._folder.glob(pattern):
                path.unlink()


def _checksum(path: Path | None) -> str:
    if path is None:
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
