"""A frame's samples as they are stored."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from texturegpu.errors import Remark
from .channels import Channels
from .faults import Unreadable
from .file import InputFile
from .georeference import Georeference
from .limits import MAX_PIXELS, check_shape
from .placement import Placement

UPRIGHT, BOTTOM_UP = 1, 4  # as EXIF and TIFF number orientations


class Raster(ABC):
    """The samples of one frame."""

    shape: tuple[int, int]
    dtype: np.dtype
    block_shape: tuple[int, int]
    is_one_long_strip = False  # which GDAL would decode whole

    @abstractmethod
    def read(self, rows: range, columns: range, channels: list[int]) -> np.ndarray:
        """A (rows, columns, channels) array that the caller owns."""


@dataclass
class StridedRaster(Raster):
    """Uncompressed samples of at most `most`, with `strides` bytes from one row, column and channel to the next."""

    file: InputFile
    offset: int
    shape: tuple[int, int]
    dtype: np.dtype
    strides: tuple[int, ...]
    most: int | None = None

    def __post_init__(self) -> None:
        check_shape(*self.shape, MAX_PIXELS)
        self.block_shape = (1, self.shape[1]) if self.strides[0] >= self.strides[1] else (self.shape[0], 1)

    def read(self, rows: range, columns: range, channels: list[int]) -> np.ndarray:
        first = min(channels)
        samples = np.empty((len(rows), len(columns), max(channels) + 1 - first), self.dtype)
        corner = zip((rows.start, columns.start, first), self.strides, strict=True)
        self.file.read_strided(self.offset + sum(place * stride for place, stride in corner), self.strides, samples)
        check_samples(samples, self.most)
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


@dataclass
class MappedRaster(Raster):
    """A function of another raster's samples: of the channels that are asked for, or else always of `channels`."""

    source: Raster
    dtype: np.dtype
    function: Callable[[np.ndarray], np.ndarray]
    channels: list[int] | None = None

    def __post_init__(self) -> None:
        self.shape, self.block_shape = self.source.shape, self.source.block_shape

    def read(self, rows: range, columns: range, channels: list[int]) -> np.ndarray:
        return self.function(self.source.read(rows, columns, self.channels or channels)).astype(self.dtype, copy=False)


def pieces(span: range, size: int, most: int | None = None) -> Iterator[tuple[int, slice, slice]]:
    """Cut a span at the edges of blocks: (the block's number, the piece within it, the piece within the span)."""
    start = span.start
    while start < span.stop:
        number, inner = divmod(start, size)
        count = min(size - inner, span.stop - start, most or size)
        yield number, slice(inner, inner + count), slice(start - span.start, start - span.start + count)
        start += count


def check_samples(samples: np.ndarray, most: int | None) -> None:
    """Refuse samples above the declared maximum, which the levels would clip in silence."""
    if most is not None and most < np.iinfo(samples.dtype).max and (found := samples.max()) > most:
        raise Unreadable(f"it holds the sample {found}, above the maximum of {most} that its header or layout declares")


def select_channels(samples: np.ndarray, channels: list[int]) -> np.ndarray:
    return samples if channels == list(range(samples.shape[-1])) else samples[..., channels]


@dataclass(frozen=True)
class GdalRole:
    """What GDAL has to say about a frame that one of our own readers found."""

    is_geospatial: bool = False  # by its own content; a sidecar also makes it so
    decodes: bool = False  # it gives the pixels too
    page_offset: int | None = None  # in a TIFF, of any page but the first
    is_needed: bool = False  # our own decoder would get the pixels wrong
    nodata: float | None = None  # by its own tags, for where GDAL cannot open it
    has_more_nodata: bool = False  # in a form that only GDAL reads


@dataclass(frozen=True)
class StoredFrame:
    """All that a reader finds out about one frame."""

    raster: Raster
    channels: Channels
    orientation: int = UPRIGHT
    georeference: Georeference | None = None
    validity: Callable[[range, range, list[int]], np.ndarray] | None = None  # of these rows, columns and channels
    gdal: GdalRole | None = field(default_factory=GdalRole)  # None: it has nothing more to say
    remarks: tuple[Remark, ...] = ()
    time: float | None = None  # of video, in seconds from the first frame
    full_range: bool | None = None  # of video; None where the file does not say
    placement: Placement | None = None  # of a lone slice, by which its mask is laid
