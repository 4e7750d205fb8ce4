"""Measures one Spec on this machine, on the benchmark mosaic, and checks the output that it timed."""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from texturegpu.backends.cuda import card
from texturegpu.checks.mosaic import mosaic
from texturegpu.checks.timing import Timing, by_clock, by_events
from texturegpu.checks.verify import Report, expect
from texturegpu.maps import Maps
from texturegpu.plan import Plan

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
    report: Report  # the worst of the timed outputs


class Keeping:
    """A call that keeps its last result, to be checked. It drops it first, so that the memory can be used again."""

    def __init__(self, call: Callable[[], Maps]) -> None:
        self._call = call
        self._kept: list[Maps] = []

    def __call__(self) -> None:
        self._kept.clear()
        self._kept.append(self._call())

    @property
    def last(self) -> Maps:
        return self._kept[0]


def measure(plan: Plan, side: int, repeats: int, device: int | None = None) -> Measurement:
    image = mosaic(side)
    if plan.spec.levels > 256:
        image = deepened(image)
    expected = expect(plan.spec, image, samples=_CHECKED_CELLS)
    on_host = Keeping(lambda: plan(image))
    start = time.perf_counter()
    on_host()
    first_call = time.perf_counter() - start
    timings = {"call": by_clock(on_host, repeats)}
    reports = [expected.check(on_host.last.array)]
    if plan.backend == "cuda":
        import cupy as cp

        with cp.cuda.Device(device) as current:
            stages, timed_output = _stages_on_card(plan, image, repeats)
            reports.append(expected.check(timed_output))
            bandwidth = _copy_bandwidth(cp, by_events)
        timings |= stages
        hardware = card.cards()[current.id].name
    else:
        bandwidth, hardware = _copy_bandwidth(np, by_clock), processor_name()
    moved = (image.nbytes + on_host.last.array.nbytes) / timings.get("kernels", timings["call"]).median
    worst = max(reports, key=lambda report: report.worst_error)
    return Measurement(plan.backend, hardware, image.size, first_call, timings, bandwidth, moved / bandwidth, worst)


def deepened(image: np.ndarray) -> np.ndarray:
    """16 bits: the image's 8, and seeded noise below them."""
    return image.astype(np.uint16) << 8 | np.random.default_rng(0).integers(0, 256, image.shape, np.uint16)


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


def _stages_on_card(plan: Plan, image: np.ndarray, repeats: int) -> tuple[dict[str, Timing], np.ndarray]:
    """The stages one after another, which a call overlaps. Also gives the maps that came through them."""
    import cupy as cp

    from texturegpu.backends.cuda import pinned

    pixels = cp.empty(image.shape, image.dtype)
    stages = {"upload": by_events(lambda: pixels.set(image), repeats)}
    on_card = Keeping(lambda: plan(pixels))
    stages["kernels"] = by_events(on_card, repeats)
    downloaded = pinned.empty(on_card.last.array.shape)
    stages["download"] = by_events(lambda: on_card.last.array.get(out=downloaded), repeats)
    return stages, downloaded


def _copy_bandwidth(xp: Any, timer: Callable[[Callable[[], object], int], Timing]) -> float:
    source, target = xp.ones((2, _COPY_BYTES // 8), np.float64)
    return 2 * _COPY_BYTES / timer(lambda: xp.copyto(target, source), 5).median
