"""What the readers of video share: a choice of frames by their times."""

import math
from abc import abstractmethod
from dataclasses import replace

from texturegpu.io.faults import Unreadable
from texturegpu.io.source import Source


class TimedSource(Source):
    def select_times(self, start: float | None, stop: float | None, step: int | None = None) -> None:
        start, stop = start or 0.0, math.inf if stop is None else stop
        first, end = self._numbers_at(start, stop)
        if first == end or (self.frame_count is not None and first >= self.frame_count):
            raise Unreadable(f"none of its frames starts from {start:g} s to before {stop:g} s")
        self.options = replace(self.options, frames=slice(first, end, step))

    @abstractmethod
    def _numbers_at(self, start: float, stop: float) -> tuple[int, int | None]:
        """Of the first frames that are not before these times. The second can be None if there is no such frame."""
