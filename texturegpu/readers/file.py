"""An open input, whose bytes any number of threads can read."""

import os
import sys
import threading
from io import FileIO
from typing import Any

import numpy as np

from texturegpu.errors import CutShort, Unreadable

STANDARD_INPUT = "-"
_SMALL_READ = 2**15  # bytes that cost about as much as one call to the system
_LARGE_READ = 2**22


class InputFile:
    """A file, or a pipe. A pipe has no `size`, and is read only in order, through `stream`."""

    def __init__(self, path: str) -> None:
        self._is_ours = path != STANDARD_INPUT
        self.name = path if self._is_ours else "standard input"
        if self._is_ours:
            # Unbuffered, since a thread that waits on a buffered pipe holds a lock that Python needs in order to exit.
            self.stream: Any = FileIO(path)
        elif sys.stdin is None or sys.stdin.isatty():
            raise Unreadable("nothing is piped into it; feed it Y4M, as from `ffmpeg -i clip.mp4 -f yuv4mpegpipe -`")
        else:
            self.stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        self.is_pipe = not (self._is_ours and self.stream.seekable())
        self.size = 0 if self.is_pipe else os.fstat(self.stream.fileno()).st_size
        # Decoders move the position of `stream`. Without positional reads, ours need a handle and a lock of their own.
        self._second = None if self.is_pipe or hasattr(os, "preadv") else FileIO(path)
        self._second_lock = threading.Lock()

    def close(self) -> None:
        if self._is_ours:
            self.stream.close()
        if self._second:
            self._second.close()

    def read(self, offset: int = 0, count: int = sys.maxsize) -> bytes:
        """Return `count` bytes, or as many as the file has from `offset` on."""
        data = bytearray(max(min(count, self.size - offset), 0))
        self.read_into(offset, data)
        return bytes(data)

    def read_into(self, offset: int, buffer: Any) -> None:
        """Fill a buffer of bytes."""
        if self.stream.closed:
            raise Unreadable("it was closed before this plane was read")
        rest = memoryview(buffer)
        while rest:
            count = self._read_some(offset, rest[: 2**30])
            if not count:
                raise CutShort(f"it has no byte {offset:,}")
            offset, rest = offset + count, rest[count:]

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        if self._second is None:
            return os.preadv(self.stream.fileno(), [buffer], offset)
        with self._second_lock:
            self._second.seek(offset)
            return self._second.readinto(buffer)

    def read_strided(self, offset: int, strides: tuple[int, ...], out: np.ndarray) -> None:
        """Fill `out` from an array that lies in the file with these strides, holding little else in memory."""
        steps = [stride if size > 1 else 0 for size, stride in zip(out.shape, strides, strict=True)]
        span = out.itemsize + sum((size - 1) * step for size, step in zip(out.shape, steps, strict=True))
        if out.flags.c_contiguous and all(step in (0, own) for step, own in zip(steps, out.strides, strict=True)):
            self.read_into(offset, out.reshape(-1).view(np.uint8))
        elif span <= _SMALL_READ or span <= min(_LARGE_READ, 16 * out.nbytes):
            data = np.empty(span, np.uint8)
            self.read_into(offset, data)
            out[...] = np.ndarray(out.shape, out.dtype, data, strides=steps)
        else:
            axis = steps.index(max(steps))
            first, second = np.array_split(out, 2, axis)
            self.read_strided(offset, strides, first)
            self.read_strided(offset + first.shape[axis] * strides[axis], strides, second)
