"""Random access to a deflate stream, for TIFFs that hold a whole scene in one compressed strip."""

import zlib

from texturegpu.io.faults import CutShort
from texturegpu.io.file import InputFile


class Inflated:
    """Any range of the bytes of one long deflate stream, without all of them in memory."""

    _BOOKMARK_EVERY = 2**23  # inflated bytes; a bookmark takes about 100 kB

    def __init__(self, file: InputFile, offset: int, size: int) -> None:
        self._file, self._end = file, offset + size
        self._bookmarks = [(offset, zlib.decompressobj())]  # where in the file to go on, and with what state
        self._resume(0)

    def _resume(self, bookmark: int) -> None:
        self._offset, inflater = self._bookmarks[bookmark]
        self._inflater, self._position = inflater.copy(), bookmark * self._BOOKMARK_EVERY

    def read(self, start: int, count: int) -> bytes:
        bookmark = min(start // self._BOOKMARK_EVERY, len(self._bookmarks) - 1)
        if not bookmark * self._BOOKMARK_EVERY <= self._position <= start:
            self._resume(bookmark)
        while self._position < start:
            self._inflate(start - self._position)
        parts = []
        while self._position < start + count:
            parts.append(self._inflate(start + count - self._position))
        return b"".join(parts)

    def _inflate(self, most: int) -> bytes:
        data = self._file.read(self._offset, min(2**16, self._end - self._offset))
        next_bookmark = len(self._bookmarks) * self._BOOKMARK_EVERY
        part = self._inflater.decompress(data, min(most, 2**20, next_bookmark - self._position))
        if not part and (self._inflater.eof or not data):
            raise CutShort("a compressed strip ends before its last row")
        self._offset += len(data) - len(self._inflater.unconsumed_tail)
        self._position += len(part)
        if self._position == next_bookmark:
            self._bookmarks.append((self._offset, self._inflater.copy()))
        return part
