"""Tiles and halos: which pixels each part of the output needs. Every back end, large files and Dask share this."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from texturegpu.spec import Spec
from texturegpu.spec.settings import Pair


@dataclass(frozen=True)
class Span:
    """A run of cells along one axis of an image. Pixel positions are those of the whole image."""

    size: int  # of the image
    start: int  # first cell
    stop: int
    step: int
    window: int  # the largest one
    reflect: bool

    @property
    def count(self) -> int:
        return self.stop - self.start

    @property
    def cells(self) -> slice:
        return slice(self.start, self.stop)

    def window_start(self, cell: int, window: int) -> int:
        """The first pixel of a cell's window."""
        return cell * self.step + self.step // 2 - window // 2

    @cached_property
    def padded(self) -> range:
        """The positions that the windows cover, which can lie outside the image."""
        first, last = (self.window_start(cell, self.window) for cell in (self.start, self.stop - 1))
        return range(first, last + self.window)

    @cached_property
    def source(self) -> slice:
        """The pixels to read: those under the windows, and those mirrored into them."""
        first, stop = self.padded.start, self.padded.stop
        if self.reflect:
            first, stop = min(first, 2 * self.size - 1 - stop), max(stop, 1 - first)
        return slice(max(first, 0), min(stop, self.size))

    def source_indices(self) -> np.ndarray:
        """For each padded position, its index in `source`, or -1 where there is no pixel."""
        positions = np.arange(self.padded.start, self.padded.stop)
        if self.reflect:
            period = max(2 * self.size - 2, 1)
            positions = np.minimum(positions % period, -positions % period)
        return np.where((positions >= 0) & (positions < self.size), positions - self.source.start, -1)

    def origin(self, window: int) -> int:
        """Where the first cell's window starts in `padded`."""
        return self.window // 2 - window // 2

    def inside(self, window: int) -> slice:
        """The cells, counted from `start`, whose window lies wholly in the image."""
        first_pixel = self.window_start(self.start, window)
        first = min(max(-(first_pixel // self.step), 0), self.count)
        return slice(first, min(max((self.size - window - first_pixel) // self.step + 1, first), self.count))

    def part(self, start: int, stop: int) -> "Span":
        return Span(self.size, start, stop, self.step, self.window, self.reflect)

    def split(self, most: int) -> list["Span"]:
        return [self.part(start, min(start + most, self.stop)) for start in range(self.start, self.stop, most)]


@dataclass(frozen=True)
class Tile:
    """A rectangle of cells. Index the image with `source` and the maps with `cells`."""

    rows: Span
    columns: Span

    def __hash__(self) -> int:
        return self._hash  # a tile keys caches on the way to each launch

    @cached_property
    def _hash(self) -> int:
        return hash((self.rows, self.columns))

    @cached_property
    def shape(self) -> Pair:
        return self.rows.count, self.columns.count

    @property
    def cells(self) -> tuple[slice, slice]:
        return self.rows.cells, self.columns.cells

    @property
    def source(self) -> tuple[slice, slice]:
        return self.rows.source, self.columns.source

    def part(self, rows: slice, columns: slice) -> "Tile":
        """The tile of these cells, counted in the whole output."""
        return Tile(self.rows.part(rows.start, rows.stop), self.columns.part(columns.start, columns.stop))

    def split(self, most_rows: int, most_columns: int) -> Iterator["Tile"]:
        """Tiles of at most this many cells that cover this one, row by row."""
        columns = self.columns.split(max(most_columns, 1))
        return (Tile(row, column) for row in self.rows.split(max(most_rows, 1)) for column in columns)

    def cells_in(self, outer: "Tile") -> tuple[slice, slice]:
        """`cells`, counted from the corner of a tile that holds this one."""
        return _shifted(self.rows.cells, outer.rows.start), _shifted(self.columns.cells, outer.columns.start)

    def source_in(self, outer: "Tile") -> tuple[slice, slice]:
        """`source`, counted from the source of a tile that holds this one."""
        rows, columns = outer.source
        return _shifted(self.rows.source, rows.start), _shifted(self.columns.source, columns.start)


@lru_cache(maxsize=64)
def whole(spec: Spec, shape: Pair) -> Tile:
    """The tile of all the cells of an image of this shape."""
    largest = map(max, zip(*spec.all_windows, strict=True))
    axes = zip(shape, spec.step, largest, strict=True)
    return Tile(*(Span(size, 0, size // step, step, window, spec.border == "reflect") for size, step, window in axes))


def _shifted(span: slice, origin: int) -> slice:
    return slice(span.start - origin, span.stop - origin)
