"""What a worker does with one image. The search is imported late: the parent never needs it."""

import hashlib
import os
import stat
import struct
from dataclasses import dataclass
from io import BufferedReader

import numpy as np

from selsearch_cli.errors import ImageError, SelsearchError
from selsearch_cli.images import read_image
from selsearch_cli.runs.journal import frame_record
from selsearch_cli.sources.names import to_path
from selsearch_cli.store.layout import Header, Record


@dataclass(frozen=True)
class Search:
    """Call it with an image's name to get that image's journal frame."""

    header: Header
    threads: int = 1

    def __call__(self, name: str) -> bytes:
        from selsearch_cli.api import propose

        try:
            with _open(to_path(f"{self.header.folder}/{name}")) as file:
                stamp = stamp_of(os.fstat(file.fileno()))
                pixels, orientation = read_image(file)
                digest = _digest(file)
                if stamp_of(os.fstat(file.fileno())) != stamp:
                    digest = 0  # it changed meanwhile, so the next run must read it again
        except OSError as error:
            raise ImageError(error.strerror) from error
        found = propose(pixels, self.header.config, threads=self.threads)
        return frame_record(
            Record.of(name, found, orientation=orientation, stamp=stamp, digest=digest)
        )

    def prepare(self) -> None:
        """Compile the kernels, and make sure that this machine will give the expected results."""
        from selsearch_cli.api import warm_up

        config = self.header.config
        if differences := Header.new(config, shard=self.header.shard).differences(self.header):
            raise SelsearchError(
                f"A worker has another installation ({'; '.join(differences)}). "
                "Give all machines the same selsearch and model."
            )
        warm_up(config)
        if config.regions:
            from selsearch_cli._support.jit import compile_lock
            from selsearch_cli.store.labels import encode_labels

            with compile_lock():
                encode_labels(np.zeros((1, 1), np.int32))


def stamp_of(status: os.stat_result) -> int:
    """The change time is in it, as `cp -p` and `tar` can give new bytes an old time."""
    fields = struct.pack("<qdd", status.st_size, status.st_mtime, status.st_ctime)
    return _as_number(hashlib.sha256(fields).digest())


def digest_of(path: str) -> int:
    with _open(path) as file:
        return _digest(file)


def _open(path: str) -> BufferedReader:
    if not stat.S_ISREG(os.stat(path).st_mode):  # a pipe would block
        raise ImageError("not a regular file")
    return open(path, "rb")


def _digest(file: BufferedReader) -> int:
    file.seek(0)
    return _as_number(hashlib.file_digest(file, "sha256").digest())


def _as_number(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little", signed=True)
