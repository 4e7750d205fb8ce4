"""A frame's samples as they are stored, and the `Plane` that turns them into upright luma."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from texturegpu.io.channels import Channels, Conversion, all_of
from texturegpu.io.faults import Unreadable, reading
from texturegpu.io.file import InputFile
from texturegpu.io.georeference import Georeference
from texturegpu.io.limits import MAX_PIXELS, check_memory, check_shape
from texturegpu.io.source import Plane, Region, Source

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
UPRIGHT, BOTTOM_UP = 1, 4


class Raster(ABC):
    """The samples of one frame."""

    shape: tuple[int, int]
    dtype: np.dtype
    block_shape: tuple[int, int]

    @abstractmethod
    def read(self, rows: range, columns: range, channels: list[int]) -> np.ndarray:
        """A (rows, columns, channels) array that the caller owns."""


class StridedRaster(Raster):
    """Uncompressed samples of at most `most`, with `strides` bytes from one row, column and channel to the next."""

    def __init__(
        self,
        file: InputFile,
        offset: int,
        shape: tuple[int, int],
        dtype: np.dtype,
        strides: tuple[int, ...],
        most: int | None = None,
    ) -> None:
        check_shape(*shape, MAX_PIXELS)
        self._file, self._offset, self._strides, self._most = file, offset, strides, most
        self.shape, self.dtype = shape, dtype
        self.block_shape = (1, shape[1]) if strides[0] >= strides[1] else (shape[0], 1)

    def read(self, rows: range, columns: range, channels: list[int]) -> np.ndarray:
        first = min(channels)
        samples = np.empty((len(rows), len(columns), max(channels) + 1 - first), self.dtype)
        corner = zip((rows.start, columns.start, first), self._strides, strict=True)
        self._file.read_strided(self._offset + sum(place * stride for place, stride in corner), self._strides, samples)
        check_samples(samples, self._most)
        return select_channels(samples, [channel - first for channel in channels])


class DecodedRaster(Raster):
    """Samples that can only be decoded all at once. They are kept once a part of them has been asked for."""

    def __init__(self, shape: tuple[int, int], dtype: np.dtype | type, decode: Callable[[], np.ndarray]) -> None:
        check_shape(*shape)
        self.shape = self.block_shape = shape
        self.dtype, self._decode = np.dtype(dtype), decode
        self._kept: np.ndarray | None = None
        self._lock = threading.Lock()

    @classmethod
    def of(cls, samples: np.ndarray) -> "DecodedRaster":
        """Samples that had to be decoded to reach the next frame."""
        return cls((samples.shape[0], samples.shape[1]), samples.dtype, lambda: samples)

    def read(self, rows: range, columns: range, channels: list[int]) -> np.ndarray:
        with self._lock:
            if self._kept is None:
                samples = self._decode().reshape(*self.shape, -1)
                if (len(rows), len(columns)) == self.shape:
                    return select_channels(samples, channels)
                self._kept = samples
        return self._kept[rows.start : rows.stop, columns.start : columns.stop, channels]


def check_samples(samples: np.ndarray, most: int | None) -> None:
    """Refuse samples above the declared maximum, which the levels would clip in silence."""
    if most is not None and most < np.iinfo(samples.dtype).max and (found := samples.max()) > most:
        raise Unreadable(f"it holds the sample {found}, above the maximum of {most} that its header or layout declares")


def select_channels(samples: np.ndarray, channels: list[int]) -> np.ndarray:
    return samples if channels == list(range(samples.shape[-1])) else samples[..., channels]


@dataclass(frozen=True)
class Frame:
    """All that a reader finds out about one frame."""

    raster: Raster
    channels: Channels
    orientation: int = UPRIGHT
    georeference: Georeference | None = None
    mask: Raster | None = None  # 0 where a pixel is invalid


class FrameSource(Source):
    """The base of the readers. One that can go straight to any frame defines `_frame`; others, `_frames`."""

    def _frame(self, index: int) -> Frame:
        raise NotImplementedError

    def _frames(self, wanted: range) -> Iterator[Frame]:
        return map(self._frame, wanted)

    def _planes(self, wanted: range) -> Iterator[Plane]:
        for index, frame in zip(wanted, self._frames(wanted), strict=False):
            yield _FramePlane(self.name, index, frame, Conversion(frame.channels, frame.raster.dtype, self.options))


class _FramePlane(Plane):
    def __init__(self, name: str, index: int, frame: Frame, conversion: Conversion) -> None:
        self._name, self._frame, self._convert = name, frame, conversion
        *self._backwards, self._swapped = _ORIENTATIONS.get(frame.orientation, _ORIENTATIONS[UPRIGHT])
        self.index, self.georeference = index, frame.georeference
        self.dtype, self.full_scale = conversion.dtype, conversion.full_scale
        self.shape = frame.raster.shape[::-1] if self._swapped else frame.raster.shape

    @property
    def block_shape(self) -> tuple[int, int]:
        stored = self._frame.raster.block_shape
        return stored[::-1] if self._swapped else stored

    def read_region(self, rows: slice, columns: slice) -> Region:
        spans = range(self.shape[0])[rows], range(self.shape[1])[columns]
        if not all(spans):
            return np.empty([len(span) for span in spans], self.dtype), None
        with reading(self._name):
            pixels, valid = self._read_stored(*self._stored_spans(spans[::-1] if self._swapped else spans))
            return self._upright(pixels), None if valid is None else self._upright(valid)

    def _stored_spans(self, spans: tuple[range, range]) -> Iterator[range]:
        for span, size, backwards in zip(spans, self._frame.raster.shape, self._backwards, strict=True):
            yield range(size - span.stop, size - span.start) if backwards else span

    def _read_stored(self, rows: range, columns: range) -> Region:
        raster, mask, used = self._frame.raster, self._frame.mask, self._convert.used
        check_memory(len(rows), len(columns), len(rows) * len(columns) * len(used) * raster.dtype.itemsize)
        pixels, valid = self._convert(raster.read(rows, columns, used))
        if mask is not None:
            valid = all_of([mask.read(rows, columns, [0])[..., 0] != 0, *([] if valid is None else [valid])])
        return pixels, valid

    def _upright(self, stored: np.ndarray) -> np.ndarray:
        flipped = stored[tuple(slice(None, None, -1 if backwards else 1) for backwards in self._backwards)]
        return np.require(flipped.T if self._swapped else flipped, requirements=["C", "W"])
