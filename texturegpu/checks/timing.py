"""Timing for `bench` and the scripts in benchmarks/: warm up, synchronise, and give the median and the spread."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """Seconds."""

    median: float
    least: float
    most: float

    @classmethod
    def of(cls, seconds: list[float]) -> "Timing":
        return cls(statistics.median(seconds), min(seconds), max(seconds))

    def rate(self, amount: float, unit: str) -> str:
        """As "median unit (slowest to fastest)"."""
        return f"{amount / self.median:.3g} {unit} ({amount / self.most:.3g} to {amount / self.least:.3g})"


def by_clock(call: Callable[[], object], repeats: int, warm_up: int = 1) -> Timing:
    """For a call that has finished its work when it returns."""
    seconds = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return Timing.of(seconds[warm_up:])


def by_events(call: Callable[[], object], repeats: int, warm_up: int = 2) -> Timing:
    """Between CUDA events on the current stream, so time in which the card waits for Python counts too."""
    from cupy import cuda

    seconds = []
    for _ in range(warm_up + repeats):
        start, stop = cuda.Event(), cuda.Event()
        start.record()
        call()
        stop.record()
        stop.synchronize()
        seconds.append(cuda.get_elapsed_time(start, stop) / 1000)
    return Timing.of(seconds[warm_up:])
