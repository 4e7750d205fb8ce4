"""BMP, through Pillow, which is steered round its two gaps: gray palettes, and most bit fields."""

import struct
from io import BytesIO

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from texturegpu.io.channels import Channels, Model, scale_of_depth
from texturegpu.io.limits import check_claim
from texturegpu.io.raster import BOTTOM_UP, UPRIGHT, DecodedRaster, StoredFrame
from texturegpu.io.source import Source
from .pillow import open_header, palette_of, samples_of

_INFO, _COMPRESSION, _MASKS = 14, 30, 54  # where they start
_BIT_FIELDS, _ALPHA_BIT_FIELDS = 3, 6
_MAX_RUN_RATIO = 2**15  # a row can end early, so run lengths have no true limit


class BmpSource(Source):
    def _open(self) -> None:
        self._data = self.file.read()

    def _frame(self, index: int) -> StoredFrame:
        data, size = bytearray(self._data), self._data[_INFO]
        bits, compression = struct.unpack_from("<HI", data, 28) if size > 12 else (data[24], 0)
        if bits <= 8:  # Pillow drops a palette that looks gray, and then misreads the depth
            data[_INFO + size : _INFO + size + 3] = b"\1\0\0"
        elif compression in (_BIT_FIELDS, _ALPHA_BIT_FIELDS):
            data[_COMPRESSION] = 0
        image = open_header(BmpImageFile, BytesIO(data))
        shape, (decoder, _, start, (*_, row_bytes, direction)) = (image.height, image.width), image.tile[0]
        least = shape[0] * shape[1] * bits // 8 // (1 if decoder == "raw" else _MAX_RUN_RATIO)
        check_claim(*shape, least, len(data) - start)
        channels = Channels.usual(3, 256)
        if bits <= 8:
            image.palette.palette = self._data[_INFO + size :][: len(image.palette.palette)]
            channels = Channels(Model.PALETTE, palette=palette_of(image))
        elif compression and any(masks := struct.unpack_from("<3I", data, _MASKS)):
            alpha = struct.unpack_from("<I", data, _MASKS + 12) if size >= 56 or compression != _BIT_FIELDS else ()
            stored = np.ndarray((*shape, bits // 8), np.uint8, self._data, start, (row_bytes, bits // 8, 1))
            return _bit_fields(stored, (*masks, *filter(None, alpha)), BOTTOM_UP if direction < 0 else UPRIGHT)
        return StoredFrame(DecodedRaster(shape, np.uint8, lambda: samples_of(image)), channels)


def _bit_fields(stored: np.ndarray, masks: tuple[int, ...], orientation: int) -> StoredFrame:
    """Red, green, blue and perhaps alpha, all on the scale of the deepest colour."""
    depth = max(8, *(mask.bit_count() for mask in masks[:3]))
    words = np.pad(stored, [(0, 0), (0, 0), (0, 4 - stored.shape[-1])]).view("<u4")
    fields = ((words & mask) * np.uint64(2**depth - 1) // max(mask, 1) for mask in masks)
    samples = np.dstack([field.astype(np.min_scalar_type(2**depth - 1)) for field in fields])
    return StoredFrame(DecodedRaster.of(samples), Channels.usual(len(masks), scale_of_depth(depth)), orientation)
