"""A mask is not a picture: it is read by its stored values, and laid on its image's grid."""

import zlib
from functools import cached_property
from typing import Any

import numpy as np

from texturegpu.arrays import Patch
from texturegpu.errors import InputError, Remark
from texturegpu.luma import Luma, MaskReading
from .channels import Channels
from .georeference import Georeference
from .options import ReadOptions
from .plane import Plane, distinct_labels
from .raster import DecodedRaster, StoredFrame

_PIXELS_AT_A_TIME = 2**22
_INVERTED = (
    "its colours show 0 as the bright part, but a mask goes by its stored values: pixels count where it is not 0"
)


class Mask:
    """Where the pixels of an image count, from a plane that was opened `as_mask`. It reads like a plane of booleans."""

    dtype = np.dtype(bool)

    def __init__(self, plane: Plane, shape: tuple[int, ...], georeference: Georeference | None) -> None:
        self._plane, self.shape, self.block_shape = plane, shape, plane.block_shape
        self._labels: set[Any] = set()  # a few of those that have been read
        self._keeps_any: bool | None = None  # None until something has been read
        self._resampler = None
        if plane.georeference and georeference and (plane.shape, plane.georeference) != (shape, georeference):
            from .gdal.resampling import resampler

            self._resampler = resampler(self._read_own, plane, shape, georeference)
        if self._resampler:
            self.block_shape = self._resampler.block_shape
        elif plane.shape != shape:
            raise InputError(f"the mask's shape is {plane.shape}, and the image's is {shape}")

    def read_patch(self, rows: slice, columns: slice) -> Patch:
        counted = self._resampler.read(rows, columns) if self._resampler else self._read_own(rows, columns)
        self._keeps_any = self._keeps_any or bool(counted.any())
        return counted, None

    def _read_own(self, rows: slice, columns: slice) -> np.ndarray:
        values, valid = self._plane.read_patch(rows, columns)
        if self._plane.lossy:
            counted = values > self._cut
        else:
            values = values - self._plane.black if self._is_limited else values
            counted = values != 0
            self._labels.update(distinct_labels(values if valid is None else values[valid]))
        return counted if valid is None else counted & valid

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        (height, width), plane = self._plane.shape, self._plane
        rows = max(_PIXELS_AT_A_TIME // width, 1)
        strips = (plane.read_patch(slice(top, top + rows), slice(None))[0] for top in range(0, height, rows))
        ends = np.array([(strip.min(), strip.max()) for strip in strips], np.float64)
        return ends.min(), ends.max()

    @property
    def _is_limited(self) -> bool:
        """Labels are also written straight into the Y plane of such video, which values below black give away."""
        return bool(self._plane.black) and self._extremes[0] >= self._plane.black

    @property
    def _cut(self) -> float:
        """Halfway from black to the greatest value, and above the noise that other frames leave in an empty one."""
        greatest, black = self._extremes[1], self._plane.black
        return max((greatest + black) / 2, 2 * black) if 2 * greatest > black > 0 else greatest / 2

    def remarks(self, looks_inverted: bool = False) -> list[Remark]:
        """What its user should know, from all that has been read."""
        looks_inverted |= self._plane.conversion.looks_inverted(np.array(list(self._labels)))
        found = {
            Remark(_INVERTED, "warning"): looks_inverted,
            Remark("its compression is lossy, so it is cut at half its greatest value", "warning"): self._plane.lossy,
            Remark("its grid is not the image's, so it is resampled by nearest neighbour"): self._resampler,
            Remark("it holds several labels, and all that are not 0 are taken as one region"): len(self._labels) > 1,
            Remark("it is empty, so no pixel counts"): self._keeps_any is False,
        }
        return [
            Remark(f"{self._plane.name}, as a mask: {text}", kind) for (text, kind), applies in found.items() if applies
        ]


def mask_from_luma(mask: Luma, shape: tuple[int, ...], georeference: Georeference | None) -> tuple[Any, list[Remark]]:
    """What `read_luma` gave, as the mask that the command would make of that file for a plane like this."""
    pixels, valid, reading = mask.pixels, mask.valid, mask._as_mask or MaskReading(lossy=False)
    if type(pixels) is not np.ndarray or pixels.ndim != 2 or not pixels.size:  # which came from no file
        return (pixels if valid is None else pixels * (valid != 0)), []
    is_as_read = reading.stored is not None and reading.checksum == zlib.crc32(np.ascontiguousarray(pixels).data)
    if is_as_read and reading.stored:
        pixels, valid = reading.stored
    values = pixels if valid is None else np.where(valid, pixels, pixels.dtype.type(0))
    frame = StoredFrame(
        DecodedRaster.of(values), Channels(lossy=reading.lossy, black=reading.black), georeference=mask.georeference
    )
    laid = Mask(Plane("the Luma", 0, frame, ReadOptions(as_mask=True)), shape, georeference)
    return laid.read_patch(slice(None), slice(None))[0], laid.remarks(is_as_read and reading.looks_inverted)
