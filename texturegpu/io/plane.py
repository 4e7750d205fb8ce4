"""One frame of a file, as upright luma that is decoded when it is asked for."""

from collections.abc import Iterator

import numpy as np

from texturegpu.arrays import Patch
from texturegpu.luma import Luma
from .channels import Conversion, all_of
from .faults import reading
from .limits import check_decodable
from .options import ReadOptions
from .raster import UPRIGHT, StoredFrame

# EXIF and TIFF orientation: (stored rows run backwards, stored columns run backwards, the axes are then swapped)
_ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (True, True, False),
    4: (True, False, False),
    5: (False, False, True),
    6: (True, False, True),
    7: (True, True, True),
    8: (False, True, True),
}


class Plane:
    """Any thread can read it, for as long as its `Source` is open. `index` is the frame's number in its file."""

    def __init__(self, name: str, index: int, frame: StoredFrame, options: ReadOptions) -> None:
        conversion = Conversion(frame.channels, frame.raster.dtype, options)
        self._name, self._frame, self._convert = name, frame, conversion
        *self._backwards, self._swapped = _ORIENTATIONS.get(frame.orientation, _ORIENTATIONS[UPRIGHT])
        self.index, self.georeference = index, frame.georeference
        self.dtype, self.full_scale = conversion.dtype, conversion.full_scale
        self.shape = frame.raster.shape[::-1] if self._swapped else frame.raster.shape

    @property
    def block_shape(self) -> tuple[int, int]:
        """The least that `read_patch` decodes. It is `shape` where the whole plane is decoded, and then kept."""
        stored = self._frame.raster.block_shape
        return stored[::-1] if self._swapped else stored

    def read(self) -> Luma:
        return Luma(*self.read_patch(slice(None), slice(None)), self.full_scale, self.georeference)

    def read_patch(self, rows: slice, columns: slice) -> Patch:
        """The pixels [rows, columns], which must not be changed, and which of them are valid."""
        spans = range(self.shape[0])[rows], range(self.shape[1])[columns]
        if not all(spans):
            return np.empty([len(span) for span in spans], self.dtype), None
        with reading(self._name):
            pixels, valid = self._read_stored(*self._stored_spans(spans[::-1] if self._swapped else spans))
            return self._upright(pixels), None if valid is None else self._upright(valid)

    def _stored_spans(self, spans: tuple[range, range]) -> Iterator[range]:
        for span, size, backwards in zip(spans, self._frame.raster.shape, self._backwards, strict=True):
            yield range(size - span.stop, size - span.start) if backwards else span

    def _read_stored(self, rows: range, columns: range) -> Patch:
        raster, mask, used = self._frame.raster, self._frame.mask, self._convert.used
        check_decodable(len(rows), len(columns), len(rows) * len(columns) * len(used) * raster.dtype.itemsize)
        pixels, valid = self._convert(raster.read(rows, columns, used))
        if mask is not None:
            valid = all_of([mask.read(rows, columns, [0])[..., 0] != 0, *([] if valid is None else [valid])])
        return pixels, valid

    def _upright(self, stored: np.ndarray) -> np.ndarray:
        flipped = stored[tuple(slice(None, None, -1 if backwards else 1) for backwards in self._backwards)]
        return np.require(flipped.T if self._swapped else flipped, requirements=["C", "W"])
