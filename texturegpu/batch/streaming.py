"""A plane or volume too large for memory, tile by tile: into stored maps, or into pooled moments."""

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
from texturegpu.grid.span import Span
from texturegpu.io.masks import Mask
from texturegpu.io.plane import Plane
from texturegpu.io.polygons import Polygons
from texturegpu.io.store.header import Header
from texturegpu.io.store.writing import check_disk, tile_writer
from texturegpu.io.volume import Volume
from texturegpu.luma import Luma
from texturegpu.quantize import Quantizer, Survey, poor_fit, survey
from texturegpu.quantize.ranks import fit_streaming
from texturegpu.spec import Spec
from texturegpu.spec.bands import band_names
from texturegpu.spec.settings import Shape
from .spread import Sample

DEFAULT_BUDGET = 1500 * 10**6  # bytes, for the whole process; the maps of three 4K frames can overlap in it
_PROGRAM_BYTES = 300 * 2**20  # Python, the libraries and the compiled code
_TILE_BYTES = 2**28  # larger tiles are no faster, and would delay progress and Ctrl-C
_WHOLE_BYTES = 2**30  # likewise for a plane that is computed in one piece
_WORK_BYTES_A_PIXEL = 24  # of masks, levels and temporaries, in a back end or in the search for ranks
_CHUNK_PIXELS = 2**21
_READING_WEIGHT = 0.1  # how many passes the levels will take is not known, so each counts for this much of what is left
_SMALL_BLOCK_ROWS = 16  # such strips cost little to decode twice
_WIDE = 16  # how many times as wide as high a volume's tile can be
# glibc keeps what each thread has freed for that thread alone, which adds up to hundreds of megabytes.
trim_heap = getattr(psutil, "heap_trim", lambda: None)

Progress = Callable[[float], None]  # takes the share of the plane that is done, from 0 to 1
ReadPatch = Callable[..., Patch]  # takes a slice for each axis


def maps_shape(plane: Plane | Volume, spec: Spec, at_least: bool = False) -> tuple[int, ...]:
    """The largest, or smallest, shape that a plane's maps can have. Under a bin width, only reading it can tell."""
    levels = spec.levels if spec.bin_width is None else 1 if at_least else level_limit(spec.features)[0]
    return len(band_names(spec, levels)), *whole(spec, plane.shape).shape


def needs_streaming(plane: Plane | Volume, spec: Spec, budget: int = DEFAULT_BUDGET) -> bool:
    """Whether a plane and its maps are too large to be computed in one piece, in a process of `budget` bytes."""
    maps_bytes = 4 * math.prod(maps_shape(plane, spec))
    needed = math.prod(plane.shape) * _pixel_bytes(plane) + maps_bytes
    return needed > min(working_bytes(budget), _WHOLE_BYTES)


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

    def __post_init__(self) -> None:
        self._done, self._sample = 0.0, Sample(self.plane.shape)

    def read(self) -> Luma:
        """The whole plane at once, under its mask."""
        luma = self.plane.read()
        if self.mask:
            luma = replace(luma, valid=_both(luma.valid, self.mask.read_patch(*[slice(None)] * luma.pixels.ndim)[0]))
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
        pixels = max(min(self._room // _pixel_bytes(self.plane), _CHUNK_PIXELS), self.plane.shape[-1])
        everything = Tile(tuple(Span(size, 0, size, 1, 1, reflect=False) for size in self.plane.shape))
        strips = [strip.source for strip in everything.split_by_size(pixels)]
        return map(self._sample.add, self._read_ahead(strips, weight, self._room))

    def patches(self, areas: Sequence[Slices]) -> Generator[Patch, None, None]:
        """The last pass, over areas in any order."""
        return self._read_ahead(areas, weight=1, room=0)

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
                writing = writer.submit(write, maps, *(span.start for span in tile.spans))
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
        with closing(self._read_ahead([tile.source for tile in tiles], 1, self._room)) as patches:
            for tile, patch in zip(tiles, patches, strict=True):
                trim_heap()
                yield tile, patch
        trim_heap()

    def _read_ahead(self, areas: Sequence[Slices], weight: float, room: int) -> Generator[Patch, None, None]:
        """The patches of these areas, each read while the one before is in use. `room` is for decoded blocks."""
        start, self._done = self._done, 1 - (1 - self._done) * (1 - weight)
        read_pixels, read_mask = _reader_of(self.plane, room), self.mask and _reader_of(self.mask, room)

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


def _both(valid: np.ndarray | None, counted: np.ndarray) -> np.ndarray:
    return counted if valid is None else counted & valid


def _reader_of(plane: Plane | Volume | Mask | Polygons, room: int) -> ReadPatch:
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


def _pixel_bytes(plane: Plane | Volume) -> int:
    """Two patches are in memory at a time, and the reader holds a decoded copy of one."""
    return 3 * (plane.dtype.itemsize + 1) + _WORK_BYTES_A_PIXEL


def _tile_shape(everything: Tile, pixel_bytes: int, band_count: int, room: int, whole_rows: bool) -> Shape:
    """The cells along each axis of a tile: the widest that fits, unless a narrower wastes much less on halos."""
    down, *across = everything.spans
    halos = [max(span.window - span.step, 0) / span.step for span in everything.spans]  # in cells

    def length_within(limit: int, section: Shape) -> int:
        sides = zip(section, halos[1:], across, strict=True)
        source = pixel_bytes * down.step * math.prod(min((n + halo) * span.step, span.size) for n, halo, span in sides)
        cells = 2 * 4 * band_count * math.prod(section)  # one tile is written while the next is computed
        return min(int((limit - halos[0] * source) / (source + cells)), down.count)

    def useful_share(shape: Shape) -> float:
        return math.prod(count / (count + halo) for count, halo in zip(shape, halos, strict=True))

    sections = list(_sections(across, whole_rows))
    shortest = min(int(halos[0] / 8) + 1, max(down.count, 1))  # rather pass the budget than spend all the time on halos
    shapes = [(length, *section) for section in sections if (length := length_within(room, section)) >= shortest]
    best = max(map(useful_share, shapes), default=0)
    length, *section = next((each for each in shapes if useful_share(each) >= 0.7 * best), (shortest, *sections[-1]))
    return min(length, max(length_within(_TILE_BYTES, tuple(section)), int(4 * halos[0]) + 1)), *section


def _sections(spans: Sequence[Span], whole_rows: bool) -> Iterator[Shape]:
    """Ever smaller shapes along all axes but the first. Rows are cut last, as files hold them in one piece."""
    counts, weights = [max(span.count, 1) for span in spans], [_WIDE] * (len(spans) - 1) + [1]
    while True:
        yield tuple(counts)
        free = range(len(spans) - whole_rows)
        if not (axes := [at for at in free if (counts[at] - 1) * spans[at].step > spans[at].window]):
            return
        axis = max(axes, key=lambda at: counts[at] * weights[at])
        counts[axis] = math.ceil(counts[axis] / 2)
