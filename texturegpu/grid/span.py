"""One axis of a tile: its cells, their windows, and the pixels under those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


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
        """Return the first pixel of a cell's window."""
        return cell * self.step + self.step // 2 - window // 2

    @cached_property
    def padded(self) -> range:
        """Return the positions that the windows cover, which can lie outside the image."""
        first, last = (self.window_start(cell, self.window) for cell in (self.start, self.stop - 1))
        return range(first, last + self.window)

    @cached_property
    def source(self) -> slice:
        """Return the pixels to read: those under the windows, and those mirrored into them."""
        first, stop = self.padded.start, self.padded.stop
        if self.reflect:
            first, stop = min(first, 2 * self.size - 1 - stop), max(stop, 1 - first)
        return slice(max(first, 0), min(stop, self.size))

    def mirrored_indices(self) -> np.ndarray:
        """Return, for each padded position, the index in `source` of the pixel that is mirrored there."""
        positions, period = np.arange(self.padded.start, self.padded.stop), max(2 * self.size - 2, 1)
        return np.minimum(positions % period, -positions % period) - self.source.start

    def origin(self, window: int) -> int:
        """Return where the first cell's window starts in `padded`."""
        return self.window // 2 - window // 2

    def under(self, window: int) -> slice:
        """Return the part of `padded` that the cells' windows of this side cover."""
        return slice(self.origin(window), self.origin(window) + (self.count - 1) * self.step + window)

    def inside(self, window: int) -> slice:
        """Return the cells, counted from `start`, whose window lies wholly in the image."""
        first_pixel = self.window_start(self.start, window)
        first = min(max(-(first_pixel // self.step), 0), self.count)
        return slice(first, min(max((self.size - window - first_pixel) // self.step + 1, first), self.count))

    def around(self, start: int, stop: int, margin: int) -> "Span":
        """Return the cells within `margin` of these pixels; one at least."""
        first = min(max((start - margin) // self.step, self.start), self.stop - 1)
        return self.part(first, max(min(-(-(stop + margin) // self.step), self.stop), first + 1))

    def part(self, start: int, stop: int) -> "Span":
        return Span(self.size, start, stop, self.step, self.window, self.reflect)

    def split(self, most: int) -> list["Span"]:
        return [self.part(start, min(start + most, self.stop)) for start in range(self.start, self.stop, most)]
