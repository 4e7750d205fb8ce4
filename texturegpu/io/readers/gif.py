"""GIF, through Pillow itself, since imageio changes how the whole process loads GIFs."""

import struct
from collections.abc import Iterator
from io import BytesIO

from PIL import Image

from texturegpu.io.channels import Channels
from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.raster import DecodedRaster, Frame, FrameSource
from texturegpu.io.readers.pillow import header_faults, samples_of

_IMAGE, _EXTENSION, _TRAILER = b",", b"!", b";"


class GifSource(FrameSource):
    def _open(self) -> None:
        data, ends = self.file.read(), [0]
        try:
            for end in _frame_ends(data):
                ends.append(end)
        except Unreadable as fault:
            if len(ends) == 1:
                raise
            self._break = Unreadable(f"after {len(ends) - 1} whole frame(s): {fault}")
        self._count = len(ends) - 1
        with header_faults():
            self._image = Image.open(BytesIO(data[: ends[-1]] + _TRAILER), formats=["GIF"])

    def _frame(self, index: int) -> Frame:
        self._image.seek(index)  # a frame is drawn on those before it, so it is decoded now, in order
        return Frame(DecodedRaster.of(samples_of(self._image.convert("RGBA"))), Channels.usual(4, 256))


def _frame_ends(data: bytes) -> Iterator[int]:
    """Where each frame ends. Pillow would take a cut for the proper end, and can crash on a frame off the screen."""
    screen = struct.unpack_from("<2H", data, 6)
    position, is_first = 13 + _colour_table_bytes(data[10]), True
    while (kind := data[position : position + 1]) != _TRAILER:
        if position + (10 if kind == _IMAGE else 1) > len(data):
            raise CutShort("the GIF has no end")
        if kind == _IMAGE:
            left, top, width, height, flags = struct.unpack_from("<4HB", data, position + 1)
            needed = max(screen[0], left + width), max(screen[1], top + height)
            if needed != screen and not is_first:  # viewers enlarge the screen for the first
                raise Unreadable("a frame of the GIF lies outside its screen")
            screen, is_first = needed, False
            position = _end_of_blocks(data, position + 11 + _colour_table_bytes(flags))
            yield position
        else:  # decoders skip stray bytes
            position = _end_of_blocks(data, position + 2) if kind == _EXTENSION else position + 1


def _end_of_blocks(data: bytes, position: int) -> int:
    while position < len(data):
        if data[position] == 0:
            return position + 1
        position += data[position] + 1
    raise CutShort("the GIF has no end")


def _colour_table_bytes(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0
