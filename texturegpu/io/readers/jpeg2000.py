"""JPEG 2000, through imagecodecs, since Pillow rescales depths other than 8 and 16 and cuts 16-bit colour."""

import re
import struct
from dataclasses import replace
from io import BytesIO

import imagecodecs
import numpy as np
import tifffile

from texturegpu.io.channels import Channels, Model, scale_of_depth
from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.georeference import Georeference, georeference_of
from texturegpu.io.limits import check_decodable, check_shape
from texturegpu.io.raster import DecodedRaster, GdalRole, StoredFrame
from texturegpu.io.source import Source

_CODESTREAM, _CODING_STYLE, _END = b"\xff\x4f\xff\x51", b"\x52", b"\xff\xd9"
_GEOTIFF_BOX = b"uuid" + bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_CMYK, _GRAY = 12, 17  # enumerated colour spaces


class Jpeg2000Source(Source):
    def _open(self) -> None:
        self._data = self.file.read()
        start = 0 if self._data.startswith(_CODESTREAM) else self._data.find(_CODESTREAM, self._data.find(b"jp2c"))
        if start < 0 or self._data.find(_END, start) < 0:
            raise CutShort("the JPEG 2000 codestream has no end")
        self._boxes = self._data[:start]
        right, bottom, left, top, count, sample = struct.unpack_from(">8x4I16xHB", self._data, start)
        if palette := re.search(rb"pclr..(.)(.)", self._boxes, re.DOTALL):  # which the decoder looks up
            count, sample = palette[1][0], palette[2][0]
        self._shape, depth, is_signed = (bottom - top, right - left), sample % 128 + 1, sample >= 128
        check_shape(*self._shape)
        self._dtype = np.dtype(f"{'i' if is_signed else 'u'}{1 if depth <= 8 else 2 if depth <= 16 else 4}")
        self._channels = self._channels_of(count, None if is_signed else scale_of_depth(depth))
        self._channels = replace(self._channels, lossy=is_irreversible(self._data, start))

    def _channels_of(self, count: int, full_scale: int | None) -> Channels:
        found = re.search(rb"colr\x01..\0\0\0(.)", self._boxes, re.DOTALL)
        space = found and found[1][0]
        if space == _CMYK:
            return Channels(Model.CMYK, count, full_scale=full_scale)
        if space == _GRAY and count > 2:
            return Channels(Model.GRAY, count, full_scale=full_scale)
        return Channels.usual(count, full_scale)

    def _frame(self, index: int) -> StoredFrame:
        raster = DecodedRaster(self._shape, self._dtype, self._decode)
        role = GdalRole(is_geospatial=_GEOTIFF_BOX in self._boxes or b"gml.data" in self._boxes)
        return StoredFrame(raster, self._channels, georeference=self._georeference(), gdal=role)

    def _decode(self) -> np.ndarray:
        count = self._shape[0] * self._shape[1] * self._channels.count
        check_decodable(*self._shape, count * (4 + self._dtype.itemsize))  # the decoder works in 32 bits
        samples = imagecodecs.jpeg2k_decode(self._data, planar=False)
        if samples.size != count or samples.dtype != self._dtype:
            raise Unreadable("its components differ in size or depth")
        return samples

    def _georeference(self) -> Georeference | None:
        """GeoJP2 keeps a GeoTIFF of one pixel in a box."""
        start = self._boxes.find(_GEOTIFF_BOX)
        if start < 0:
            return None
        with tifffile.TiffFile(BytesIO(self._boxes[start + len(_GEOTIFF_BOX) :])) as tiff:
            return georeference_of(tiff.pages.first)


def is_irreversible(data: bytes, start: int = 0) -> bool:
    """Whether the codestream has the lossy wavelet. Nothing shows that one with the other was cut to a rate."""
    at = data.find(_CODESTREAM, start) + 2
    while data[at : at + 1] == b"\xff" and data[at + 1 : at + 2] != _CODING_STYLE:
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return data[at + 1 : at + 2] == _CODING_STYLE and data[at + 13 : at + 14] == b"\0"
