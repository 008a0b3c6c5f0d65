"""Videos. A member is a frame's number, counted from 0 as a player shows them."""

import errno
import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from selsearch_cli.sources.containers.base import Choice, Container

# We report damage ourselves. OpenCV reads this when it first opens a video.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")

import cv2

_MISSING_SHARE = 0.1  # many formats state only a duration, so their frame count is an estimate
_PACKETS = -1  # the format in which OpenCV hands frames over without decoding them


class Video(Container):
    is_sequential = True  # seeking is not exact in all formats
    _capture: Any = None
    _stream: Any = None
    _n_grabbed = 0
    _has_ended = False

    def members(self, choice: Choice) -> Iterator[tuple[str | None, int]]:
        self._rewind()
        stated = int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        if self._has_exactly(stated):
            yield from ((f"{frame:09}", 0) for frame in range(0, stated, choice.every))
            return
        self._rewind()
        milliseconds = 0
        while self._grab():
            milliseconds = self._capture.get(cv2.CAP_PROP_POS_MSEC)
            if (self._n_grabbed - 1) % choice.every == 0:
                yield f"{self._n_grabbed - 1:09}", 0
        # Where the frame rate varies, a whole video has fewer frames than its duration suggests.
        by_time = milliseconds / 1000 * self._capture.get(cv2.CAP_PROP_FPS) + 1
        if max(self._n_grabbed, by_time) < (1 - _MISSING_SHARE) * stated - 1:
            raise EOFError(f"{self._n_grabbed:,} of its {stated:,} frames can be decoded")

    def read(self, member: str, offset: int) -> bytes:
        frame = int(member) if member.isdecimal() else -1
        if self._capture is None or frame < self._n_grabbed - 1:
            self._rewind()
        while self._n_grabbed <= frame and self._grab():
            pass
        bgr: Any = self._capture.retrieve()[1] if self._n_grabbed - 1 == frame >= 0 else None
        if bgr is None:
            raise FileNotFoundError(errno.ENOENT, "No such frame can be decoded in the video")
        header = b"P6 %d %d 255\n" % (bgr.shape[1], bgr.shape[0])  # Netpbm, which is plain RGB
        return header + cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB).tobytes()

    def close(self) -> None:
        if self._capture is not None:
            self._capture.release()
        super().close()

    def _has_exactly(self, n_frames: int) -> bool:
        """Whether the timestamps of the last frames and the number of packets both say so.

        That spares decoding the video to count them. They disagree if it is cut off, if it was
        trimmed without encoding it again, and often if its frame rate varies.
        """
        if n_frames < 2 or not self._grab():
            return False
        self._capture.set(cv2.CAP_PROP_POS_FRAMES, n_frames - 1)
        if (
            not self._grab()
            or self._capture.get(cv2.CAP_PROP_POS_FRAMES) != n_frames
            or self._grab()
        ):
            return False
        self._rewind()
        if not self._capture.set(cv2.CAP_PROP_FORMAT, _PACKETS):
            return False
        while self._grab():
            pass
        self._capture.release()
        self._capture = None
        return self._n_grabbed == n_frames

    def _rewind(self) -> None:
        """Given a stream and no path, FFmpeg cannot be led to other files by a playlist."""
        if self._capture is not None:
            self._capture.release()
        self.file.seek(0)
        self._stream, self._n_grabbed, self._has_ended = _Stream(self.file), 0, False
        self._capture = cv2.VideoCapture(self._stream, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        self._stream.raise_kept_error()
        if not self._capture.isOpened():
            raise ValueError("FFmpeg finds no video that it can decode")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)

    def _grab(self) -> bool:
        """A frame that fails ends the video, or later ones would be numbered by who read them."""
        grabbed = not self._has_ended and self._capture.grab()
        self._stream.raise_kept_error()
        self._n_grabbed, self._has_ended = self._n_grabbed + grabbed, not grabbed
        return grabbed


class _Stream(io.BufferedIOBase):
    """A file for FFmpeg, which would take an error for the video's end. So errors are kept."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._error: BaseException | None = None

    def read(self, size: int | None = -1) -> bytes:
        return self._guarded(self._file.read, size, on_error=b"")

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._guarded(self._file.seek, offset, whence, on_error=-1)

    def raise_kept_error(self) -> None:
        if self._error:
            raise self._error

    def _guarded(self, function: Any, *arguments: Any, on_error: Any) -> Any:
        try:
            return on_error if self._error else function(*arguments)
        except BaseException as error:
            self._error = error
            return on_error
