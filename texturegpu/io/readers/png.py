"""PNG and APNG.

Pillow inflates and unfilters the rows. Its PNG plug-in is not used, because it cuts 16-bit colour to 8 bits, rescales
low depths, skips the checksums of the pixels, and pads an image whose data ends early with black.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from PIL import Image

from texturegpu.io.channels import Channels, Model, full_palette, scale_of_depth
from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.limits import MAX_DEFLATE_RATIO, check_claim, check_memory, check_shape
from texturegpu.io.raster import DecodedRaster, Frame, FrameSource
from texturegpu.io.readers.pillow import check_room, exif_orientation, samples_of

_PALETTE_TYPE = 3
# colour type: (channels, allowed depths)
_COLOUR_TYPES = {0: (1, (1, 2, 4, 8, 16)), 2: (3, (8, 16)), 3: (1, (1, 2, 4, 8)), 4: (2, (8, 16)), 6: (4, (8, 16))}
# bits a pixel: Pillow's (mode, raw mode) that leaves them as they are
_VERBATIM = {1: ("P", "P;1"), 2: ("P", "P;2"), 4: ("P", "P;4"), 8: ("L", "L"), 16: ("LA", "LA"), 24: ("RGB", "RGB")}
_VERBATIM[32] = ("RGBA", "RGBA")
# (first row, first column, row step, column step) of each interlaced pass
_ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
_CHUNKS_USED = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"acTL", b"fcTL", b"IDAT", b"fdAT")
_CLEAR, _RESTORE = 1, 2  # what becomes of an animation frame's area before the next frame


@dataclass
class _Picture:
    """The still image, or one frame of an animation."""

    width: int
    height: int
    left: int = 0
    top: int = 0
    disposal: int = 0
    blends: bool = False
    data: list[memoryview] = field(default_factory=list)


class PngSource(FrameSource):
    def _open(self) -> None:
        self._header: dict[bytes, bytes] = {}
        still: list[memoryview] = []
        self._pictures: list[_Picture] = []
        try:
            self._gather_chunks(still)
        except Unreadable as fault:
            if len(self._pictures) < 2:
                raise
            self._break, self._pictures = fault, self._pictures[:-1]
        self._read_header()
        self._is_animated = bool(self._pictures)
        if not self._is_animated:
            self._pictures = [_Picture(self._shape[1], self._shape[0], data=still)]
        self._count = len(self._pictures)

    def _gather_chunks(self, still: list[memoryview]) -> None:
        for kind, body in _chunks(memoryview(self.file.read())):
            if kind == b"fcTL" and b"acTL" in self._header:
                width, height, left, top, disposal, blend = struct.unpack(">4x4I4x2B", body)
                self._pictures.append(_Picture(width, height, left, top, disposal, bool(blend)))
            elif kind == b"IDAT":  # the first frame of an animation, or else a stand-in that is not part of it
                (self._pictures[-1].data if self._pictures else still).append(body)
            elif kind == b"fdAT" and self._pictures:
                self._pictures[-1].data.append(body[4:])
            else:
                self._header.setdefault(kind, bytes(body))

    def _read_header(self) -> None:
        if len(self._header.get(b"IHDR", b"")) != 13:
            raise Unreadable("it is a PNG without a proper IHDR chunk")
        width, height, self._depth, colour_type, self._interlaced = struct.unpack(">2I2B2x?", self._header[b"IHDR"])
        count, depths = _COLOUR_TYPES.get(colour_type, (0, ()))
        if self._depth not in depths:
            raise Unreadable(f"PNG has no colour type {colour_type} of {self._depth} bits")
        check_shape(height, width)
        self._shape, self._dtype = (height, width), np.dtype(np.uint16 if self._depth == 16 else np.uint8)
        self._orientation = exif_orientation(self._header.get(b"eXIf"))
        self._channels = Channels.usual(count, scale_of_depth(self._depth))
        transparency = self._header.get(b"tRNS", b"")
        if colour_type == _PALETTE_TYPE:
            self._channels = Channels(Model.PALETTE, palette=_palette(self._header.get(b"PLTE"), transparency))
        elif self._channels.alpha is None and len(transparency) == 2 * count:
            key = tuple(value % 2**self._depth for value in struct.unpack(f">{count}H", transparency))
            self._channels = replace(self._channels, nodata=key)

    def _frames(self, wanted: range) -> Iterator[Frame]:
        if self._is_animated:
            return self._animation(wanted)
        (still,) = self._pictures
        self._check_size(still)
        raster = DecodedRaster(self._shape, self._dtype, partial(self._decode, still))
        return iter([Frame(raster, self._channels, self._orientation)])

    def _inflated_size(self, picture: _Picture) -> int:
        bits, total = self._depth * self._channels.count, 0
        for top, left, down, across in _ADAM7 if self._interlaced else [(0, 0, 1, 1)]:
            if columns := len(range(left, picture.width, across)):
                total += len(range(top, picture.height, down)) * (1 + -(-columns * bits // 8))
        return total

    def _check_size(self, picture: _Picture) -> None:
        least = self._inflated_size(picture) // MAX_DEFLATE_RATIO
        check_claim(picture.height, picture.width, least, sum(map(len, picture.data)))

    def _decode(self, picture: _Picture) -> np.ndarray:
        data, bits, needed = b"".join(picture.data), self._depth * self._channels.count, self._inflated_size(picture)
        check_room(picture.height, picture.width, -(-bits // 8))
        check_claim(picture.height, picture.width, needed, _count_inflated(data, needed))

        def unfilter(mode: str, raw_mode: str) -> np.ndarray:
            image = Image.frombytes(mode, (picture.width, picture.height), data, "zip", raw_mode, self._interlaced)
            return samples_of(image).reshape(picture.height, picture.width, -1)

        if bits in _VERBATIM:
            stored = unfilter(*_VERBATIM[bits])
            return stored.view(">u2").astype(np.uint16) if self._depth == 16 else stored
        mode = "RGB" if bits == 48 else "RGBA"  # Pillow keeps one byte of each sample: take the high, then the low
        return unfilter(mode, f"{mode};16B").astype(np.uint16) << 8 | unfilter(mode, f"{mode};16L")

    def _animation(self, wanted: range) -> Iterator[Frame]:
        """Each frame as it is shown: drawn on what the earlier ones left."""
        is_palette = self._channels.palette is not None
        count = 4 if is_palette or self._channels.model is Model.RGB else 2
        channels = Channels.usual(count, 256 if is_palette else self._channels.full_scale)
        opaque = (channels.full_scale or 2**16) - 1
        self._check_size(replace(self._pictures[0], height=self._shape[0], width=self._shape[1]))
        check_memory(*self._shape, 3 * self._shape[0] * self._shape[1] * count * self._dtype.itemsize)
        canvas = np.zeros((*self._shape, count), self._dtype)
        for index, picture in enumerate(self._pictures):
            area = canvas[picture.top : picture.top + picture.height, picture.left : picture.left + picture.width]
            if area.shape[:2] != (picture.height, picture.width) or area.size == 0:
                raise Unreadable(f"frame {index} does not lie within the image")
            before, drawn = area.copy(), self._with_alpha(self._decode(picture), opaque)
            area[...] = _over(drawn, before, opaque) if picture.blends else drawn
            if index in wanted:
                yield Frame(DecodedRaster.of(canvas.copy()), channels, self._orientation)
            if picture.disposal in (_CLEAR, _RESTORE):
                area[...] = before if picture.disposal == _RESTORE else 0

    def _with_alpha(self, samples: np.ndarray, opaque: int) -> np.ndarray:
        if self._channels.palette is not None:
            return self._channels.palette[samples[..., 0]]
        if self._channels.alpha is not None:
            return samples
        alpha = np.full(samples.shape[:2], opaque, samples.dtype)
        if self._channels.nodata:
            alpha[(samples == self._channels.nodata).all(axis=-1)] = 0
        return np.dstack([samples, alpha])


def _chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The type and body of each chunk that bears on the pixels."""
    start = 8
    while (kind := bytes(data[start + 4 : start + 8])) != b"IEND":
        end = start + 8 + int.from_bytes(data[start : start + 4])
        if end + 4 > len(data):
            raise CutShort(f"it ends at byte {len(data):,}, before the PNG's last chunk")
        if kind in _CHUNKS_USED:
            if zlib.crc32(data[start + 4 : end]) != int.from_bytes(data[end : end + 4]):
                raise Unreadable(f"it is damaged: its {kind.decode()} chunk at byte {start:,} has a wrong checksum")
            yield kind, data[start + 8 : end]
        start = end + 4


def _palette(colours: bytes | None, alphas: bytes) -> np.ndarray:
    if not colours or len(colours) % 3:
        raise Unreadable("it is a palette PNG without a proper palette")
    rgb = np.frombuffer(colours, np.uint8).reshape(-1, 3)
    return full_palette(np.column_stack([rgb, np.frombuffer(alphas[: len(rgb)].ljust(len(rgb), b"\xff"), np.uint8)]))


def _count_inflated(data: bytes, enough: int) -> int:
    inflater, count = zlib.decompressobj(), 0
    for start in range(0, len(data), 2**14):
        count += len(inflater.decompress(data[start : start + 2**14]))
        if count > enough or inflater.eof:
            break
    return count


def _over(top: np.ndarray, below: np.ndarray, opaque: int) -> np.ndarray:
    """Alpha compositing of samples whose last channel is alpha."""
    share = top[..., -1:] / opaque
    share_below = below[..., -1:] / opaque * (1 - share)
    alpha = share + share_below
    colour = (top[..., :-1] * share + below[..., :-1] * share_below) / np.where(alpha, alpha, 1)
    return np.dstack([colour, alpha * opaque]).round()
