"""BMP. Pillow decodes palettes and run lengths; bit fields are taken apart here, since it knows only a few."""

import struct
from io import BytesIO

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from texturegpu.io.channels import Channels, Model, scale_of_depth
from texturegpu.io.faults import Unreadable
from texturegpu.io.limits import check_claim, check_shape
from texturegpu.io.raster import BOTTOM_UP, UPRIGHT, DecodedRaster, Frame, FrameSource, StridedRaster
from texturegpu.io.readers.pillow import check_room, samples_of

_PLAIN, _RUN_LENGTHS, _BIT_FIELDS, _ALPHA_BIT_FIELDS = 0, (1, 2), 3, 6  # kinds of compression
_FILE_HEADER, _CORE_HEADER, _MASKS_START = 14, 12, 54
_PLAIN_MASKS = {16: (0x7C00, 0x3E0, 0x1F), 24: (0xFF0000, 0xFF00, 0xFF), 32: (0xFF0000, 0xFF00, 0xFF)}
_MAX_RUN_RATIO = 2**15  # a row can end early, so run lengths have no true limit


class BmpSource(FrameSource):
    def _open(self) -> None:
        self._head = self.file.read(0, 256)
        self._start, self._header_size = struct.unpack_from("<II", self._head, 10)
        if self._header_size == _CORE_HEADER:
            (width, height, self._bits), self._compression = struct.unpack_from("<HH2xH", self._head, 18), _PLAIN
        else:
            width, height, self._bits, self._compression = struct.unpack_from("<ii2xHI", self._head, 18)
        self._shape, self._orientation = (abs(height), width), BOTTOM_UP if height > 0 else UPRIGHT
        check_shape(*self._shape)
        self._row_bytes = -(-width * self._bits // 32) * 4
        least = self._row_bytes * (abs(height) - 1) + -(-width * self._bits // 8)
        if self._compression in _RUN_LENGTHS:
            least //= _MAX_RUN_RATIO
        elif self._compression not in (_PLAIN, _BIT_FIELDS, _ALPHA_BIT_FIELDS):
            raise Unreadable(f"BMP compression {self._compression} is not supported")
        check_claim(*self._shape, least, self.file.size - self._start)

    def _frame(self, index: int) -> Frame:
        if self._bits <= 8:
            return self._palette_frame()
        if self._bits not in _PLAIN_MASKS or self._compression in _RUN_LENGTHS:
            raise Unreadable(f"BMP of {self._bits} bits a pixel and compression {self._compression} is not supported")
        masks = self._masks()
        depth = max(8, *(mask.bit_count() for mask in masks[:3]))
        dtype = np.min_scalar_type(2**depth - 1)
        raster = DecodedRaster(self._shape, dtype, lambda: self._fields(masks, depth, dtype))
        return Frame(raster, Channels.usual(len(masks), scale_of_depth(depth)), self._orientation)

    def _palette_frame(self) -> Frame:
        data, first = bytearray(self.file.read()), _FILE_HEADER + self._header_size
        # Pillow drops a palette that looks gray, and then misreads the depth. So it is shown a coloured first entry.
        first_colour, data[first : first + 3] = data[first : first + 3], b"\1\0\0"
        image = BmpImageFile(BytesIO(data))
        assert image.palette is not None
        entry_bytes = 3 if self._header_size == _CORE_HEADER else 4
        entries = np.frombuffer(first_colour + bytes(image.palette.palette)[3 : 256 * entry_bytes], np.uint8)
        check_room(*self._shape, 1)
        image.palette = None
        raster = DecodedRaster(self._shape, np.uint8, lambda: samples_of(image))
        return Frame(raster, Channels(Model.PALETTE, palette=entries.reshape(-1, entry_bytes)[:, 2::-1]))

    def _masks(self) -> tuple[int, ...]:
        """The bits of red, green, blue and, if there is any, alpha."""
        if self._compression == _PLAIN:
            return _PLAIN_MASKS[self._bits]
        has_alpha = self._header_size >= 56 or self._compression == _ALPHA_BIT_FIELDS
        masks = struct.unpack_from("<4I" if has_alpha else "<3I", self._head, _MASKS_START)
        if not any(masks[:3]):
            return _PLAIN_MASKS[self._bits]
        return masks if masks[-1] else masks[:3]

    def _fields(self, masks: tuple[int, ...], depth: int, dtype: np.dtype) -> np.ndarray:
        """Each field on the scale of `depth` bits, since those of one pixel can differ in width."""
        height, width = self._shape
        check_room(height, width, 4 * dtype.itemsize)
        size = self._bits // 8
        stored = StridedRaster(self.file, self._start, self._shape, np.dtype(np.uint8), (self._row_bytes, size, 1))
        pixels = stored.read(range(height), range(width), list(range(size)))
        whole_bytes = [0xFF << 8 * place for place in range(size)]
        if all(mask in whole_bytes for mask in masks):
            return pixels[..., [whole_bytes.index(mask) for mask in masks]]
        words = pixels.view(f"<u{size}")[..., 0]
        samples = np.zeros((height, width, len(masks)), dtype)
        for channel, mask in enumerate(masks):
            if mask:
                samples[..., channel] = (words & mask) * np.uint64(2**depth - 1) // mask
        return samples
