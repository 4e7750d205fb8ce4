"""JPEG: the stored Y plane where there is one."""

import re
import struct
from io import BytesIO

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from texturegpu.io.channels import Channels, Model, scale_of_depth
from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.limits import check_claim
from texturegpu.io.raster import DecodedRaster, Frame, FrameSource
from texturegpu.io.readers.pillow import check_room, exif_orientation, samples_of

_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")  # one that starts a segment or ends the image
_SEQUENTIAL, _PROGRESSIVE, _LOSSLESS, _ARITHMETIC = (0xC0, 0xC1), (0xC2,), (0xC3,), (0xC9, 0xCA)
_END, _SCAN, _JFIF, _EXIF, _ADOBE = 0xD9, 0xDA, 0xE0, 0xE1, 0xEE
_MODELS = {1: Model.GRAY, 3: Model.RGB, 4: Model.CMYK}


class JpegSource(FrameSource):
    def _open(self) -> None:
        self._data = self.file.read()
        segments, self._scan_start = _segments(self._data)
        headers = [each for each in segments if each[0] in _SEQUENTIAL + _PROGRESSIVE + _LOSSLESS + _ARITHMETIC]
        if not headers:
            raise Unreadable("it is a JPEG without a frame header of a supported kind")
        self._process, header = headers[0]
        self._depth, height, width, count = struct.unpack_from(">BHHB", header)
        if self._process not in _ARITHMETIC:  # a Huffman code takes at least one bit for each block of 8 x 8
            check_claim(height, width, height * width // 512, len(self._data) - self._scan_start)
        self._shape = height, width
        self._takes_y = count == 3 and self.options.band is None and _is_ycbcr(segments, header, self._process)
        count = 1 if self._takes_y else count
        self._channels = Channels(_MODELS.get(count, Model.GRAY), count, full_scale=scale_of_depth(self._depth))
        exif = (body for marker, body in segments if marker == _EXIF and body.startswith(b"Exif\0"))
        self._orientation = exif_orientation(next(exif, None))

    def _frame(self, index: int) -> Frame:
        raster = DecodedRaster(self._shape, np.uint8 if self._depth <= 8 else np.uint16, self._decode)
        return Frame(raster, self._channels, self._orientation)

    def _decode(self) -> np.ndarray:
        check_room(*self._shape, self._channels.count * -(-self._depth // 8))
        if self._depth != 8 or self._process in _LOSSLESS:
            return self._decode_deep()
        image = JpegImageFile(BytesIO(self._without_end_marker()))
        if self._takes_y:
            image.draft("L", None)
        return samples_of(image)

    def _decode_deep(self) -> np.ndarray:
        import imagecodecs

        if self._data.find(b"\xff\xd9", self._scan_start) < 0:
            raise CutShort("the JPEG has no end marker")
        return imagecodecs.jpeg8_decode(self._data, outcolorspace="GRAYSCALE" if self._takes_y else None)

    def _without_end_marker(self) -> bytes:
        """libjpeg fills the rest with gray if it meets this marker early, but fails if the data just runs out."""
        after_scan = _MARKER.search(self._data, self._scan_start)
        if self._process in _SEQUENTIAL and after_scan and after_scan[1][0] == _END:
            return self._data[: after_scan.start()].rstrip(b"\xff") + bytes(16)  # it reads a few bytes ahead
        return self._data


def _segments(data: bytes) -> tuple[list[tuple[int, bytes]], int]:
    """The marker and body of each segment before the first scan, and where that scan's data starts."""
    segments: list[tuple[int, bytes]] = []
    position = 2
    while found := _MARKER.search(data, position):
        position = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        if found[1][0] == _SCAN:
            return segments, position
        segments.append((found[1][0], data[found.end() + 2 : position]))
    raise CutShort("the JPEG ends before its pixels")


def _is_ycbcr(segments: list[tuple[int, bytes]], header: bytes, process: int) -> bool:
    """Whether three components are Y, Cb and Cr rather than R, G and B, by libjpeg's rules."""
    if any(marker == _JFIF and body.startswith(b"JFIF") for marker, body in segments):
        return True
    for marker, body in segments:
        if marker == _ADOBE and body.startswith(b"Adobe"):
            return body[11:12] != b"\0"
    return header[6:15:3] != b"RGB" and process not in _LOSSLESS
