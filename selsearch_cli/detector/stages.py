"""The finished stages of a training run, kept so that the same command carries on after them."""

import logging
import time
from collections.abc import Callable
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
        for path in sorted(folder.glob("detector-*.h5"))[:1]:
            with read_versioned(path, _KIND, _VERSION) as (_, attributes):
                same = attributes["fingerprint"] == fingerprint
            if not same and not overwrite:
                raise SelsearchError(
                    f"{folder} holds unfinished training with other settings, images or "
                    "annotations. Use those to carry on, or pass --overwrite to start again."
                )
            if not same:
                self.clear()

    def path(self, name: str) -> Path:
        return self._folder / f"detector-{name.lower().replace(' ', '-')}"

    def run(self, name: str, make: Callable[[str], dict[str, Array]]) -> dict[str, Array]:
        """The arrays that `make(name)` gives, or gave in an earlier run."""
        path = self.path(f"{name}.h5")
        if path.exists():
            log.info("%s: kept from an earlier run.", name)
            with read_versioned(path, _KIND, _VERSION) as (file, _):
                return read_arrays(file)
        started = time.monotonic()
        arrays = make(name)
        with create_versioned(path, _KIND, _VERSION) as file:
            file.attrs["fingerprint"] = self._fingerprint
            write_arrays(file, arrays)
        log.info("%s: done in %.0f s.", name, time.monotonic() - started)
        return arrays

    def clear(self) -> None:
        # Stage files go first: none may outlive the data that it points into.
        for pattern in ("detector-*.h5", "detector-*"):
            for path in self._folder.glob(pattern):
                path.unlink()
