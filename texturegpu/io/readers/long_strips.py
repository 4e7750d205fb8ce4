"""Any part of a compressed strip without all of it in memory, for TIFFs that hold a whole scene in one."""

import sys
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from tifffile import COMPRESSION

from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.file import InputFile

Read = Callable[[int, int], bytes]  # so many bytes of the compressed strip, from this place on
# A strip's decoded bytes, piece by piece. With each comes a way to start again after it, if the compression has one.
Pieces = Iterator[tuple[bytes, "Callable[[], Pieces] | None"]]

_READ_BYTES, _PIECE_BYTES = 2**16, 2**20
_BOOKMARK_EVERY = 2**23  # decoded bytes; a bookmark of deflate takes about 100 kB

_CLEAR, _END = 256, 257
_CODE_WIDTHS = np.repeat([9, 10, 11, 12], [254, 512, 1024, 3328])  # of the LZW codes that follow a clear code
_CODE_ENDS = np.cumsum(_CODE_WIDTHS)


class LongStrip:
    """Reading forwards is quick. Going back starts again from a bookmark, or under zstd and LZMA from the top."""

    def __init__(self, file: InputFile, offset: int, size: int, compression: int) -> None:
        def read(start: int, count: int) -> bytes:
            return file.read(offset + start, min(count, size - start))

        self._bookmarks: list[tuple[int, Callable[[], Pieces]]] = [(0, partial(DECODERS[compression], read))]
        self._pieces, self._piece, self._end = self._bookmarks[0][1](), b"", 0  # where that piece ends

    def read(self, start: int, count: int) -> bytearray:
        place, resume = self._bookmarks[bisect_right(self._bookmarks, start, key=lambda each: each[0]) - 1]
        if start < self._end - len(self._piece) or place > self._end:
            self._pieces, self._piece, self._end = resume(), b"", place
        data = bytearray()
        while len(data) < count:
            while self._end <= start + len(data):
                self._advance()
            first = start + len(data) - (self._end - len(self._piece))
            data += self._piece[first : first + count - len(data)]
        return data

    def _advance(self) -> None:
        if (following := next(self._pieces, None)) is None:
            raise CutShort("a compressed strip ends before its last row")
        self._piece, resume = following
        self._end += len(self._piece)
        if resume and self._end >= self._bookmarks[-1][0] + _BOOKMARK_EVERY:
            self._bookmarks.append((self._end, resume))


def _deflate(read: Read, place: int = 0, state: Any = None) -> Pieces:
    decoder = state.copy() if state else zlib.decompressobj()
    while not decoder.eof:
        data = read(place, _READ_BYTES)
        piece = decoder.decompress(data, _PIECE_BYTES)
        if not (piece or data):
            return
        place += len(data) - len(decoder.unconsumed_tail)
        yield piece, partial(_deflate, read, place, decoder.copy())


def _lzw(read: Read, bit: int = 0) -> Pieces:
    """LZW empties its table at each clear code, so the codes up to the next one make a whole stream of their own."""
    from imagecodecs import lzw_decode

    if bit == 0 and read(0, 1) != b"\x80":  # the form of before 1992, whose bits run the other way
        yield bytes(lzw_decode(read(0, sys.maxsize))), None
        return
    while True:  # `bit` is where the last nine bits of a clear code start
        data = read(bit // 8, int(_CODE_ENDS[-1]) // 8 + 4)
        ends = bit % 8 + 9 + _CODE_ENDS
        ends = ends[: np.searchsorted(ends, 8 * len(data), side="right")]
        words = np.ndarray(len(data), ">u4", bytes(3) + data, strides=1)  # the four bytes that end with each
        codes = words[(ends - 1) >> 3] >> (-ends & 7) & (1 << _CODE_WIDTHS[: len(ends)]) - 1
        stops = np.flatnonzero((codes == _CLEAR) | (codes == _END))
        if not stops.size and len(ends) == len(_CODE_ENDS):
            raise Unreadable("it is damaged: an LZW strip does not clear its table")
        stop = int(ends[stops[0]]) if stops.size else 8 * len(data)  # some writers leave out the last code
        length = stop - bit % 8
        run = int.from_bytes(data) >> 8 * len(data) - stop & (1 << length) - 1
        run |= _END - _CLEAR if stops.size else 0
        piece = bytes(lzw_decode((run << -length % 8).to_bytes(-(-length // 8))))
        if not stops.size or codes[stops[0]] == _END:
            yield piece, None
            return
        bit += length - 9
        yield piece, partial(_lzw, read, bit)


def _zstd(read: Read) -> Pieces:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return _forwards_only(zstd.ZstdDecompressor, read)


def _lzma(read: Read) -> Pieces:
    import lzma  # some builds of Python lack it

    return _forwards_only(lzma.LZMADecompressor, read)


def _forwards_only(new_decoder: Callable[[], Any], read: Read) -> Pieces:
    decoder, place = new_decoder(), 0
    while True:
        if decoder.eof:  # another frame can follow
            decoder, place = new_decoder(), place - len(decoder.unused_data)
        data = read(place, _READ_BYTES) if decoder.needs_input else b""
        if decoder.needs_input and not data:
            return
        place += len(data)
        yield decoder.decompress(data, _PIECE_BYTES), None


DECODERS: dict[int, Callable[[Read], Pieces]] = {
    COMPRESSION.ADOBE_DEFLATE: _deflate,
    COMPRESSION.DEFLATE: _deflate,
    COMPRESSION.LZW: _lzw,
    COMPRESSION.ZSTD: _zstd,
    COMPRESSION.LZMA: _lzma,
}
