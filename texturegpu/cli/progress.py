"""Progress on standard error: bars on a terminal, and a line for each tenth in a log."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from texturegpu.batch.discovery import Input
from texturegpu.batch.pipeline import Outcome
from texturegpu.batch.report import Listener
from texturegpu.errors import Remark
from . import console

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_QUIET_SECONDS = 2.0  # the least time between a batch's lines in a log


class _Meter:
    """One bar, or where there are no bars, lines."""

    def __init__(self, bars: "Progress | None", title: str, quiet_seconds: float = 0.0) -> None:
        self._bars, self._title, self._quiet_seconds = bars, console.plain(title), quiet_seconds
        self._bar: TaskID | None = bars.add_task(self._title, total=1.0, detail="") if bars else None
        self._tenths, self._shown_at = 0, time.monotonic()

    def show(self, share: float, detail: str = "") -> None:
        if self._bars and self._bar is not None:
            self._bars.update(self._bar, completed=share, detail=detail)
        elif int(10 * share) > self._tenths and time.monotonic() - self._shown_at >= self._quiet_seconds:
            self._tenths, self._shown_at = int(10 * share), time.monotonic()
            console.say(f"{self._title}: {share:.0%} {detail}".rstrip())

    def remove(self) -> None:
        if self._bars and self._bar is not None:
            self._bars.remove_task(self._bar)


class ConsoleListener(Listener):
    """Prints a batch's messages, its progress, and that of the one large image that it may be working on."""

    def say(self, remark: Remark) -> None:
        console.remark(remark)

    @contextmanager
    def activity(self, name: str, inputs: Sequence[Input]) -> Iterator[None]:
        self._bars = _bars() if console.console().is_interactive else None
        self._places = {item: place for place, item in enumerate(inputs)}
        self._position = 0.0  # in inputs
        self._images = 0
        self._image: _Meter | None = None
        with self._bars or nullcontext():
            self._batch = _Meter(self._bars, name, _QUIET_SECONDS)
            yield

    def advance(self, outcome: Outcome) -> None:
        self._position = max(self._position, self._places[outcome.input]) + outcome.share
        self._images += 1
        unit = "image" if self._images == 1 else "images"
        self._batch.show(self._position / len(self._places), f"({self._images:,} {unit})")
        if self._image:  # a large frame is alone in the pipeline, so this is its outcome
            self._image.remove()
            self._image = None

    def advance_within(self, title: str, share: float) -> None:
        if self._image is None:
            self._image = _Meter(self._bars, title)
        self._image.show(share)


def _bars() -> "Progress":
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console.console(),
        transient=True,
        redirect_stdout=False,
    )
