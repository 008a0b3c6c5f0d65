"""A remote object as a file that can seek, fetched in ranges."""

import errno
import io
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

FIRST_BLOCK = 1 << 20  # about what a link carries in the time of one round trip
LARGEST_BLOCK = 16 << 20


class RemoteFile(io.RawIOBase):
    """While it is read in order, the blocks grow, and the next one is fetched in the background.

    `fetch(start, end)` gives fewer bytes only at the object's end. A server that knows no ranges
    gives the whole object, which is then kept. `size()` is asked only for a seek from the end.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], size: Callable[[], int]) -> None:
        self._fetch, self._size = fetch, size
        self._position = self._start = self._length = 0
        self._block, self._is_last = b"", False
        self._next: Future[tuple[int, bytes, bool]] | None = None
        self._background = ThreadPoolExecutor(1)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        base = self._size() if whence == os.SEEK_END else self._position * (whence == os.SEEK_CUR)
        if base + offset < 0:
            raise OSError(errno.EINVAL, "Invalid argument")  # as a local file does
        self._position = base + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = self._start + len(self._block)
        if self._position < self._start or (self._position >= end and not self._is_last):
            self._load(end)
        first = self._position - self._start
        part = memoryview(self._block)[first : first + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def close(self) -> None:
        self._background.shutdown(wait=False, cancel_futures=True)
        super().close()

    def _load(self, end: int) -> None:
        follows, pending, self._next = 0 <= self._position - end < self._length, self._next, None
        if not follows:
            # Near the start, a whole object from a server without ranges would pass for a range.
            start, self._length = self._position * (self._position >= FIRST_BLOCK), FIRST_BLOCK
            loaded = self._range(start, FIRST_BLOCK)
        else:
            loaded = pending.result() if pending else self._range(end, self._length)
        self._start, self._block, self._is_last = loaded
        if not self._is_last and (follows or not self._start):
            end = self._start + len(self._block)
            # Shorter than what lies before it, so a whole object cannot pass for this range either.
            self._length = min(2 * self._length, LARGEST_BLOCK, end - 1)
            self._next = self._background.submit(self._range, end, self._length)

    def _range(self, start: int, length: int) -> tuple[int, bytes, bool]:
        """Where the block starts, its bytes, and whether the object ends with it."""
        block = self._fetch(start, start + length)
        return 0 if len(block) > length else start, block, len(block) != length
