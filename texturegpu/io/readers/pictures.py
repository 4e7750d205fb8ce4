"""WebP, AVIF and other formats of 8-bit colour, which imageio's Pillow plug-in gives as they are stored."""

import re
from typing import Any

import imageio.v3 as iio
import numpy as np

from texturegpu.io.channels import Channels
from texturegpu.io.raster import DecodedRaster, Frame, FrameSource
from texturegpu.io.readers.pillow import exif_orientation, header_faults


class PictureSource(FrameSource):
    def _open(self) -> None:
        self._data = self.file.read()
        with header_faults():
            self._reader: Any = iio.imopen(self._data, "r", plugin="pillow")
        self._count = self._reader.properties(index=...).n_images  # type: ignore[arg-type]

    def _frame(self, index: int) -> Frame:
        metadata = self._reader.metadata(index=index)
        # A frame is drawn on those before it, so it is decoded now, in order.
        samples, channels = self._decode(index, metadata["mode"])
        return Frame(DecodedRaster.of(samples), channels, exif_orientation(metadata.get("exif")))

    def _decode(self, index: int, mode: str) -> tuple[np.ndarray, Channels]:
        samples = self._reader.read(index=index, mode=None if mode in ("LA", "RGB") else "RGBA")
        return samples, Channels.usual(samples.shape[-1], 256)


class AvifSource(PictureSource):
    def _decode(self, index: int, mode: str) -> tuple[np.ndarray, Channels]:
        configuration = re.search(rb"av1C..(.)", self._data, re.DOTALL)
        flags = configuration[1][0] if configuration else 0
        if not flags & 0x40:
            return super()._decode(index, mode)
        import imagecodecs  # Pillow cuts 10 and 12 bits to 8

        samples = np.atleast_3d(imagecodecs.avif_decode(self._data, index=index))
        return samples, Channels.usual(samples.shape[-1], 4096 if flags & 0x20 else 1024)
