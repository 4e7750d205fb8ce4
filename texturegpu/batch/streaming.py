"""A plane too large for memory, tile by tile: into stored maps, or into pooled moments."""

import math
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from texturegpu.arrays import Patch
from texturegpu.backends.moments import Moments
from texturegpu.engine import Engine, Warn
from texturegpu.features import level_limit
from texturegpu.grid import Slices, Tile, whole
from texturegpu.io.masks import Mask
from texturegpu.io.plane import Plane
from texturegpu.io.store.header import Header
from texturegpu.io.store.writing import check_disk, tile_writer
from texturegpu.luma import Luma
from texturegpu.quantize import Quantizer, Survey, poor_fit, survey
from texturegpu.quantize.ranks import fit_streaming
from texturegpu.spec import Spec
from texturegpu.spec.bands import band_names
from .spread import Sample

DEFAULT_BUDGET = 1500 * 10**6  # bytes, for the whole process; the maps of three 4K frames can overlap in it
_PROGRAM_BYTES = 300 * 2**20  # Python, the libraries and the compiled code
_TILE_BYTES = 2**28  # larger tiles are no faster, and would delay progress and Ctrl-C
_WHOLE_BYTES = 2**30  # likewise for a plane that is computed in one piece
_WORK_BYTES_A_PIXEL = 24  # of masks, levels and temporaries, in a back end or in the search for ranks
_CHUNK_PIXELS = 2**21
_READING_WEIGHT = 0.1  # how many passes the levels will take is not known, so each counts for this much of what is left
_SMALL_BLOCK_ROWS = 16  # such strips cost little to decode twice
# glibc keeps what each thread has freed for that thread alone, which adds up to hundreds of megabytes.
_trim_heap = getattr(psutil, "heap_trim", lambda: None)

Progress = Callable[[float], None]  # takes the share of the plane that is done, from 0 to 1
ReadPatch = Callable[[slice, slice], Patch]


def maps_shape(plane: Plane, spec: Spec, at_least: bool = False) -> tuple[int, ...]:
    """The largest, or smallest, shape that a plane's maps can have. Under a bin width, only reading it can tell."""
    levels = spec.levels if spec.bin_width is None else 1 if at_least else level_limit(spec.features)[0]
    return len(band_names(spec, levels)), *whole(spec, plane.shape).shape


def needs_streaming(plane: Plane, spec: Spec, budget: int = DEFAULT_BUDGET) -> bool:
    """Whether a plane and its maps are too large to be computed in one piece, in a process of `budget` bytes."""
    maps_bytes = 4 * math.prod(maps_shape(plane, spec))
    needed = math.prod(plane.shape) * _pixel_bytes(plane) + maps_bytes
    return needed > min(working_bytes(budget), _WHOLE_BYTES)


