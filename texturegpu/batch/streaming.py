"""A plane or volume too large for memory, tile by tile: into stored maps, or into pooled moments."""

import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from texturegpu.arrays import Patch
from texturegpu.backends.moments import Moments
from texturegpu.engine import Engine, Warn
from texturegpu.grid import Slices, Tile, whole
from texturegpu.grid.span import Span
from texturegpu.io.georeference import Georeference
from texturegpu.io.masks import Mask
from texturegpu.io.plane import Plane
from texturegpu.io.polygons import Polygons
from texturegpu.io.raster import pieces
from texturegpu.io.store.geotags import regridded
from texturegpu.io.store.header import Header
from texturegpu.io.store.writing import WriteTile, tile_writer
from texturegpu.io.volume import Volume
from texturegpu.luma import Luma
from texturegpu.quantize import Quantizer, Survey, poor_fit, scale_hint, survey
from texturegpu.quantize.ranks import fit_streaming
from texturegpu.spec import Spec
from texturegpu.spec.bands import band_names, common_bands
from .budget import DEFAULT_BUDGET, bytes_a_pixel, read_shape, tile_shape, working_bytes
from .spread import Sample

_CHUNK_PIXELS = 2**21
_READING_WEIGHT = 0.1  # how many passes the levels will take is not known, so each counts for this much of what is left
_SMALL_BLOCK_ROWS = 16  # such strips cost little to decode twice
# glibc keeps what each thread has freed for that thread alone, which adds up to hundreds of megabytes.
trim_heap = getattr(psutil, "heap_trim", lambda: None)

Progress = Callable[[float], None]  # takes the share of the plane that is done, from 0 to 1
ReadPatch = Callable[..., Patch]  # takes a slice for each axis


