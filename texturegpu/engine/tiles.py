"""The passes over an image: a large one is read a box ahead of its use, and a small one is read once and kept."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import psutil

from texturegpu.arrays import Planes
from texturegpu.image import Box, Image, box_shape, box_within, pieces, strips, whole_box
from .budget import DEFAULT_BUDGET, bytes_a_pixel, working_bytes

_STRIP_PIXELS = 2**21
_READING_WEIGHT = 0.1  # how many passes the levels will take is not known, so each counts for this much of what is left
_SMALL_BLOCK_ROWS = 16  # such strips cost little to decode twice

# glibc keeps what each thread has freed for that thread alone, which adds up to hundreds of megabytes.
trim_heap = getattr(psutil, "heap_trim", lambda: None)

Part = tuple[Box, range]  # of some channels
Watcher = Callable[[int, Planes], None]  # takes a channel, and its next strip


@dataclass
class Budget:
    """The memory for a large image, and the way to follow and stop the work on it."""

    memory: int = DEFAULT_BUDGET
    progress: Callable[[float], None] = lambda share: None
    cancel: threading.Event = field(default_factory=threading.Event)  # once it is set, a pass raises CancelledError

    @property
    def room(self) -> int:
        """The bytes to plan with. The other half is for the file's decoded blocks and the allocator's slack."""
        return working_bytes(self.memory) // 2


class TiledImage:
    """An area of an image, by default all of it. Without a budget, the area is one tile."""

    def __init__(self, image: Image, area: Box | None = None, budget: Budget | None = None) -> None:
        self.image = image
        self.area = area or whole_box(image.shape)
        self.budget = budget
        self.watchers: list[Watcher] = []  # are shown every pixel once, in the first pass
        self._is_part = area is not None
        self._done = 0.0
        self._planes: Planes | None = None

    @property
    def planes(self) -> Planes:
        """Every channel of the whole area."""
        if self._planes is None:  # not a cached_property, under whose one lock threads would read in turn
            self._planes = self.image.read(self.area if self._is_part else None)
        planes = self._planes
        while self.watchers:
            watch = self.watchers.pop()
            for channel in range(self.image.channel_count):
                watch(channel, planes[channel])
        return planes

    def finish_watching(self) -> None:
        """Make the first pass now, unless it has been made."""
        for _ in self.strips() if self.watchers else ():
            pass

    def strips(self, channels: range | None = None) -> Iterator[tuple[int, Planes]]:
        """Make one pass over the area, and yield each channel's pixels in reading order."""
        wanted = channels or range(self.image.channel_count)
        if self.budget is None:
            yield from ((channel, self.planes[channel]) for channel in wanted)
            return
        pixels = min(self.budget.room // bytes_a_pixel(self.image), _STRIP_PIXELS)
        parts = [(box, range(channel, channel + 1)) for channel in wanted for box in strips(self.area, pixels)]
        watchers = []
        if channels is None:
            watchers, self.watchers = self.watchers, []
        weight = _READING_WEIGHT * len(wanted) / self.image.channel_count
        for (_, (channel,)), planes in zip(parts, self.read_each(parts, weight), strict=True):
            for watch in watchers:
                watch(channel, planes[0])
            yield channel, planes[0]

    def read_each(
        self, parts: Sequence[Part], weight: float = 1, in_order: bool = True
    ) -> Generator[Planes, None, None]:
        """Read each part while the one before is in use. The pass counts for `weight` of the progress that is left."""
        if self.budget is None:
            yield from (self.planes[:, *box_within(box, self.area)] for box, _ in parts)
            return
        start = self._done
        self._done = 1 - (1 - start) * (1 - weight)
        read = self._block_reader(self.budget.room) if in_order else self.image.read
        with ThreadPoolExecutor(1) as reader:
            reads = (reader.submit(read, *part) for part in parts)
            following = next(reads, None)
            for share in np.linspace(start, self._done, len(parts), endpoint=False).tolist():
                assert following is not None
                self.budget.progress(share)
                planes, following = following.result(), next(reads, None)
                if self.budget.cancel.is_set():
                    raise CancelledError
                yield planes
                if weight == 1:  # the pass that computes
                    trim_heap()
        self.budget.progress(self._done)

    def _block_reader(self, room: int) -> Callable[[Box, range], Planes]:
        """Return a way to read down a plane that decodes the file's tiles once, though our boxes cut them."""
        image, across = self.image, self.area[-1]
        block = (image.block_shape or (1,))[0]
        two_block_rows = 2 * block * (across.stop - across.start) * (image.dtype.itemsize + 1)
        if len(image.shape) > 2 or not _SMALL_BLOCK_ROWS < block < image.shape[0] or two_block_rows > room:
            return image.read

        @lru_cache(maxsize=2)
        def block_row(number: int, channels: range) -> Planes:
            return image.read((slice(number * block, min((number + 1) * block, image.shape[0])), across), channels)

        def read(box: Box, channels: range) -> Planes:
            (columns,) = box_within(box[1:], (across,))
            pixels = np.empty((len(channels), *box_shape(box)), image.dtype)
            valid = np.ones(pixels.shape, bool)
            for number, taken, filled in pieces(box[0], block):
                piece = block_row(number, channels)[:, taken, columns]
                pixels[:, filled] = piece.pixels
                if piece.valid is not None:
                    valid[:, filled] = piece.valid
            return Planes(pixels, None if valid.all() else valid)

        return read