@dataclass
class Stream:
    """One plane, read a part at a time. Its results have the same bits as those of the whole plane.

    Once `cancel` is set, a running method raises `concurrent.futures.CancelledError` within a tile, and leaves no file.
    """

    plane: Plane
    mask: Mask | None = None
    budget: int = DEFAULT_BUDGET
    progress: Progress = lambda share: None
    cancel: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self._done, self._sample = 0.0, Sample(self.plane.shape)

    def read(self) -> Luma:
        """The whole plane at once, under its mask."""
        luma = self.plane.read()
        if self.mask:
            luma = replace(luma, valid=_both(luma.valid, self.mask.read_patch(slice(None), slice(None))[0]))
        self._sample.add((luma.pixels, luma.valid))
        return luma

    def check_spread(self, quantizer: Quantizer, warn: Warn) -> None:
        """Warn if these levels leave little of the texture in what has been read."""
        if reason := self._sample.crowding(quantizer):
            warn(reason)

    @property
    def _room(self) -> int:
        """The bytes to plan with. The other half is for the file's decoded blocks and the allocator's slack."""
        return working_bytes(self.budget) // 2

    def chunks(self, weight: float = _READING_WEIGHT) -> Iterator[Patch]:
        """One pass over the plane, in strips. In the progress, it counts for `weight` of the work that is left."""
        height, width = self.plane.shape
        pixels = min(self._room // _pixel_bytes(self.plane), _CHUNK_PIXELS)
        rows = max(pixels // width, 1)
        strips = [(slice(top, min(top + rows, height)), slice(0, width)) for top in range(0, height, rows)]
        return map(self._sample.add, self._read_ahead(strips, weight))

    def save_maps(
        self,
        engine: Engine,
        path: Path,
        *,
        warn: Warn,
        quantizer: Quantizer | None = None,
        found: Survey | None = None,
        compress: str | None = None,
        provenance: Mapping[str, Any] | None = None,
        overwrite: bool = True,
    ) -> Header:
        """Store the maps, as `save_maps` would. One tile is read and one written while another is computed.

        `found` is the plane's survey, where the caller has made it on a pass of its own.
        """
        spec, cells = engine.spec, whole(engine.spec, self.plane.shape).shape
        check_disk(path, maps_shape(self.plane, spec, at_least=True), compress)  # before the passes for the levels
        quantizer = self._fit(spec, quantizer, warn, found)
        names = band_names(spec, quantizer.levels)
        header = Header(spec, (quantizer,), names, (len(names), *cells), self.plane.georeference, provenance or {})
        with (
            tile_writer(path, header, compress=compress, overwrite=overwrite) as write,
            ThreadPoolExecutor(1) as writer,
            closing(self._tiles(spec, len(names), whole_rows=compress is not None)) as tiles,
        ):
            writing = writer.submit(lambda: None)
            for tile, patch in tiles:
                maps = engine.tile(*patch, tile, quantizer)
                writing.result()
                writing = writer.submit(write, maps, tile.rows.start, tile.columns.start)
                del maps  # so that it is freed as soon as it is written
            writing.result()
        return header

    def moments(self, engine: Engine, *, warn: Warn, quantizer: Quantizer | None = None) -> dict[str, Moments]:
        """The moments of each band, by its name."""
        quantizer = self._fit(engine.spec, quantizer, warn)
        names = band_names(engine.spec, quantizer.levels)
        pooled = dict.fromkeys(names, Moments())
        with closing(self._tiles(engine.spec, len(names))) as tiles:
            for tile, patch in tiles:
                for name, moments in engine.tile_moments(*patch, tile, quantizer).items():
                    pooled[name] += moments
        return pooled

    def _fit(self, spec: Spec, given: Quantizer | None, warn: Warn, found: Survey | None = None) -> Quantizer:
        if given is None:
            quantizer, found = fit_streaming(spec, self.chunks, self.plane.dtype, self.plane.full_scale, found)
        else:
            quantizer, found = given, found or survey(spec, self.chunks())
        if reason := poor_fit(quantizer, found):
            warn(reason)
        self.check_spread(quantizer, warn)
        return quantizer

    def _tiles(
        self, spec: Spec, band_count: int, whole_rows: bool = False
    ) -> Generator[tuple[Tile, Patch], None, None]:
        everything = whole(spec, self.plane.shape)
        shape = _tile_shape(everything, _pixel_bytes(self.plane), band_count, self._room, whole_rows)
        tiles = list(everything.split(*shape))
        with closing(self._read_ahead([tile.source for tile in tiles], weight=1)) as patches:
            for tile, patch in zip(tiles, patches, strict=True):
                _trim_heap()
                yield tile, patch
        _trim_heap()

    def _read_ahead(self, areas: Sequence[Slices], weight: float) -> Generator[Patch, None, None]:
        """The patches of these areas, each read while the one before is in use."""
        start, self._done = self._done, 1 - (1 - self._done) * (1 - weight)
        read_pixels, read_mask = _reader_of(self.plane, self._room), self.mask and _reader_of(self.mask, self._room)

        def read(rows: slice, columns: slice) -> Patch:
            pixels, valid = read_pixels(rows, columns)
            return pixels, _both(valid, read_mask(rows, columns)[0]) if read_mask else valid

        with ThreadPoolExecutor(1) as reader:
            reads = (reader.submit(read, *area) for area in areas)
            following = next(reads, None)
            for share in np.linspace(start, self._done, len(areas), endpoint=False).tolist():
                assert following is not None
                self.progress(share)
                patch, following = following.result(), next(reads, None)
                if self.cancel.is_set():
                    raise CancelledError
                yield patch
        self.progress(self._done)


def _both(valid: np.ndarray | None, counted: np.ndarray) -> np.ndarray:
    return counted if valid is None else counted & valid


def _reader_of(plane: Plane | Mask, room: int) -> ReadPatch:
    """`read_patch` for one pass down a plane, which decodes a file's tiles once though several patches cut them."""
    height, block = plane.shape[0], plane.block_shape[0]
    if not _SMALL_BLOCK_ROWS < block < height or 2 * block * plane.shape[1] * (plane.dtype.itemsize + 1) > room:
        return plane.read_patch

    @lru_cache(maxsize=2)
    def block_row(top: int) -> Patch:
        return plane.read_patch(slice(top, min(top + block, height)), slice(None))

    def read(rows: slice, columns: slice) -> Patch:
        pixels = np.empty((rows.stop - rows.start, columns.stop - columns.start), plane.dtype)
        valid = np.ones(pixels.shape, bool)
        for top in range(rows.start - rows.start % block, rows.stop, block):
            taken = np.s_[max(rows.start - top, 0) : rows.stop - top, columns]
            for target, source in zip((pixels, valid), block_row(top), strict=True):
                if source is not None:
                    target[max(top - rows.start, 0) : top + block - rows.start] = source[taken]
        return pixels, None if valid.all() else valid

    return read


def working_bytes(budget: int) -> int:
    """What a budget for the whole process leaves for pixels and maps."""
    return max(budget - _PROGRAM_BYTES, budget // 4)


def _pixel_bytes(plane: Plane) -> int:
    """Two patches are in memory at a time, and the reader holds a decoded copy of one."""
    return 3 * (plane.dtype.itemsize + 1) + _WORK_BYTES_A_PIXEL


def _tile_shape(everything: Tile, pixel_bytes: int, band_count: int, room: int, whole_rows: bool) -> tuple[int, int]:
    """The rows and columns of cells in a tile: the widest that fits, unless a narrower wastes much less on halos."""
    down, across = everything.rows, everything.columns
    halo_rows, halo_columns = (max(span.window - span.step, 0) / span.step for span in (down, across))  # in cells

    def rows_within(limit: int, columns: int) -> int:
        source_row = pixel_bytes * down.step * min((columns + halo_columns) * across.step, across.size)
        cell_row = 2 * 4 * band_count * columns  # one tile is written while the next is computed
        return min(int((limit - halo_rows * source_row) / (source_row + cell_row)), down.count)

    def useful_share(shape: tuple[int, int]) -> float:
        return shape[0] / (shape[0] + halo_rows) * shape[1] / (shape[1] + halo_columns)

    widths = [max(across.count, 1)]
    while not whole_rows and widths[-1] * across.step > across.window + across.step:
        widths.append(math.ceil(widths[-1] / 2))
    fewest_rows = int(halo_rows / 8) + 1  # rather pass the budget than spend nearly all the time on halos
    shapes = [(rows, width) for width in widths if (rows := rows_within(room, width)) >= fewest_rows]
    best = max(map(useful_share, shapes), default=0)
    rows, columns = next((shape for shape in shapes if useful_share(shape) >= 0.7 * best), (fewest_rows, widths[-1]))
    return min(rows, max(rows_within(_TILE_BYTES, columns), int(4 * halo_rows) + 1)), columns
