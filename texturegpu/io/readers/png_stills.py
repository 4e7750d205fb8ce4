"""One PNG picture, through Pillow; and through imagecodecs where Pillow would cut 16-bit channels to 8."""

import sys
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np
from PIL.PngImagePlugin import PngImageFile

from texturegpu.io.channels import Channels, Model, scale_of_depth
from texturegpu.io.faults import CutShort
from texturegpu.io.limits import MAX_DEFLATE_RATIO, check_claim, check_decodable
from texturegpu.io.raster import DecodedRaster, StoredFrame
from .pillow import exif_orientation, open_header, palette_of, samples_of

_DEPTH_BYTE = 24


class _Unpadded(PngImageFile):
    """Pillow fills the rest with black if the stream of rows ends early, but fails if the data just runs out."""

    fp: Any

    def load_read(self, read_bytes: int) -> bytes:
        chunk = super().load_read(sys.maxsize)
        goes_on = self.fp.getvalue().startswith(b"IDAT", self.fp.tell() + 8)
        return chunk if goes_on else chunk[:-1]  # no row needs the stream's last byte


def still(data: bytes) -> StoredFrame:
    exif = _exif(data)
    image, depth = open_header(_Unpadded, BytesIO(data)), data[_DEPTH_BYTE]
    count = 2 if image.tile[0].args == "LA;16B" else len(image.getbands())
    shape, dtype = (image.height, image.width), np.uint16 if depth == 16 else np.uint8
    check_claim(*shape, shape[0] * shape[1] * count * depth // 8 // MAX_DEFLATE_RATIO, len(data))
    channels = Channels.usual(count, scale_of_depth(depth))
    if image.mode == "P":
        channels = Channels(Model.PALETTE, palette=palette_of(image))
    elif "transparency" in image.info:
        channels = replace(channels, nodata=tuple((np.ravel(image.info["transparency"]) % 2**depth).tolist()))

    def decode() -> np.ndarray:
        open_header(PngImageFile, BytesIO(data)).verify()  # decoding skips the checksums
        if depth == 16 and count > 1:
            import imagecodecs

            check_decodable(*shape, 8 * shape[0] * shape[1])
            return imagecodecs.png_decode(data)[..., :count]
        samples = samples_of(image).astype(dtype, copy=False)
        return samples // (255 // (2**depth - 1)) if image.mode == "L" and depth < 8 else samples  # Pillow stretches

    return StoredFrame(DecodedRaster(shape, dtype, decode), channels, exif_orientation(exif))


def _exif(data: bytes) -> bytes | None:
    """Pillow misses a chunk that comes after the pixels."""
    at, exif = 8, None
    while (kind := data[at + 4 : at + 8]) != b"IEND":
        if len(kind) < 4:
            raise CutShort("it ends before the PNG's last chunk")
        start, at = at + 8, at + 12 + int.from_bytes(data[at : at + 4])
        exif = data[start : at - 4] if kind == b"eXIf" else exif
    return exif
