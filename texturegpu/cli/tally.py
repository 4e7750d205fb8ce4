"""What a batch says as its outcomes arrive, and at its end."""

import time
from dataclasses import dataclass, field

from texturegpu.batch.discovery import Input
from texturegpu.batch.pipeline import Outcome
from . import console

_RANGE_NOTE = (
    "note: where an input declares no range, each image or frame uses its own least and greatest value, and their "
    "maps cannot be compared; for one range, give --value-range batch or --value-range LO:HI"
)


@dataclass
class Tally:
    """Counts images, of which a video has one for each frame."""

    done: int = 0
    skipped: int = 0
    failed: int = 0
    _pixels: int = 0
    _backends: set[str] = field(default_factory=set)  # the workers of a cluster can differ
    _started: float = field(default_factory=time.perf_counter)
    _own_ranges: bool = False
    _noted_ranges: bool = False
    _warned_of: Input | None = None

    def add(self, outcome: Outcome) -> None:
        if outcome.backend:
            self._backends.add(outcome.backend)
        if outcome.warnings and outcome.input != self._warned_of:  # once for a video, not for each frame
            self._warned_of = outcome.input
            console.warn(console.plain(f"{outcome.label}: {'; '.join(outcome.warnings)}"))
        if outcome.error:
            self.failed += 1
            console.error(console.plain(outcome.error))
        elif outcome.skipped:
            self.skipped += 1
        else:
            self.done += 1
            self._pixels += outcome.pixels
            self._own_ranges |= outcome.own_range
        if self._own_ranges and self.done + self.skipped > 1 and not self._noted_ranges:
            self._noted_ranges = True
            console.say(_RANGE_NOTE)

    def closing_line(self, asked_backend: str) -> str:
        seconds = time.perf_counter() - self._started
        backends = " and ".join(sorted(self._backends))
        if not backends:  # and starting one, only to learn what "auto" stands for, would take seconds
            backends = "nothing computed" if asked_backend == "auto" else asked_backend
        return (
            f"{backends}: {self.done} done, {self.skipped} skipped, {self.failed} failed in {seconds:.1f} s "
            f"({_rate(self.done / seconds)} images/s, {_rate(self._pixels / seconds / 1e6)} Mpx/s)"
        )


def _rate(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
