"""The samples of a TIFF page, read from only the strips or tiles that a patch touches."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from tifffile import COMPRESSION, PLANARCONFIG, TIFF, TiffPage

from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.file import InputFile
from texturegpu.io.limits import MAX_DEFLATE_RATIO, MAX_PIXELS, check_claim, check_decodable, check_shape
from texturegpu.io.raster import Raster, pieces, select_channels
from .long_strips import DECODERS, LongStrip

JPEG_KINDS = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
# The most that each can shrink its input. The others have no such limit.
_MAX_RATIOS: dict[int, float] = {
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 64,
    COMPRESSION.LZW: 4096,
    COMPRESSION.ZSTD: 2**16,
    COMPRESSION.LZMA: 2**14,
    COMPRESSION.JPEG: 2**13,
    COMPRESSION.DEFLATE: MAX_DEFLATE_RATIO,
    COMPRESSION.ADOBE_DEFLATE: MAX_DEFLATE_RATIO,
}
_LARGE_SEGMENT = 2**24  # bytes, decoded
_KEPT_BYTES = 2**26
_BYTES_AT_A_TIME = 2**22

Segment = Callable[[slice, slice], np.ndarray]  # rows and columns within a strip or tile -> their samples


class TiffRaster(Raster):
    """One layer of a page. Strips and tiles are both called segments; a strip is a tile as wide as the page."""

    def __init__(
        self,
        file: InputFile,
        page: TiffPage,
        layer: int = 0,
        shift: int = 0,
        takes_y: bool = False,
        blank: float = 0,  # for the segments that a sparse file leaves out
    ) -> None:
        self._blank = blank
        self._file, self._page, self._shift, self._takes_y = file, page, shift, takes_y
        self.shape = page.imagelength, page.imagewidth
        check_shape(*self.shape, MAX_PIXELS)
        if page.dtype is None:
            raise Unreadable(
                f"TIFF samples of format {page.sampleformat} and {page.bitspersample} bits are not supported"
            )
        self.dtype = page.dtype
        self._segment_shape = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, self.shape[1])
        check_shape(*self._segment_shape, MAX_PIXELS)
        self._slab, self._layer = divmod(layer, page.tiledepth)
        self._is_planar = page.planarconfig == PLANARCONFIG.SEPARATE
        self._samples = 1 if self._is_planar else page.samplesperpixel  # of a pixel, in one segment
        sizes = zip((page.imagedepth, *self.shape), (page.tiledepth, *self._segment_shape), strict=True)
        self._grid = (page.samplesperpixel // self._samples, *(-(-whole // part) for whole, part in sizes))
        self._choose_method()
        self._check_segments()
        self._decode = page.decode  # made now, as it reads tags, which only one thread may do
        # For each plane, the lowest segments of the last patch, since the next patch usually starts in them.
        self._kept: dict[int, dict[int, Segment]] = {}
        self._lock = threading.Lock()

    def _choose_method(self) -> None:
        page, (height, width), bits = self._page, self._segment_shape, self._page.bitspersample
        pixel_bits = sum(bits) if isinstance(bits, tuple) else bits * self._samples
        self._row_bytes = -(-width * pixel_bits // 8)
        self._is_subsampled = self._takes_y and page.is_subsampled and page.compression not in JPEG_KINDS
        self._segment_bytes = page.tiledepth * height * width * self._samples * self.dtype.itemsize
        is_simple = isinstance(bits, int) and (bits < 16 or bits == 8 * self.dtype.itemsize) and page.fillorder == 1
        is_long_stream = page.compression in DECODERS and self._segment_bytes > _LARGE_SEGMENT
        has_rows = page.compression == COMPRESSION.NONE or is_long_stream
        self._by_rows = is_simple and has_rows and not page.is_subsampled
        self.is_one_long_strip = self._by_rows and is_long_stream and page.compression != COMPRESSION.NONE
        self._rows_at_a_time = max(_BYTES_AT_A_TIME // self._row_bytes, 1) if self._by_rows else height
        is_plain = self._by_rows and not is_long_stream
        self.block_shape = (1 if is_plain else min(self._rows_at_a_time, self.shape[0]), min(width, self.shape[1]))
        if not self._by_rows:
            check_shape(height, width)

    def _check_segments(self) -> None:
        """Refuse, before any work is done on it, a page whose data cannot all be there."""
        page, count, (height, width) = self._page, int(np.prod(self._grid, dtype=object)), self._segment_shape
        if (listed := min(len(page.dataoffsets), len(page.databytecounts))) < count:
            raise Unreadable(
                f"truncated, or its header is wrong: {self.shape[1]} x {self.shape[0]} pixels take {count:,} "
                f"strips or tiles, and it lists {listed:,}"
            )
        offsets, sizes = (np.array(each[:count], np.float64) for each in (page.dataoffsets, page.databytecounts))
        if not page.is_tiled and ((offsets > 0) & (sizes == 0)).any():
            raise Unreadable("it is damaged: a strip has a place in the file, but no size")
        is_stored = (offsets > 0) & (sizes > 0)
        rows = np.minimum(height, self.shape[0] - np.arange(count) // self._grid[3] % self._grid[2] * height)
        ratio = _MAX_RATIOS.get(page.compression, np.inf) * (3 if page.is_subsampled else 1)
        least = np.floor(rows * float(self._row_bytes) / ratio) * is_stored
        worst = int(np.argmax(least - sizes))
        check_claim(int(rows[worst]), width, int(least[worst]), int(sizes[worst]))
        end = int(((offsets + (least if ratio == 1 else sizes)) * is_stored).max()) + self._shift
        if end > self._file.size:
            raise CutShort(f"its pixels run to byte {end:,}, and it has {self._file.size:,}")

    def read(self, rows: range, columns: range, channels: list[int]) -> np.ndarray:
        out = np.empty((len(rows), len(columns), len(channels)), self.dtype)
        with self._lock:
            if self._is_planar:
                for place, channel in enumerate(channels):
                    self._read_plane(channel, rows, columns, [0], out[..., place : place + 1])
            else:
                self._read_plane(0, rows, columns, channels, out)
        return out

    def _read_plane(self, plane: int, rows: range, columns: range, channels: list[int], out: np.ndarray) -> None:
        height, width = self._segment_shape
        kept = self._kept.pop(plane, {})
        for down, inner_rows, out_rows in pieces(rows, height, self._rows_at_a_time):
            earlier, kept = kept, {}
            for across, inner_columns, out_columns in pieces(columns, width):
                index = int(np.ravel_multi_index((plane, self._slab, down, across), self._grid))
                if self._page.dataoffsets[index] == 0 or self._page.databytecounts[index] == 0:  # a sparse file
                    out[out_rows, out_columns] = self._blank
                    continue
                segment = earlier.pop(index, None) or self._open_segment(index)
                out[out_rows, out_columns] = select_channels(segment(inner_rows, inner_columns), channels)
                if len(kept) * self._segment_bytes < _KEPT_BYTES:
                    kept[index] = segment
        if (len(rows), len(columns)) != self.shape:
            self._kept[plane] = kept

    def _open_segment(self, index: int) -> Segment:
        if not self._by_rows:
            samples = self._decode_segment(index)
            return lambda rows, columns: samples[rows, columns]
        if self._page.compression == COMPRESSION.NONE:
            return partial(self._read_plain, index)
        return partial(self._read_long, LongStrip(self._file, *self._extent(index), self._page.compression))

    def _read_long(self, strip: LongStrip, rows: slice, columns: slice) -> np.ndarray:
        data = strip.read(self._row_start(rows.start), (rows.stop - rows.start) * self._row_bytes)
        return self._unpack_rows(np.frombuffer(data, np.uint8))[:, columns]

    def _extent(self, index: int) -> tuple[int, int]:
        return self._page.dataoffsets[index] + self._shift, self._page.databytecounts[index]

    def _row_start(self, row: int) -> int:
        return (self._layer * self._segment_shape[0] + row) * self._row_bytes

    def _read_plain(self, index: int, rows: slice, columns: slice) -> np.ndarray:
        start, size = self._extent(index)[0] + self._row_start(rows.start), self.dtype.itemsize
        if self._page.bitspersample != 8 * size or self._page.predictor != 1:
            data = np.empty((rows.stop - rows.start) * self._row_bytes, np.uint8)
            self._file.read_into(start, data)
            return self._unpack_rows(data)[:, columns]
        shape, pixel_bytes = (rows.stop - rows.start, columns.stop - columns.start, self._samples), self._samples * size
        samples = np.empty(shape, self.dtype.newbyteorder(self._page.parent.byteorder))
        self._file.read_strided(start + columns.start * pixel_bytes, (self._row_bytes, pixel_bytes, size), samples)
        return samples

    def _unpack_rows(self, data: np.ndarray) -> np.ndarray:
        """Whole rows of samples from their bytes."""
        page, bits, width = self._page, self._page.bitspersample, self._segment_shape[1]
        rows = data.reshape(-1, self._row_bytes)
        if bits != 8 * self.dtype.itemsize:
            digits = np.unpackbits(rows, axis=1, count=width * self._samples * bits).reshape(len(rows), -1, bits)
            samples = digits[..., 0].astype(np.min_scalar_type(2**bits - 1))
            for place in range(1, bits):
                samples = samples << 1 | digits[..., place]
        else:  # the predictors for floats fix their own order of bytes
            samples = rows.view(self.dtype if page.predictor > 2 else self.dtype.newbyteorder(page.parent.byteorder))
        samples = samples.astype(self.dtype).reshape(len(rows), width, self._samples)
        return samples if page.predictor == 1 else TIFF.UNPREDICTORS[page.predictor](samples, axis=-2, out=samples)

    def _decode_segment(self, index: int) -> np.ndarray:
        page, (height, width) = self._page, self._segment_shape
        check_decodable(height, width, 2 * self._segment_bytes)
        data = self._file.read(*self._extent(index))
        if page.compression in JPEG_KINDS and (self._takes_y or self._is_planar):  # tifffile would ask for RGB
            import imagecodecs

            stored = "GRAYSCALE" if self._samples == 1 else "YCbCr"
            tables: dict[str, Any] = {"tables": page.jpegtables, "header": page.jpegheader}
            return np.atleast_3d(imagecodecs.jpeg_decode(data, colorspace=stored, outcolorspace="GRAYSCALE", **tables))
        if self._is_subsampled and not self._is_planar:
            return self._subsampled_y(data)
        segment = self._decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
        assert segment is not None
        return segment[self._layer]

    def _subsampled_y(self, data: bytes) -> np.ndarray:
        """Such samples come in units: a block of Y, then its one Cb and Cr."""
        across, down = self._page.subsampling or (2, 2)
        if self._page.predictor != 1 or self._page.bitspersample != 8:
            raise Unreadable("subsampled YCbCr is supported only at 8 bits and without a predictor")
        samples = np.frombuffer(TIFF.DECOMPRESSORS[self._page.compression](data), np.uint8)
        units = samples.reshape(-1, -(-self._segment_shape[1] // across), across * down + 2)
        blocks = units[..., :-2].reshape(*units.shape[:2], down, across)
        return blocks.swapaxes(1, 2).reshape(len(units) * down, -1, 1)
