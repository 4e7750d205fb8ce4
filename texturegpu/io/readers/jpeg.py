"""JPEG: the stored Y plane where there is one."""

import re
from io import BytesIO

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from texturegpu.io.channels import Channels, Model, scale_of_depth
from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.limits import check_claim, check_decodable
from texturegpu.io.raster import DecodedRaster, StoredFrame
from texturegpu.io.source import Source
from .pillow import exif_orientation, open_header, samples_of

_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")  # one that starts a segment or ends the image
_SEQUENTIAL, _LOSSLESS, _ARITHMETIC = (0xC0, 0xC1), 0xC3, (0xC9, 0xCA)
_PROCESSES, _END = (*_SEQUENTIAL, 0xC2, _LOSSLESS, *_ARITHMETIC), 0xD9
_MODELS = {1: Model.GRAY, 3: Model.RGB, 4: Model.CMYK}


class JpegSource(Source):
    def _open(self) -> None:
        self._data = data = self.file.read()
        self._process, at = _frame_header(data)
        self._depth = data[at]
        header = open_header(JpegImageFile, BytesIO(data[:at] + b"\x08" + data[at + 1 :]))  # it takes no other depth
        self._shape, self._scan_start = (header.height, header.width), header.fp.tell()
        if self._process not in _ARITHMETIC:  # a Huffman code takes at least one bit for each block of 8 x 8
            check_claim(*self._shape, header.height * header.width // 512, len(data) - self._scan_start)
        # libjpeg's rules for whether three components are Y, Cb and Cr
        is_named_rgb = bytes(each[0] for each in header.layer) == b"RGB" or self._process == _LOSSLESS
        is_ycbcr = "jfif" in header.info or header.info.get("adobe_transform", not is_named_rgb)
        self._takes_y = header.layers == 3 and self.options.band is None and is_ycbcr
        count = 1 if self._takes_y else header.layers
        self._channels = Channels(
            _MODELS[count], count, full_scale=scale_of_depth(self._depth), lossy=self._process != _LOSSLESS
        )
        self._orientation = exif_orientation(header.info.get("exif"))

    def _frame(self, index: int) -> StoredFrame:
        raster = DecodedRaster(self._shape, np.uint8 if self._depth <= 8 else np.uint16, self._decode)
        return StoredFrame(raster, self._channels, self._orientation)

    def _decode(self) -> np.ndarray:
        if self._depth != 8 or self._process == _LOSSLESS:
            return self._decode_deep()
        image = open_header(JpegImageFile, BytesIO(self._without_end_marker()))
        if self._takes_y:
            image.draft("L", None)
        return samples_of(image)

    def _decode_deep(self) -> np.ndarray:
        import imagecodecs

        check_decodable(*self._shape, 2 * self._channels.count * self._shape[0] * self._shape[1])
        if self._data.find(b"\xff\xd9", self._scan_start) < 0:
            raise CutShort("the JPEG has no end marker")
        return imagecodecs.jpeg8_decode(self._data, outcolorspace="GRAYSCALE" if self._takes_y else None)

    def _without_end_marker(self) -> bytes:
        """libjpeg fills the rest with gray if it meets this marker early, but fails if the data just runs out."""
        after_scan = _MARKER.search(self._data, self._scan_start)
        if self._process in _SEQUENTIAL and after_scan and after_scan[1][0] == _END:
            return self._data[: after_scan.start()].rstrip(b"\xff") + bytes(16)  # it reads a few bytes ahead
        return self._data


def _frame_header(data: bytes) -> tuple[int, int]:
    """The marker that says how the pixels are coded, and where the byte with their depth lies. Pillow tells neither."""
    position = 2
    while found := _MARKER.search(data, position):
        if found[1][0] in _PROCESSES:
            return found[1][0], found.end() + 2
        position = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
    raise Unreadable("it is truncated, or a JPEG of an unsupported kind: it has no frame header that we know")
