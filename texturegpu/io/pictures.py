"""GIF, WebP, AVIF and other formats of 8-bit colour, which imageio's Pillow plug-in gives as they are stored."""

import re
from typing import Any

import imageio.v3 as iio
import numpy as np
from PIL import Image

from texturegpu.io.channels import Channels
from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.pillow import exif_orientation
from texturegpu.io.raster import DecodedRaster, Frame, FrameSource


class PictureSource(FrameSource):
    def _open(self) -> None:
        self._data = self._whole_frames(self.file.read())
        try:
            self._reader: Any = iio.imopen(self._data, "r", plugin="pillow")
        except OSError as error:  # imageio wraps the cause in words about its plug-ins
            if isinstance(error.__cause__, Image.DecompressionBombError):
                raise Unreadable(f"its header claims too many pixels for this format: {error.__cause__}") from error
            raise Unreadable("it is damaged or truncated: its header cannot be read") from error
        self._count = self._reader.properties(index=...).n_images  # type: ignore[arg-type]

    def _whole_frames(self, data: bytes) -> bytes:
        return data

    def _frame(self, index: int) -> Frame:
        metadata = self._reader.metadata(index=index)
        # A frame is drawn on those before it, so it is decoded now, in order.
        samples, channels = self._decode(index, metadata["mode"])
        return Frame(DecodedRaster.of(samples), channels, exif_orientation(metadata.get("exif")))

    def _decode(self, index: int, mode: str) -> tuple[np.ndarray, Channels]:
        samples = self._reader.read(index=index, mode=None if mode in ("LA", "RGB") else "RGBA")
        return samples, Channels.usual(samples.shape[-1], 256)


class GifSource(PictureSource):
    def _whole_frames(self, data: bytes) -> bytes:
        """Pillow takes the end of the file for the end of the animation, so the blocks are followed here."""
        position, count, end = 13 + _colour_table_bytes(data[10:11]), 0, 0
        while (kind := data[position : position + 1]) not in (b";", b""):
            if kind not in b",!":  # stray bytes, which decoders skip
                position += 1
                continue
            position += 11 + _colour_table_bytes(data[position + 9 : position + 10]) if kind == b"," else 2
            while position < len(data) and data[position]:
                position += data[position] + 1
            position += 1
            if kind == b"," and position <= len(data):
                count, end = count + 1, position
        if not kind:
            self._break = CutShort(f"the GIF ends after {count} whole frame(s)")
            if count == 0:
                raise self._break
        return data[:end] + b";"


def _colour_table_bytes(flags: bytes) -> int:
    return 6 << (flags[0] & 7) if flags and flags[0] & 0x80 else 0


class AvifSource(PictureSource):
    def _decode(self, index: int, mode: str) -> tuple[np.ndarray, Channels]:
        configuration = re.search(rb"av1C..(.)", self._data, re.DOTALL)
        flags = configuration[1][0] if configuration else 0
        if not flags & 0x40:
            return super()._decode(index, mode)
        import imagecodecs  # Pillow cuts 10 and 12 bits to 8

        samples = np.atleast_3d(imagecodecs.avif_decode(self._data, index=index))
        return samples, Channels.usual(samples.shape[-1], 4096 if flags & 0x20 else 1024)
