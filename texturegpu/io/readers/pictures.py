"""GIF, WebP, AVIF and other formats of 8-bit colour, which Pillow gives as they are shown."""

import re
import struct
from dataclasses import replace
from io import BytesIO

import numpy as np
from PIL import Image

from texturegpu.io.channels import Channels, Model
from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.raster import DecodedRaster, StoredFrame
from texturegpu.io.source import Source
from .pillow import exif_orientation, open_header, palette_of, samples_of


class PictureSource(Source):
    def _open(self) -> None:
        self._data = self.file.read()
        self._image = open_header(Image.open, BytesIO(self._data))
        self.frame_count = getattr(self._image, "n_frames", 1)

    def _frame(self, index: int) -> StoredFrame:
        samples, channels = self._decode(index)  # a frame is drawn on those before it, so it is decoded now, in order
        return StoredFrame(DecodedRaster.of(samples), channels, exif_orientation(self._image.info.get("exif")))

    def _decode(self, index: int) -> tuple[np.ndarray, Channels]:
        self._image.seek(index)
        if self._image.mode == "P" and self.options.band is None:
            self._image.load()
            return samples_of(self._image), Channels(Model.PALETTE, palette=palette_of(self._image))
        samples = samples_of(self._image if self._image.mode in ("LA", "RGB") else self._image.convert("RGBA"))
        lossy = self._image.format == "AVIF" or (self._image.format == "WEBP" and b"VP8L" not in self._data)
        return samples, replace(Channels.usual(samples.shape[-1], 256), lossy=lossy)


class _GifFile(BytesIO):
    def read(self, size: int | None = -1) -> bytes:
        if (data := super().read(size)) or size == 0:
            return data
        raise CutShort("the GIF has no end")  # which Pillow would take for the proper one


class GifSource(PictureSource):
    def _open(self) -> None:
        self._data = self.file.read()
        self._image, counter = (open_header(Image.open, _GifFile(self._data)) for _ in range(2))
        try:
            self.frame_count = counter.n_frames
        except (CutShort, IndexError, struct.error):
            self.frame_count, self._break = counter.tell() + 1, CutShort("the GIF has no end")

    def _decode(self, index: int) -> tuple[np.ndarray, Channels]:
        screen = self._image.size
        try:
            for following in range(self._image.tell() + 1, index + 1):
                self._image.seek(following)
                if self._image.size != screen:  # Pillow can crash on it
                    raise Unreadable("a frame of the GIF lies outside its screen")
            return super()._decode(index)
        except Unreadable as fault:
            raise Unreadable(f"after {self._image.tell()} whole frame(s): {fault}") from fault


class AvifSource(PictureSource):
    def _decode(self, index: int) -> tuple[np.ndarray, Channels]:
        configuration = re.search(rb"av1C..(.)", self._data, re.DOTALL)
        flags = configuration[1][0] if configuration else 0
        if not flags & 0x40:
            return super()._decode(index)
        import imagecodecs  # Pillow cuts 10 and 12 bits to 8

        samples = np.atleast_3d(imagecodecs.avif_decode(self._data, index=index))
        return samples, replace(Channels.usual(samples.shape[-1], 4096 if flags & 0x20 else 1024), lossy=True)
