"""Measures one Spec on this machine, on the benchmark mosaic, and checks the output that it timed."""

import platform
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from texturegpu.backends.cuda import card
from texturegpu.backends.cuda.driver import current_card, on_card
from texturegpu.plan import Plan
from .mosaic import cube, deepened, mosaic
from .timing import Timing, by_clock, by_events
from .verify import Comparison, expect

_CHECKED_CELLS = 40
_COPY_BYTES = 2**28  # well past any cache


@dataclass(frozen=True)
class Measurement:
    backend: str
    hardware: str
    pixels: int
    first_call: float  # seconds, with compiling or loading from the disk cache
    timings: dict[str, Timing]  # "call" is NumPy in, NumPy out; cuda adds "upload", "kernels" and "download"
    memory_bandwidth: float  # bytes read and written in a second, by a plain copy
    bandwidth_share: float  # the least that computing must move, over what a copy moves in that time
    report: Comparison  # the worst of the timed outputs

    def as_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("backend", "hardware", "pixels", "bandwidth_share")},
            "first_call_seconds": self.first_call,
            "seconds": {name: asdict(timing) for name, timing in self.timings.items()},
            "pixels_per_second": {name: self.pixels / timing.median for name, timing in self.timings.items()},
            "memory_bandwidth_bytes_per_second": self.memory_bandwidth,
            "output_correct": self.report.passed,
        }


def measure(plan: Plan, side: int, repeats: int, device: int | None = None) -> Measurement:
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
    return Measurement(plan.backend, hardware, image.size, first_call, timings, bandwidth, moved / bandwidth, worst)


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
