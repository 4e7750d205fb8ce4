"""One frame of a file, as upright luma that is decoded when it is asked for."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from texturegpu.arrays import Patch
from texturegpu.errors import Remark
from texturegpu.luma import Luma, MaskReading
from .channels import GRAY, Conversion, all_of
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
        self.conversion = conversion = Conversion(frame.channels, frame.raster.dtype, options)
        self.name, self._frame, self._options, self._as_mask = name, frame, options, options.as_mask
        self.time, self.full_range, self.placement = frame.time, frame.full_range, frame.placement
        *self._backwards, self._swapped = _ORIENTATIONS.get(frame.orientation, _ORIENTATIONS[UPRIGHT])
        self.index, self.georeference, self.lossy = index, frame.georeference, frame.channels.lossy
        self.dtype, self.full_scale, self.black = conversion.dtype, conversion.full_scale, frame.channels.black
        if self._as_mask:  # whose labels can be wider than its luma
            self.dtype = conversion(np.zeros((1, 1, len(conversion.used)), frame.raster.dtype), as_mask=True)[0].dtype
        self.shape = frame.raster.shape[::-1] if self._swapped else frame.raster.shape
        unused = f"of its {frame.channels.count} bands, only the colours are used; band (--band) takes any one alone"
        remarks = [*frame.remarks, *[Remark(unused)] * bool(conversion.unused)]
        remarks += [Remark("its samples are complex, so their amplitude is taken")] * conversion.is_complex
        self.remarks = [Remark(f"{name}: {text}", kind) for text, kind in remarks]

    def of_band(self, band: int | str | None) -> "Plane":
        """Another of the samples that each of its pixels has."""
        with reading(self.name):
            return Plane(self.name, self.index, self._frame, replace(self._options, band=band))

    @property
    def block_shape(self) -> tuple[int, int]:
        """The least that `read_patch` decodes. It is `shape` where the whole plane is decoded, and then kept."""
        stored = self._frame.raster.block_shape
        return stored[::-1] if self._swapped else stored

    def read(self, for_masking_too: bool = False) -> Luma:
        """The whole plane. A caller of the library may pass it back as a mask, for which luma will not always do."""
        with reading(self.name):
            spans = range(self._frame.raster.shape[0]), range(self._frame.raster.shape[1])
            samples = self._samples(*spans)
            pixels, valid = self._converted(samples, *spans, self._as_mask)
            differs = for_masking_too and self.conversion.has_other_labels
            stored = self._converted(samples, *spans, as_mask=True) if differs else None
            as_mask = mask_reading(self, pixels, stored)
        luma = Luma(pixels, valid, self.full_scale, self.georeference, time=self.time, full_range=self.full_range)
        return replace(luma, _as_mask=as_mask, _scaling=self.conversion.scaling, _placement=self.placement)

    def read_patch(self, *area: slice) -> Patch:
        """The pixels [rows, columns], which must not be changed, and which of them are valid."""
        rows, columns = area
        spans = range(self.shape[0])[rows], range(self.shape[1])[columns]
        if not all(spans):
            return np.empty([len(span) for span in spans], self.dtype), None
        with reading(self.name):
            down, across = self._stored_spans(spans[::-1] if self._swapped else spans)
            return self._converted(self._samples(down, across), down, across, self._as_mask)

    def _stored_spans(self, spans: tuple[range, range]) -> Iterator[range]:
        for span, size, backwards in zip(spans, self._frame.raster.shape, self._backwards, strict=True):
            yield range(size - span.stop, size - span.start) if backwards else span

    def _samples(self, rows: range, columns: range) -> np.ndarray:
        raster, used = self._frame.raster, self.conversion.used
        check_decodable(len(rows), len(columns), len(rows) * len(columns) * len(used) * raster.dtype.itemsize)
        return raster.read(rows, columns, used)

    def _converted(self, samples: np.ndarray, rows: range, columns: range, as_mask: bool) -> Patch:
        pixels, valid = self.conversion(samples, as_mask)
        if self._frame.validity:
            declared = self._frame.validity(rows, columns, self.conversion.values)
            valid = all_of([declared] if valid is None else [declared, valid])
        return self._upright(pixels), None if valid is None else self._upright(valid)

    def _turned(self, stored: np.ndarray) -> np.ndarray:
        flipped = stored[tuple(slice(None, None, -1 if backwards else 1) for backwards in self._backwards)]
        return flipped.swapaxes(0, 1) if self._swapped else flipped

    def _upright(self, stored: np.ndarray) -> np.ndarray:
        return np.require(self._turned(stored), requirements=["C", "W"])


def mask_reading(source: Any, pixels: np.ndarray, stored: Patch | None) -> MaskReading | None:
    """For the Luma of a `Plane` or `Volume`. `stored` is what it gives as a mask, where that is not its pixels."""
    if stored is None:
        return MaskReading(source.lossy, black=source.black) if source.lossy is not False or source.black else None
    labels, valid = stored
    if source.conversion.packs_colours and not (labels % GRAY).any():
        labels = (labels // GRAY).astype(np.uint8)
    inverted = source.conversion.hides_stored_values and source.conversion.looks_inverted(distinct_labels(labels))
    return MaskReading(source.lossy, (labels, valid), zlib.crc32(pixels.data), inverted, source.black)


def distinct_labels(values: np.ndarray) -> np.ndarray:
    """The least and the greatest value that is not 0; of bytes, which may go through a palette, all of them."""
    if values.dtype == np.uint8:
        return np.flatnonzero(np.bincount(values.ravel())[1:]).astype(np.uint8) + 1
    labels = values[(values != 0) & (values == values)]
    return np.unique([labels.min(), labels.max()]) if labels.size else labels
