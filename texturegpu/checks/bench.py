"""Timing, for `bench` and the scripts in benchmarks/: warm up, synchronise, and give the median and the spread."""

import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from texturegpu.backends.cuda import card
from texturegpu.backends.cuda.driver import current_card, on_card
from texturegpu.plan import Plan
from .mosaic import cube, deepened, mosaic
from .verify import Comparison, expect

_CHECKED_CELLS = 40
_COPY_BYTES = 2**28  # well past any cache

Result = TypeVar("Result")


class Timing(NamedTuple):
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


def measure(plan: Plan, side: int, repeats: int, device: int | None = None) -> tuple[dict[str, Any], Comparison]:
    """Time a Plan on the mosaic. Return the figures, and how the worst of the timed outputs meets the reference."""
    image = mosaic(side) if plan.spec.axes == 2 else cube(round(side ** (2 / 3)))  # of as many voxels
    if plan.spec.levels > 256:
        image = deepened(image)
    expected = expect(plan.spec, image, samples=_CHECKED_CELLS)
    first_call = by_clock(lambda: plan(image), 1, warm_up=0)[0].median
    timing, maps = by_clock(lambda: plan(image), repeats)
    timings, comparisons = {"call": timing}, [expected.check(maps.array)]
    if plan.backend == "cuda":
        import cupy as cp

        index = (current_card() or 0) if device is None else device
        with on_card(index):
            stages, timed_output = _stages_on_card(plan, image, repeats)
            comparisons.append(expected.check(timed_output))
            bandwidth = _copy_bandwidth(cp, by_events)
        timings |= stages
        hardware = card.cards()[index].name
    else:
        bandwidth, hardware = _copy_bandwidth(np, by_clock), processor_name()
    moved = (image.nbytes + maps.array.nbytes) / timings.get("kernels", timings["call"]).median
    worst = max(comparisons, key=lambda comparison: comparison.worst_error)
    figures = {
        "backend": plan.backend,
        "hardware": hardware,
        "pixels": image.size,
        "bandwidth_share": moved / bandwidth,  # the least that computing must move, over what a copy moves meanwhile
        "first_call_seconds": first_call,
        "seconds": {stage: timing._asdict() for stage, timing in timings.items()},
        "pixels_per_second": {stage: image.size / timing.median for stage, timing in timings.items()},
        "memory_bandwidth_bytes_per_second": bandwidth,  # read and written, by a plain copy
        "output_correct": worst.passed,
    }
    return figures, worst


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


def _stages_on_card(plan: Plan, image: np.ndarray, repeats: int) -> tuple[dict[str, Timing], np.ndarray]:
    """Time one after another the stages that a call overlaps. Return the maps that came through them too."""
    import cupy as cp

    from texturegpu.backends.cuda import pinned

    pixels = cp.empty(image.shape, image.dtype)
    upload, _ = by_events(lambda: pixels.set(image), repeats)
    kernels, maps = by_events(lambda: plan(pixels), repeats)
    room = pinned.empty(maps.array.shape)
    download, _ = by_events(lambda: maps.array.get(out=room), repeats)
    return {"upload": upload, "kernels": kernels, "download": download}, room


def _copy_bandwidth(xp: Any, timer: Callable[..., tuple[Timing, Any]]) -> float:
    source, target = xp.ones((2, _COPY_BYTES // 8), np.float64)
    return 2 * _COPY_BYTES / timer(lambda: xp.copyto(target, source), 5)[0].median
