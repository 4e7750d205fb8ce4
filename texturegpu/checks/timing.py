"""Timing for `bench` and the scripts in benchmarks/: warm up, synchronise, and give the median and the spread."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Result = TypeVar("Result")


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
        """Return the rate as "median unit (slowest to fastest)"."""
        return f"{amount / self.median:.3g} {unit} ({amount / self.most:.3g} to {amount / self.least:.3g})"


def by_clock(call: Callable[[], Result], repeats: int, warm_up: int = 1) -> tuple[Timing, Result]:
    """Time a call that has finished its work when it returns. Return its last result too, to be checked."""
    return _timed(call, repeats, warm_up, time.perf_counter, lambda start, stop: stop - start)


def by_events(call: Callable[[], Result], repeats: int, warm_up: int = 2) -> tuple[Timing, Result]:
    """Time a call by CUDA events on the current stream, so time in which the card waits for Python counts too."""
    from cupy import cuda

    def seconds(start: Any, stop: Any) -> float:
        stop.synchronize()
        return cuda.get_elapsed_time(start, stop) / 1000

    events = [cuda.Event() for _ in range(2 * (warm_up + repeats))]
    return _timed(call, repeats, warm_up, lambda: cuda.get_current_stream().record(events.pop()), seconds)


def _timed(call: Callable, repeats: int, warm_up: int, now: Callable, between: Callable) -> tuple[Timing, Any]:
    seconds = []
    for _ in range(warm_up + repeats):
        start = now()
        result = None  # dropped first, so that its memory can be used again
        result = call()
        seconds.append(between(start, now()))
    return Timing.of(seconds[warm_up:]), result
