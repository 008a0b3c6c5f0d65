"""Tar archives, plain or compressed, such as WebDataset's shards. An offset is a header's."""

import errno
import posixpath
import tarfile
from collections.abc import Iterator
from functools import cached_property
from typing import IO

from selsearch_cli.sources.containers.base import (
    MAX_IMAGE_BYTES,
    Choice,
    Container,
    check_size,
    member_name,
)

# To get past a member of a compressed archive takes as long as to read it.
MAX_SKIPPED_BYTES = 8 * MAX_IMAGE_BYTES


class Tar(Container):
    def members(self, choice: Choice) -> Iterator[tuple[str | None, int]]:
        offsets: dict[str, int] = {}  # of the images, for the links to them
        for info in self._headers():
            name = None if info.isdir() else member_name(info.name)
            offset = info.offset if info.isreg() else None
            if info.islnk() or info.issym():
                folder = posixpath.dirname(info.name) if info.issym() else ""
                offset = offsets.get(member_name(posixpath.join(folder, info.linkname)) or "")
            if name and offset is not None:
                offsets[name] = offset
                yield name, offset
            elif not info.isdir():
                yield None, 0

    def read(self, member: str, offset: int) -> bytes:
        tar = self._tar_at(offset)
        if not (tar and (info := tar.next()) and info.isreg() and member_name(info.name) == member):
            # It is a link, or the archive has changed since the offset was stored.
            tar = self._tar_at(self._offsets[member]) if member in self._offsets else None
            if not (tar and (info := tar.next())):
                raise FileNotFoundError(errno.ENOENT, "No such file in the archive")
        check_size(info.size)
        content = tar.extractfile(info)
        assert content
        return content.read()

    @cached_property
    def _stream(self) -> IO[bytes]:
        """The archive without its compression, which its first bytes tell."""
        self._archive = tarfile.TarFile.open(fileobj=self.file)
        stream: IO[bytes] = self._archive.fileobj  # type: ignore[assignment]
        self.is_sequential = stream is not self.file
        return stream

    @cached_property
    def _offsets(self) -> dict[str, int]:
        return self.index(Choice()).offsets

    def _tar_at(self, offset: int) -> tarfile.TarFile | None:
        self._stream.seek(offset)
        try:
            return tarfile.TarFile(fileobj=self._stream)
        except tarfile.ReadError:
            return None

    def _headers(self) -> Iterator[tarfile.TarInfo]:
        """Those of whole members. `tarfile` takes a bad header for the end, so we check the end."""
        stream, start = self._stream, 0
        while tar := self._tar_at(start):
            while info := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                if self.is_sequential and tar.offset - info.offset > MAX_SKIPPED_BYTES:
                    raise ValueError(f"{info.name} is over {MAX_SKIPPED_BYTES >> 30} GB")
                stream.seek(min(info.offset_data + info.size, tar.offset) - 1)
                if not stream.read(1):
                    raise EOFError(f"it ends inside {info.name}")
                yield info
            # Zeros mark the end. After them comes another archive, if two were joined with `cat`.
            stream.seek(start := tar.offset)
            while (block := stream.read(tarfile.BLOCKSIZE)) and not any(block):
                start += len(block)
            if start == tar.offset:
                break
            if not block:
                return
        raise EOFError("a header or the end mark is missing")