@dataclass
class Stream:
    """One plane, read a part at a time. Its results have the same bits as those of the whole plane.

    Once `cancel` is set, a running method raises `concurrent.futures.CancelledError` within a tile, and leaves no file.
    """

    plane: Plane | Volume
    mask: Mask | Polygons | None = None
    budget: int = DEFAULT_BUDGET
    progress: Progress = lambda share: None
    cancel: threading.Event = field(default_factory=threading.Event)
    part: Tile | None = None  # the cells to compute, if not all. Only the pixels under their windows are read
    prefix: str = ""  # of its warnings

    def __post_init__(self) -> None:
        self.shape = read_shape(self.plane, self.part)
        self._area = self.part.source if self.part else tuple(slice(0, size) for size in self.shape)
        self._done, self._sample = 0.0, Sample(self.shape)

    def for_bands(self, planes: Sequence[Plane | Volume], bands: Sequence[int | str]) -> list["Stream"]:
        """A stream for each band of a frame. Together they make this one's progress."""
        shares = [0.0] * len(planes)

        def report(index: int, share: float) -> None:
            shares[index] = share
            self.progress(sum(shares) / len(shares))

        if len(planes) == 1:
            return [self]
        return [
            replace(self, plane=plane, progress=partial(report, index), prefix=f"band {bands[index]}: ")
            for index, plane in enumerate(planes)
        ]

    def with_prefix(self, warn: Warn) -> Warn:
        return lambda reason: warn(self.prefix + reason)

    def read(self) -> Luma:
        """The whole plane at once, under its mask."""
        luma = self.plane.read()
        if self.mask:
            luma = replace(luma, valid=_both(luma.valid, self.mask.read_patch(*[slice(None)] * luma.pixels.ndim)[0]))
        self._sample.add((luma.pixels, luma.valid))
        return luma

    def check_spread(self, quantizer: Quantizer, warn: Warn) -> None:
        """Warn if no pixel that has been read is valid, or if these levels leave little of their texture."""
        if self.plane.conversion.has_valid_range and not self._sample.has_valid:
            warn(f"no pixel is valid under --valid-range, so all is NaN{scale_hint(self.plane.conversion.scaling)}")
        elif not (self._sample.has_valid or (isinstance(self.mask, Mask) and self.mask.keeps_any is False)):
            place = " within --bounds" * bool(self.part)
            warn(f"every pixel{place} is nodata{' or outside the mask' * bool(self.mask)}, so all is NaN")
        elif reason := self._sample.crowding(quantizer):
            warn(reason)

    @property
    def _room(self) -> int:
        """The bytes to plan with. The other half is for the file's decoded blocks and the allocator's slack."""
        return working_bytes(self.budget) // 2

    def chunks(self, weight: float = _READING_WEIGHT) -> Iterator[Patch]:
        """One pass over the plane, in strips. In the progress, it counts for `weight` of the work that is left."""
        pixels = max(min(self._room // bytes_a_pixel(self.plane), _CHUNK_PIXELS), self.shape[-1])
        everything = Tile(tuple(Span(run.stop, run.start, run.stop, 1, 1, reflect=False) for run in self._area))
        strips = [strip.source for strip in everything.split_by_size(pixels)]
        return map(self._sample.add, self._read_ahead(strips, weight, self._room))

    def patches(self, areas: Sequence[Slices]) -> Generator[Patch, None, None]:
        """The last pass, over areas in any order."""
        return self._read_ahead(areas, weight=1, room=0)

    def cells(self, spec: Spec) -> Tile:
        return self.part or whole(spec, self.plane.shape)

    def write_maps(self, engine: Engine, quantizer: Quantizer, write: WriteTile, whole_rows: bool) -> None:
        """One tile is read and one written while another is computed."""
        cells, band_count = self.cells(engine.spec), len(band_names(engine.spec, quantizer.levels))
        with ThreadPoolExecutor(1) as writer, closing(self._tiles(engine.spec, band_count, whole_rows)) as tiles:
            writing = writer.submit(lambda: None)
            for tile, patch in tiles:
                maps = engine.tile(*patch, tile, quantizer)
                writing.result()
                writing = writer.submit(write, maps, *(run.start for run in tile.cells_in(cells)))
                del maps  # so that it is freed as soon as it is written
            writing.result()

    def moments(self, engine: Engine, *, warn: Warn, quantizer: Quantizer | None = None) -> dict[str, Moments]:
        """The moments of each band, by its name."""
        quantizer = self.fit(engine.spec, quantizer, warn)
        names = band_names(engine.spec, quantizer.levels)
        pooled = dict.fromkeys(names, Moments())
        with closing(self._tiles(engine.spec, len(names))) as tiles:
            for tile, patch in tiles:
                for name, moments in engine.tile_moments(*patch, tile, quantizer).items():
                    pooled[name] += moments
        return pooled

    def fit(self, spec: Spec, given: Quantizer | None, warn: Warn, found: Survey | None = None) -> Quantizer:
        """`found` is the plane's survey, where the caller has made it on a pass of its own."""
        warn = self.with_prefix(warn)
        if given is None:
            quantizer, found = fit_streaming(spec, self.chunks, self.plane.dtype, self.plane.full_scale, found)
        else:
            quantizer, found = given, found or survey(spec, self.chunks(), given)
        if reason := poor_fit(quantizer, found, self.plane.conversion.scaling):
            warn(reason)
        self.check_spread(quantizer, warn)
        return quantizer

    def _tiles(
        self, spec: Spec, band_count: int, whole_rows: bool = False
    ) -> Generator[tuple[Tile, Patch], None, None]:
        everything = self.cells(spec)
        shape = tile_shape(everything, bytes_a_pixel(self.plane), band_count, self._room, whole_rows)
        tiles = list(everything.split(*shape))
        with closing(self._read_ahead([tile.source for tile in tiles], 1, self._room)) as patches:
            for tile, patch in zip(tiles, patches, strict=True):
                trim_heap()
                yield tile, patch
        trim_heap()

    def _read_ahead(self, areas: Sequence[Slices], weight: float, room: int) -> Generator[Patch, None, None]:
        """The patches of these areas, each read while the one before is in use. `room` is for decoded blocks."""
        start, self._done = self._done, 1 - (1 - self._done) * (1 - weight)
        read_pixels = _reader_of(self.plane, self._area[1], room)
        read_mask = self.mask and _reader_of(self.mask, self._area[1], room)

        def read(*area: slice) -> Patch:
            pixels, valid = read_pixels(*area)
            return pixels, _both(valid, read_mask(*area)[0]) if read_mask else valid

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


def save_streams(
    streams: Sequence[Stream],
    engine: Engine,
    path: Path,
    *,
    warn: Warn,
    given: Sequence[Quantizer] | None = None,
    surveys: Sequence[Survey] | None = None,
    input_bands: tuple[int | str, ...] | None = None,
    provenance: Mapping[str, Any] | None = None,
    **how: Any,
) -> Header:
    """Store the maps of a frame's bands in one file, as `save_maps` would. `how` is for `tile_writer`."""
    spec, first, nothing = engine.spec, streams[0], [None] * len(streams)
    each_band = zip(streams, given or nothing, surveys or nothing, strict=True)
    quantizers = tuple(stream.fit(spec, quantizer, warn, found) for stream, quantizer, found in each_band)
    names = tuple(band.name for band in common_bands(spec, [each.levels for each in quantizers]))
    shape = (*[len(streams)] * (len(streams) > 1), len(names), *first.cells(spec).shape)
    place = first.plane.georeference
    if first.part and isinstance(place, Georeference):
        place = regridded(place, [span.start * span.step for span in first.part.spans])
    stored = quantizers[:1] if len(set(quantizers)) == 1 else quantizers
    header = Header(
        spec, stored, names, shape, place, provenance or {}, input_bands=input_bands, levels_given=bool(given)
    )
    whole_rows = bool(how.get("compress")) and not how.get("cog")
    with tile_writer(path, header, **how) as write:
        for index, (stream, quantizer) in enumerate(zip(streams, quantizers, strict=True)):
            stream.write_maps(engine, quantizer, partial(write, plane=index), whole_rows)
    return header


def _both(valid: np.ndarray | None, counted: np.ndarray) -> np.ndarray:
    return counted if valid is None else counted & valid


def _reader_of(plane: Plane | Volume | Mask | Polygons, across: slice, room: int) -> ReadPatch:
    """`read_patch` for one pass down these columns, which decodes a file's tiles once though patches cut them."""
    height, block, width = plane.shape[0], plane.block_shape[0], across.stop - across.start
    if not _SMALL_BLOCK_ROWS < block < height or 2 * block * width * (plane.dtype.itemsize + 1) > room:
        return plane.read_patch

    @lru_cache(maxsize=2)
    def block_row(top: int) -> Patch:
        return plane.read_patch(slice(top, min(top + block, height)), across)

    def read(rows: slice, columns: slice) -> Patch:
        pixels = np.empty((rows.stop - rows.start, columns.stop - columns.start), plane.dtype)
        valid, columns = np.ones(pixels.shape, bool), slice(columns.start - across.start, columns.stop - across.start)
        for number, taken, filled in pieces(range(rows.start, rows.stop), block):
            for target, source in zip((pixels, valid), block_row(number * block), strict=True):
                if source is not None:
                    target[filled] = source[taken, columns]
        return pixels, None if valid.all() else valid

    return read
