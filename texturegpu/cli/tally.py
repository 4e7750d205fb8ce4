"""What a batch says as its outcomes arrive, and at its end."""

import re
import time
from dataclasses import dataclass, field

from texturegpu.batch.discovery import Input
from texturegpu.batch.pipeline import Outcome
from texturegpu.errors import Remark
from . import console

_OWN_LEVELS = Remark(
    "each image or frame gets levels of its own, from its own values, so their maps cannot be compared; "
    "for one scale, give --value-range batch, batch:p2:p98 or LO:HI"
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
    _own_levels: bool = False
    _said: set[Remark] = field(default_factory=set)
    _warned_of: set[tuple[Input, int | str | None, str]] = field(default_factory=set)  # with the band and the kind
    _first_by_range: dict[bool, str] = field(default_factory=dict)  # an input that is in limited range, and one not

    def add(self, outcome: Outcome) -> None:
        if outcome.backend:
            self._backends.add(outcome.backend)
        if new := [each for each in outcome.warnings if self._is_news(outcome, each)]:
            console.warn(console.plain(f"{outcome.title}: {'; '.join(new)}"))
        if outcome.error:
            self.failed += 1
            console.error(console.plain(outcome.error))
        elif outcome.skipped:
            self.skipped += 1
        else:
            self.done += 1
            self._pixels += outcome.pixels
            self._own_levels |= outcome.own_levels
        of_batch = [_OWN_LEVELS] * (self._own_levels and self.done + self.skipped > 1) + self._mixed_ranges(outcome)
        for remark in outcome.remarks + of_batch:
            if remark not in self._said:
                self._said.add(remark)
                console.remark(remark)

    def _is_news(self, outcome: Outcome, warning: str) -> bool:
        """An input's frames, and its groups of regions, repeat a warning with other figures."""
        kind = outcome.input, outcome.band, re.sub(r"^(band .*?: )|-?\d[\d.e+-]*", r"\1", warning)
        is_new = kind not in self._warned_of
        self._warned_of.add(kind)
        return is_new

    def _mixed_ranges(self, outcome: Outcome) -> list[Remark]:
        if not outcome.error:
            self._first_by_range.setdefault(outcome.is_limited, outcome.input.title)
        if len(self._first_by_range) < 2:
            return []
        limited, full = self._first_by_range[True], self._first_by_range[False]
        return [
            Remark(
                f"the batch mixes limited range ({limited}) and full range ({full}); samples are not rescaled, "
                "so one picture has about a third more contrast in full range"
            )
        ]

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
