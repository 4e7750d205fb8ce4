"""Uncompressed video, Y4M and raw, from a file or a pipe. Of a file, only the Y planes are read."""

import math
import re
import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np

from texturegpu.io.channels import Channels, limited_black, scale_of_depth
from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.file import InputFile
from texturegpu.io.layouts import Layout
from texturegpu.io.limits import MAX_HEADER_BYTES, check_decodable, check_shape
from texturegpu.io.raster import DecodedRaster, Raster, StoredFrame, StridedRaster, check_samples
from texturegpu.io.source import NO_TIMES
from .timed import TimedSource

Y4M_SIGNATURE = b"YUV4MPEG2"
_COLOUR_SPACE = re.compile(
    rb"mono(?P<mono_depth>9|1[0-6])?|(?P<sampling>411|420|422|444)(?:jpeg|mpeg2|paldv|(?P<alpha>alpha)|p(?P<depth>9|1[0-6]))?"
)
_SKIPPED_AT_A_TIME = 2**20


class _YuvSource(TimedSource):
    """Frames of one `Layout`, one after another."""

    _layout: Layout
    _offsets: Sequence[int]  # where each frame's samples start in a file
    _most: int | None = None  # the greatest sample that is allowed, where that is checked
    _is_full_range: bool | None = None
    _rate: tuple[int, int] | None = None  # so many frames in so many seconds

    def _time_of(self, index: int) -> float:
        return index * self._rate[1] / self._rate[0] if self._rate else math.nan

    def _numbers_at(self, start: float, stop: float) -> tuple[int, int | None]:
        if not self._rate:
            raise Unreadable(NO_TIMES)
        first, end = (bisect_left(range(sys.maxsize // 2), time, key=self._time_of) for time in (start, stop))
        return first, None if stop == math.inf else end

    def _starts_frame(self, index: int) -> bool:
        """Read from a pipe what comes before a frame's samples; whether a frame must now follow."""
        return False

    def _frame(self, index: int) -> StoredFrame:
        layout, offset = self._layout, self._offsets[index] + (self._layout.packed_at or 0)
        shape, strides = (layout.height, layout.width), (*layout.luma_strides, layout.stored_type.itemsize)
        return self._frame_of(StridedRaster(self.file, offset, shape, layout.stored_type, strides, self._most), index)

    def _frame_of(self, raster: Raster, index: int) -> StoredFrame:
        layout = self._layout
        padding = 16 - layout.depth if layout.high_bits else 0
        black = 0 if self._is_full_range else limited_black(layout.depth)
        channels = Channels(full_scale=scale_of_depth(layout.depth), padding_bits=padding, black=black)
        time = self._time_of(index) if self._rate else None
        return StoredFrame(raster, channels, time=time, full_range=self._is_full_range)

    def _frames(self, wanted: range) -> Iterator[StoredFrame]:
        return self._piped_frames(wanted) if self.file.is_pipe else super()._frames(wanted)

    def _piped_frames(self, wanted: range) -> Iterator[StoredFrame]:
        layout = self._layout
        check_decodable(layout.height, layout.width, layout.luma_bytes)
        for index in range(wanted.stop):
            is_promised = self._starts_frame(index)
            luma = np.empty(layout.luma_bytes, np.uint8)
            held = _fill(self.file, luma)
            if index == 0 and not is_promised and bytes(luma[: min(held, len(Y4M_SIGNATURE))]) == Y4M_SIGNATURE:
                raise Unreadable("it carries Y4M, which states its own layout: leave out raw (--raw)")
            held += _skip(self.file, layout.frame_bytes - layout.luma_bytes)
            if held == 0 and not is_promised:
                return
            if held < layout.frame_bytes:
                raise _cut(index, held, layout)
            if index in wanted:
                shape = layout.height, layout.width
                samples = np.ndarray(shape, layout.stored_type, luma, layout.packed_at or 0, layout.luma_strides)
                check_samples(samples, self._most)
                yield self._frame_of(DecodedRaster.of(samples), index)


class RawSource(_YuvSource):
    def _open(self) -> None:
        if self.options.raw is None:
            raise Unreadable("raw video has no header: give its layout with raw (--raw), as in 1920x1080:yuv420p")
        self._layout = layout = self.options.raw
        check_shape(layout.height, layout.width)
        if 8 < layout.depth < 16 and not layout.high_bits:  # samples above it give a wrong layout away
            self._most = 2**layout.depth - 1
        whole, rest = divmod(self.file.size, layout.frame_bytes)
        if rest:
            of_y = layout.width * layout.height * layout.stored_type.itemsize
            raise Unreadable(
                f"its size is no whole number of frames: a frame of {layout.width}x{layout.height} takes "
                f"{of_y} bytes of Y + {layout.frame_bytes - of_y} of other samples = "
                f"{layout.frame_bytes} bytes, and {self.file.size} bytes = {whole} x {layout.frame_bytes} + {rest}; "
                "the layout (--raw) is wrong, or the file is cut short"
            )
        self.frame_count = None if self.file.is_pipe else whole
        self._offsets = range(0, self.file.size, layout.frame_bytes)


class Y4mSource(_YuvSource):
    _offsets: "array[int]"

    def _open(self) -> None:
        header = self.file.stream.readline(MAX_HEADER_BYTES) if self.file.is_pipe else self._line_at(0)
        self._layout = parse_y4m_header(header)
        if stated := re.search(rb" XCOLORRANGE=(FULL|LIMITED)", header):
            self._is_full_range = stated[1] == b"FULL"
        if rate := re.search(rb" F([1-9]\d{0,17}):([1-9]\d{0,17})\s", header):  # 0:0 stands for unknown
            self._rate = int(rate[1]), int(rate[2])
        if self.file.is_pipe:
            self.frame_count = None
            return
        self._offsets = array("q")
        try:
            self._find_frames(len(header))
        except Unreadable as fault:
            if not self._offsets:
                raise
            self._break = fault
        self.frame_count = len(self._offsets)

    def _line_at(self, offset: int) -> bytes:
        text = self.file.read(offset, 128)
        if b"\n" not in text:
            text = self.file.read(offset, MAX_HEADER_BYTES)
        return b"".join(text.partition(b"\n")[:2])

    def _find_frames(self, offset: int) -> None:
        layout = self._layout
        while line := self._line_at(offset):
            _check_frame_line(line, len(self._offsets))
            offset += len(line)
            if self.file.size - offset < layout.frame_bytes:
                raise _cut(len(self._offsets), self.file.size - offset, layout)
            self._offsets.append(offset)
            offset += layout.frame_bytes

    def _starts_frame(self, index: int) -> bool:
        if line := self.file.stream.readline(MAX_HEADER_BYTES):
            _check_frame_line(line, index)
        return bool(line)


def parse_y4m_header(line: bytes) -> Layout:
    if not line.startswith(Y4M_SIGNATURE):
        raise Unreadable(
            "it is empty" if not line else "it is not Y4M; a pipe must carry Y4M, or raw video with its layout (--raw)"
        )
    if not line.endswith(b"\n"):
        raise Unreadable(f"its Y4M header has no end within {len(line):,} bytes")
    tags = {word[:1]: word[1:] for word in line.split()[1:]}
    if not all(re.fullmatch(rb"\d{1,18}", tags.get(name, b"")) for name in (b"W", b"H")):
        raise Unreadable("its Y4M header lacks a proper width (W) or height (H)")
    width, height = int(tags[b"W"]), int(tags[b"H"])
    check_shape(height, width)
    older_tag = re.search(rb" XYSCSS=(\S+)", line)
    name = tags.get(b"C", older_tag[1] if older_tag else b"420")
    space = _COLOUR_SPACE.fullmatch(name.lower())
    if space is None:
        raise Unreadable(f"its Y4M colour space {name[:40].decode('latin-1')!a} is not supported")
    sampling = space["sampling"].decode() if space["sampling"] else None
    return Layout(width, height, sampling, int(space["depth"] or space["mono_depth"] or 8), bool(space["alpha"]))


def _check_frame_line(line: bytes, index: int) -> None:
    if not (line.startswith((b"FRAME\n", b"FRAME ")) or b"FRAME".startswith(line)):
        raise Unreadable(f"it is damaged: there is no FRAME line where frame {index} should start")
    if not line.endswith(b"\n"):
        raise CutShort(f"after {index} whole frame(s), the FRAME line of the next has no end")


def _cut(index: int, held: int, layout: Layout) -> CutShort:
    return CutShort(
        f"after {index} whole frame(s), the next has {held:,} of the {layout.frame_bytes:,} bytes that "
        f"{layout.width} x {layout.height} pixels take"
    )


def _fill(pipe: InputFile, buffer: np.ndarray) -> int:
    """Read until the buffer is full or the pipe ends; the number of bytes read."""
    held = 0
    while held < len(buffer) and (count := pipe.stream.readinto(buffer[held:].data)):
        held += count
    return held


def _skip(pipe: InputFile, count: int) -> int:
    scratch = np.empty(min(count, _SKIPPED_AT_A_TIME), np.uint8)
    return sum(_fill(pipe, scratch[: count - done]) for done in range(0, count, _SKIPPED_AT_A_TIME))
