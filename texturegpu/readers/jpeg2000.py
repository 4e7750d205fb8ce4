"""JPEG 2000, through imagecodecs, since Pillow rescales depths other than 8 and 16 and cuts 16-bit colour."""

import re
import struct

import numpy as np
from imagecodecs import jpeg2k_decode

from texturegpu.errors import CutShort, Unreadable
from texturegpu.image import Image
from texturegpu.image.metadata import Photometric, scale_of_depth, usual_colours
from .base import Reader
from .limits import check_decodable
from .samples import decoded_image

_CODESTREAM, _CODING_STYLE, _END = b"\xff\x4f\xff\x51", b"\x52", b"\xff\xd9"
_GEOTIFF_BOX = b"uuid" + bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_CMYK, _GRAY = b"\x0c", b"\x11"  # enumerated colour spaces


class Jpeg2000Reader(Reader):
    def read_header(self) -> None:
        """Find the size, depth and colour space, which imagecodecs does not tell."""
        self._data = data = self.file.read()
        start = 0 if data.startswith(_CODESTREAM) else data.find(_CODESTREAM, data.find(b"jp2c"))
        if start < 0 or data.find(_END, start) < 0:
            raise CutShort("the JPEG 2000 codestream has no end")
        self._boxes = data[:start]
        self.holds_place = _GEOTIFF_BOX in self._boxes or b"gml.data" in self._boxes
        right, bottom, left, top, self._count, sample = struct.unpack_from(">8x4I16xHB", data, start)
        palette = re.search(rb"pclr..(.)(.)", self._boxes, re.DOTALL)
        if palette:  # which the decoder looks up
            self._count, sample = palette[1][0], palette[2][0]
        self._shape = bottom - top, right - left
        is_signed, bits = sample >= 128, sample % 128 + 1
        self._dtype, self._full_scale = np.min_scalar_type(2**bits - 1), scale_of_depth(bits)
        if is_signed:
            self._dtype, self._full_scale = np.dtype(f"i{self._dtype.itemsize}"), None

    def frame(self, index: int) -> Image:
        metadata = usual_colours(self._count, lossy=is_irreversible(self._data, len(self._boxes)))
        frame = decoded_image(self._shape, self._dtype, self._decode, channel_count=self._count, metadata=metadata)
        spaces = re.findall(rb"colr\x01..\0\0\0(.)", self._boxes, re.DOTALL)[:1]
        if _CMYK in spaces:
            frame = frame.described(photometric=Photometric.CMYK, alpha=None)
        elif _GRAY in spaces and self._count > 2:
            frame = frame.described(photometric=Photometric.GRAY, alpha=None)
        return frame.changed(full_scale=self._full_scale)

    def _decode(self) -> np.ndarray:
        count = self._shape[0] * self._shape[1] * self._count
        check_decodable(*self._shape, count * (4 + self._dtype.itemsize))  # the decoder works in 32 bits
        samples = jpeg2k_decode(self._data, planar=False)
        if samples.size != count or samples.dtype != self._dtype:
            raise Unreadable("its components differ in size or depth")
        return samples


def is_irreversible(data: bytes, start: int = 0) -> bool:
    """Say whether the codestream has the lossy wavelet. Nothing shows that one with the other was cut to a rate."""
    at = data.find(_CODESTREAM, start) + 2
    while data[at : at + 1] == b"\xff" and data[at + 1 : at + 2] != _CODING_STYLE:
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return data[at + 1 : at + 2] == _CODING_STYLE and data[at + 13 : at + 14] == b"\0"
