"""PNG. An animation's frames are decoded as stills and composed here, as Pillow and imagecodecs blend them wrongly."""

import struct
from collections.abc import Iterator
from io import BytesIO

import numpy as np
from PIL.PngImagePlugin import ChunkStream, PngImageFile, putchunk

from texturegpu.io.channels import Channels
from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.limits import MAX_DEFLATE_RATIO, check_claim, check_decodable
from texturegpu.io.raster import DecodedRaster, StoredFrame
from texturegpu.io.source import Source
from .pillow import open_header
from .png_stills import still

_CLEAR, _RESTORE = 1, 2  # what becomes of a frame's area before the next frame


class PngSource(Source):
    def _open(self) -> None:
        self._data = self.file.read()
        self._is_animated = open_header(PngImageFile, BytesIO(self._data)).get_format_mimetype() == "image/apng"
        if self._is_animated:
            self._find_pictures()

    def _frames(self, wanted: range) -> Iterator[StoredFrame]:
        return self._shown(wanted) if self._is_animated else iter([still(self._data)])

    def _find_pictures(self) -> None:
        self._shared: dict[bytes, bytes] = {}  # the chunks that every frame goes by
        self._pictures: list[tuple[bytes, list[bytes]]] = []  # each frame's control chunk, and its data
        chunks = ChunkStream(file := BytesIO(self._data[8:]))
        try:
            while (chunk := chunks.read())[0] != b"IEND":
                chunks.crc(kind := chunk[0], body := file.read(chunk[2]))
                if kind == b"fcTL":
                    self._pictures.append((body, []))
                elif kind in (b"IDAT", b"fdAT") and self._pictures:  # any before is a stand-in for other viewers
                    self._pictures[-1][1].append(body[4:] if kind == b"fdAT" else body)
                elif kind in (b"IHDR", b"PLTE", b"tRNS", b"eXIf"):
                    self._shared[kind] = body
        except (SyntaxError, struct.error):
            del self._pictures[-1:]
            self._break = CutShort(f"it ends, or is damaged, after {len(self._pictures)} whole frame(s)")
        self.frame_count = len(self._pictures)

    def _shown(self, wanted: range) -> Iterator[StoredFrame]:
        """Each frame as it is shown: drawn on what the earlier ones left."""
        columns, rows = struct.unpack_from(">2I", self._shared[b"IHDR"])
        shape, canvas = (rows, columns), None
        check_claim(*shape, rows * columns // 8 // MAX_DEFLATE_RATIO, self.file.size)
        check_decodable(*shape, 24 * rows * columns)
        for index, (control, data) in enumerate(self._pictures):
            width, height, left, top, disposal, blends = struct.unpack(">4x4I4x2B", control)
            if top + height > rows or left + width > columns:
                raise Unreadable(f"frame {index} does not lie within the image")
            frame = still(self._as_still(control[4:12], b"".join(data)))
            drawn, channels = _with_alpha(frame)
            canvas = np.zeros((*shape, channels.count), drawn.dtype) if canvas is None else canvas
            area = canvas[top : top + height, left : left + width]
            before = area.copy()
            area[...] = _over(drawn, before, (channels.full_scale or 2**16) - 1) if blends else drawn
            if index in wanted:
                yield StoredFrame(DecodedRaster.of(canvas.copy()), channels, frame.orientation)
            if disposal in (_CLEAR, _RESTORE):
                area[...] = before if disposal == _RESTORE else 0

    def _as_still(self, size: bytes, data: bytes) -> bytes:
        (file := BytesIO()).write(self._data[:8])
        for chunk in (self._shared | {b"IHDR": size + self._shared[b"IHDR"][8:], b"IDAT": data, b"IEND": b""}).items():
            putchunk(file, *chunk)
        return file.getvalue()


def _with_alpha(frame: StoredFrame) -> tuple[np.ndarray, Channels]:
    channels, (height, width) = frame.channels, frame.raster.shape
    samples = frame.raster.read(range(height), range(width), list(range(channels.count)))
    if channels.palette is not None:
        return channels.palette[samples[..., 0]], Channels.usual(4, 256)
    if channels.alpha is None:
        alpha = np.full((height, width), (channels.full_scale or 2**16) - 1, samples.dtype)
        alpha[(samples == (channels.nodata or -1)).all(axis=-1)] = 0
        samples = np.dstack([samples, alpha])
    return samples, Channels.usual(samples.shape[-1], channels.full_scale)


def _over(top: np.ndarray, below: np.ndarray, opaque: int) -> np.ndarray:
    """Alpha compositing of samples whose last channel is alpha."""
    share = top[..., -1:] / opaque
    share_below = below[..., -1:] / opaque * (1 - share)
    alpha = share + share_below
    colour = (top[..., :-1] * share + below[..., :-1] * share_below) / np.where(alpha, alpha, 1)
    return np.dstack([colour, alpha * opaque]).round()
