"""Zip archives. An offset is that of a member's local header."""

import errno
import os
import re
import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from selsearch_cli.sources.containers.base import (
    MAX_IMAGE_BYTES,
    Choice,
    Container,
    check_size,
    member_name,
)

# From PKWARE's APPNOTE 4.3.7: signature, flags, method, CRC, two sizes, and two lengths.
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_LOCAL_SIGNATURE = b"PK\3\4"
_ENCRYPTED, _SIZES_FOLLOW, _UTF8_NAME = 0x1, 0x8, 0x800
_SIZES_IN_EXTRA = 0xFFFFFFFF


class Zip(Container):
    def members(self, choice: Choice) -> Iterator[tuple[str | None, int]]:
        for info in self._archive.infolist() if self._archive else self._salvaged():
            if not info.is_dir():
                yield _name_of(info), info.header_offset

    def read(self, member: str, offset: int) -> bytes:
        content: Any
        if info := self._described_at(offset, member):
            content = zipfile.ZipExtFile(self.file, "r", info)
        elif (info := self._infos.get(member)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file in the archive")
        elif self._archive:
            content = self._archive.open(info)
        else:
            self.file.seek(info.header_offset)
            self._local_header()
            content = zipfile.ZipExtFile(self.file, "r", info)
        check_size(info.file_size)
        # With a size, a member that expands beyond what it states is cut short, and fails its CRC.
        return content.read(info.file_size + 1)

    def _described_at(self, offset: int, member: str) -> zipfile.ZipInfo | None:
        """The member, if its local header says all. That spares each worker the directory, which
        takes about 600 MB per million members. The file is left at the member's data."""
        self.file.seek(offset)
        info = self._local_header()
        if not info or info.flag_bits & (_ENCRYPTED | _SIZES_FOLLOW) or _name_of(info) != member:
            return None
        return info if 0 < info.file_size < _SIZES_IN_EXTRA else None

    @cached_property
    def _archive(self) -> zipfile.ZipFile | None:
        """None if the directory at the archive's end is gone."""
        try:
            return zipfile.ZipFile(self.file)
        except zipfile.BadZipFile:
            return None

    @cached_property
    def _infos(self) -> dict[str | None, zipfile.ZipInfo]:
        infos = {}
        with suppress(EOFError, struct.error):  # `members` reports the damage
            for info in self._archive.infolist() if self._archive else self._salvaged():
                infos[_name_of(info)] = info
        return infos

    def _salvaged(self) -> Iterator[zipfile.ZipInfo]:
        """The whole members of an archive with no directory, from the header before each."""
        size, offset = self.file.seek(0, os.SEEK_END), self.file.seek(0)
        while info := self._local_header():
            info.header_offset, start = offset, self.file.tell()
            if info.flag_bits & _SIZES_FOLLOW:
                offset = self._measure(info)
            elif (offset := start + info.compress_size) > size:
                break
            yield info
            self.file.seek(offset)
        raise EOFError("the archive has no directory")

    def _local_header(self) -> zipfile.ZipInfo | None:
        header = self.file.read(_LOCAL_HEADER.size)
        if len(header) < _LOCAL_HEADER.size or not header.startswith(_LOCAL_SIGNATURE):
            return None
        _, flags, method, crc, *sizes, n_name, n_extra = _LOCAL_HEADER.unpack(header)
        name, extra = self.file.read(n_name), self.file.read(n_extra)
        if _SIZES_IN_EXTRA in sizes and extra.startswith(b"\1\0"):
            sizes = list(struct.unpack_from("<QQ", extra, 4))[::-1]
        info = zipfile.ZipInfo(name.decode("utf-8" if flags & _UTF8_NAME else "cp437", "replace"))
        info.flag_bits, info.compress_type, info.CRC = flags, method, crc
        info.compress_size, info.file_size = sizes
        return info

    def _measure(self, info: zipfile.ZipInfo) -> int:
        """Fill in what a streaming writer put after the data. Returns the next member's offset."""
        start, pending = self.file.tell(), b""
        while self.file.tell() - start <= MAX_IMAGE_BYTES and (block := self.file.read(1 << 16)):
            pending = pending[-24:] + block
            place = self.file.tell() - len(pending)
            # The descriptor is the one that states the size of the data before it.
            for found in re.finditer(rb"(?=PK\x07\x08(.{20}))", pending, re.DOTALL):
                length = place + found.start() - start
                for layout in ("<III", "<IQQ"):
                    crc, stated, size = struct.unpack_from(layout, found[1])
                    if stated == length and (size or length <= 2):
                        info.CRC, info.compress_size, info.file_size = crc, length, size
                        return start + length + 4 + struct.calcsize(layout)
        raise EOFError(f"it ends inside {info.filename}")


def _name_of(info: zipfile.ZipInfo) -> str | None:
    """macOS and Linux write a name's bytes without saying that they are UTF-8."""
    path = info.filename
    if not info.flag_bits & _UTF8_NAME and not path.isascii():
        with suppress(UnicodeError):
            path = path.encode("cp437").decode()
    return member_name(path.replace("\\", "/"))
