"""`value_range="batch"`: the values of all the inputs, for fitting one set of levels to each channel."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from texturegpu.engine.budget import bytes_a_pixel
from texturegpu.engine.tiles import TiledImage
from texturegpu.engine.values import TiledValues
from texturegpu.image import Channel, box_shape
from texturegpu.quantize import Survey
from texturegpu.quantize.fitting import Values
from texturegpu.quantize.given import pooled_levels
from texturegpu.quantize.ranks import BinCounts
from .pipeline import Outcome, Outcomes, Task
from .setup import Setup, Work


class _Pass(Task):
    """It reads the pixels, and makes no maps."""

    def is_large(self, work: Work) -> bool:
        return self.bytes_needed(work) > self.setup.memory // 8

    def bytes_needed(self, work: Work) -> int:
        image = work.subject.image
        return image.channel_count * math.prod(box_shape(work.area)) * bytes_a_pixel(image)


class _SurveyValues(_Pass):
    def do(self, work: Work, tiled: TiledImage, outcome: Outcome) -> None:
        outcome.value = TiledValues(tiled, work.spec).survey()


@dataclass(frozen=True)
class _CountValues(_Pass):
    cuts: np.ndarray

    has_large_outcomes = True

    def do(self, work: Work, tiled: TiledImage, outcome: Outcome) -> None:
        outcome.value = TiledValues(tiled, work.spec).histogram(0, self.cuts)


class BatchValues(Values):
    """`run` does a task on every frame. Those that fail are left out here, and named by the main pass."""

    def __init__(self, setup: Setup, run: Callable[[Task], Outcomes]) -> None:
        self._setup = setup
        self._run = run
        self.channels: list[Channel | None] = []  # known once they have been surveyed

    def survey(self) -> list[Survey]:
        surveys: dict[Channel | None, Survey] = defaultdict(Survey)
        for outcome in self._run(_SurveyValues(self._setup)):
            for channel, found in zip(outcome.channels or [None], outcome.value or (), strict=False):
                surveys[channel] += found
        self.channels = list(surveys)
        return list(surveys.values()) or [Survey()]

    def histogram(self, channel: int, cuts: np.ndarray) -> BinCounts:
        setup = self._setup.reading(channels=tuple(filter(None, [self.channels[channel]])))
        outcomes = self._run(_CountValues(setup, cuts))
        return sum((each.value for each in outcomes if not each.error), BinCounts.empty(cuts))


def with_pooled_levels(setup: Setup, run: Callable[[Task], Outcomes]) -> tuple[Setup, str]:
    """Return the Setup with the levels of the whole batch, and a line that says what they are."""
    values = BatchValues(setup, run)
    channels = list(filter(None, values.channels if values.surveys else ()))
    spec, levels = pooled_levels(setup.spec, values, channels)
    if levels and levels.channels:
        ranges = (f"band {channel} {q.lo!r}:{q.hi!r}" for channel, q in zip(channels, levels.quantizers, strict=True))
        said = f"the ranges of the batch: {', '.join(ranges)}"
    elif levels:
        said = "the equal levels of the batch span {!r} to {!r}".format(*spec.value_range)
    else:
        said = "the range of the batch: --value-range {!r}:{!r}".format(*spec.value_range)
    return replace(setup, spec=spec, levels=levels), said
