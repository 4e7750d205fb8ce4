"""Samples under gzip or zlib, as a file that can be read at any place."""

import tempfile
import threading
import zlib

from .faults import CutShort, Unreadable
from .file import InputFile

_IN_MEMORY = 2**25  # bytes; more go to a temporary file, so that memory does not grow with a volume
_BYTES_AT_A_TIME = 2**20
_PADDING = 16  # bytes that a writer may add after the samples
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class InflatedFile(InputFile):
    """The `size` bytes that a file holds compressed from `start` on. All are inflated and checked at the first read."""

    def __init__(self, packed: InputFile, start: int, size: int) -> None:
        self.name, self.size, self._packed, self._start = packed.name, size, packed, start
        self.stream = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._is_inflated, self._lock = False, threading.Lock()

    def close(self) -> None:
        self.stream.close()
        self._packed.close()

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        with self._lock:
            if not self._is_inflated:
                self._inflate()
                self._is_inflated = True
            self.stream.seek(offset)
            return self.stream.readinto(buffer)

    def _inflate(self) -> None:
        inflater, place, data = zlib.decompressobj(_GZIP_OR_ZLIB), self._start, b""
        self.stream.seek(0)
        while not (inflater.eof and self.stream.tell() >= self.size):
            if inflater.eof:  # gzip can come in several members
                inflater, data = zlib.decompressobj(_GZIP_OR_ZLIB), inflater.unused_data
            if not data:
                data = self._packed.read(place, _BYTES_AT_A_TIME)
                place += len(data)
            if not (self.stream.write(inflater.decompress(data, _BYTES_AT_A_TIME)) or data):
                raise CutShort(f"its compressed data ends after {self.stream.tell():,} of {self.size:,} bytes")
            if self.stream.tell() > self.size + _PADDING:
                raise Unreadable(f"its header is wrong, or its data damaged: that holds over {self.size:,} bytes")
            data = inflater.unconsumed_tail
