"""What the readers of video share: frames that know their time and range, and a choice of them by time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from texturegpu.errors import WrongArgument
from texturegpu.io.faults import Unreadable, reading
from texturegpu.io.options import ReadOptions
from texturegpu.io.plane import Plane
from texturegpu.io.raster import StoredFrame
from texturegpu.io.source import Source
from texturegpu.io.volume import Volume
from texturegpu.luma import Luma

NO_TIMES = "its frames have no times, or none that only rise; choose them by their numbers"


@dataclass(frozen=True)
class TimedFrame(StoredFrame):
    time: float | None = None  # in seconds from the first frame
    full_range: bool | None = None  # None where the file does not say


class TimedPlane(Plane):
    def __init__(self, name: str, index: int, frame: TimedFrame, options: ReadOptions) -> None:
        super().__init__(name, index, frame, options)
        self.time, self.full_range = frame.time, frame.full_range

    def read(self, for_masking_too: bool = False) -> Luma:
        return replace(super().read(for_masking_too), time=self.time, full_range=self.full_range)


class TimedSource(Source):
    def select_times(self, start: float | None, stop: float | None, step: int | None = None) -> None:
        """Before iterating: take the frames with start ≤ time < stop. `options.frames` then holds their numbers."""
        start, stop = start or 0.0, math.inf if stop is None else stop
        if not 0 <= start < stop:
            raise WrongArgument("frames", (start, stop), "give times in seconds that rise, from 0 up")
        with reading(self.name):
            first, end = self._numbers_at(start, stop)
            if first == end or (self.frame_count is not None and first >= self.frame_count):
                raise Unreadable(f"none of its frames starts from {start:g} s to before {stop:g} s")
        self.options = replace(self.options, frames=slice(first, end, step))

    def _numbers_at(self, start: float, stop: float) -> tuple[int, int | None]:
        """Of the first frames that are not before these times. The second can be None if there is no such frame."""
        raise Unreadable(NO_TIMES)

    def _planes(self, wanted: range) -> Iterator[Plane | Volume]:
        if self._time_points is not None:
            yield from super()._planes(wanted)
            return
        for index, frame in zip(wanted, self._frames(wanted), strict=False):
            assert isinstance(frame, TimedFrame)
            yield TimedPlane(self.name, index, frame, self.options)
