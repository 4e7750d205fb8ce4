"""What a batch says as its outcomes arrive, and what it returns."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from texturegpu.errors import Remark, warn
from .discovery import Input
from .pipeline import Outcome

_OWN_LEVELS = Remark(
    "each image or frame gets levels of its own, from its own values, so their maps cannot be compared; "
    "for one scale, give --value-range batch, batch:p2:p98 or LO:HI"
)


@dataclass
class Report:
    """What became of a batch. It counts images, of which a video has one for each frame.

    Attributes
    ----------
    done, skipped, failed : int
        An image is skipped where an earlier run has stored its maps.
    errors : list of str
        For each failure, the input's name and the cause.
    backends : set of str
        Those that computed. The workers of a cluster can differ.
    pixels : int
        Of the images that were done.
    seconds : float
    """

    done: int = 0
    skipped: int = 0
    failed: int = 0
    errors: list[str] = field(default_factory=list)
    backends: set[str] = field(default_factory=set)
    pixels: int = 0
    seconds: float = 0.0


class Listener:
    """Follows a batch. This one gives its notes, warnings and errors as `TextureWarning`s, and shows no progress."""

    def say(self, remark: Remark) -> None:
        if remark.kind:
            warn(remark.text)

    @contextmanager
    def activity(self, name: str, inputs: Sequence[Input]) -> Iterator[None]:
        """Enclose one pass over the inputs."""
        yield

    def advance(self, outcome: Outcome) -> None:
        """Take note that a frame has been through the pass."""

    def advance_within(self, title: str, share: float) -> None:
        """Take note, on its own thread, of how far a large frame has come. There is one at a time."""


class Tally:
    """Fills in a report, and says each thing once."""

    def __init__(self, listener: Listener) -> None:
        self._report = Report()
        self._say = listener.say
        self._started = time.perf_counter()
        self._has_own_levels = False
        self._said: set[object] = set()
        self._first_by_range: dict[bool, str] = {}  # an input that is in limited range, and one that is not

    def report(self) -> Report:
        self._report.seconds = time.perf_counter() - self._started
        return self._report

    def add(self, outcome: Outcome) -> None:
        report = self._report
        if outcome.backend:
            report.backends.add(outcome.backend)
        news = [text for text in outcome.warnings if self._is_news(_kind_of(outcome, text))]
        if news:
            self._say(Remark(f"{outcome.title}: {'; '.join(news)}", "warning"))
        if outcome.error:
            report.failed += 1
            report.errors.append(outcome.error)
            self._say(Remark(outcome.error, "error"))
        elif outcome.skipped:
            report.skipped += 1
        else:
            report.done += 1
            report.pixels += outcome.pixels
            self._has_own_levels |= outcome.own_levels
        for remark in filter(self._is_news, [*outcome.remarks, *self._batch_remarks(outcome)]):
            self._say(remark)

    def _is_news(self, key: object) -> bool:
        is_new = key not in self._said
        self._said.add(key)
        return is_new

    def _batch_remarks(self, outcome: Outcome) -> Iterator[Remark]:
        if self._has_own_levels and self._report.done + self._report.skipped > 1:
            yield _OWN_LEVELS
        if not outcome.error:
            self._first_by_range.setdefault(outcome.is_limited, outcome.input.title)
        if len(self._first_by_range) == 2:
            limited, full = self._first_by_range[True], self._first_by_range[False]
            yield Remark(
                f"the batch mixes limited range ({limited}) and full range ({full}); samples are not rescaled, "
                "so one picture has about a third more contrast in full range"
            )


def _kind_of(outcome: Outcome, warning: str) -> object:
    """Return a warning without its figures, with which an input's frames repeat it."""
    return outcome.input, outcome.channels, re.sub(r"^(band .*?: )|-?\d[\d.e+-]*", r"\1", warning)
