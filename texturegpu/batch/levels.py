"""The levels of a batch: one set for all its inputs, or each frame's own, with the warnings that those call for."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from texturegpu.engine.maps import Sweep
from texturegpu.engine.tiles import TiledImage, bytes_a_pixel
from texturegpu.engine.values import TiledValues
from texturegpu.errors import Remark
from texturegpu.image import Channel, box_shape
from texturegpu.quantize import Survey
from texturegpu.quantize.fitting import GivenLevels, Quantizers, Values, fit_levels
from texturegpu.quantize.ranks import BinCounts
from texturegpu.quantize.warnings import ValueSample, channel_title, scale_hint
from .pipeline import Outcome, Outcomes, Task
from .report import Listener
from .setup import Setup, Work


@dataclass(frozen=True)
class _ReadValues(Task):
    """Surveys each frame, or else counts its values between `cuts`."""

    cuts: np.ndarray | None = None

    @property
    def has_large_outcomes(self) -> bool:
        return self.cuts is not None

    def is_large(self, work: Work) -> bool:
        return self.bytes_needed(work) > self.setup.memory // 8

    def bytes_needed(self, work: Work) -> int:
        return work.pixel_count * bytes_a_pixel(work.subject.image)

    def do(self, work: Work, tiled: TiledImage, outcome: Outcome) -> None:
        values = TiledValues(tiled, work.spec)
        outcome.value = values.survey() if self.cuts is None else values.histogram(0, self.cuts)


class BatchValues(Values):
    """`run` does a task on every frame. Those that fail are left out here, and named by the main pass."""

    def __init__(self, setup: Setup, run: Callable[[Task], Outcomes]) -> None:
        self._setup = setup
        self._run = run
        self.channels: tuple[Channel, ...] = ()  # known once they have been surveyed

    def survey(self) -> list[Survey]:
        surveys: dict[Channel | None, Survey] = defaultdict(Survey)
        for outcome in self._run(_ReadValues(self._setup)):
            for channel, found in zip(outcome.channels or [None], outcome.value or (), strict=False):
                surveys[channel] += found
        self.channels = tuple(filter(None, surveys))
        return list(surveys.values()) or [Survey()]

    def histogram(self, channel: int, cuts: np.ndarray) -> BinCounts:
        outcomes = self._run(_ReadValues(self._setup.reading(channels=self.channels[channel : channel + 1]), cuts))
        return sum((each.value for each in outcomes if not each.error), BinCounts.empty(cuts))


def with_pooled_levels(setup: Setup, run: Callable[[Task], Outcomes], listener: Listener) -> Setup:
    """Fit one set of levels to each channel of the whole batch. They go into the Spec, as far as that can hold them."""
    spec, values = setup.spec, BatchValues(setup, run)
    fitted = fit_levels(spec, values)
    levels = GivenLevels(spec, fitted, values.channels, "--value-range batch")
    if len(fitted) > 1:
        ranges = (f"band {channel} {q.lo!r}:{q.hi!r}" for channel, q in zip(values.channels, fitted, strict=True))
        listener.say(Remark(f"the ranges of the batch: {', '.join(ranges)}", ""))
        return replace(setup, levels=levels)
    lo, hi = fitted[0].lo, fitted[0].hi
    setup = replace(setup, spec=replace(spec, value_range=(lo, hi)))
    if spec.quantize == "equal":
        listener.say(Remark(f"the equal levels of the batch span {lo!r} to {hi!r}", ""))
        return replace(setup, levels=levels)
    listener.say(Remark(f"the range of the batch: --value-range {lo!r}:{hi!r}", ""))
    return setup


def sample_values(tiled: TiledImage) -> list[ValueSample]:
    """Return a sample of each channel, which the frame's first pass will fill."""
    samples = [ValueSample(box_shape(tiled.area)) for _ in range(tiled.image.channel_count)]
    tiled.watchers.append(lambda channel, strip: samples[channel].add(strip))
    return samples


def start_sweep(
    setup: Setup, work: Work, tiled: TiledImage, samples: list[ValueSample], given: Quantizers | None, outcome: Outcome
) -> Sweep:
    """Fit a frame's levels, and note in its outcome where they leave it little texture."""
    if not tiled.budget:
        tiled.finish_watching()  # now, while another thread may be starting the back end
    engine = setup.engine_for(work)
    outcome.backend = engine.backend.name
    sweep = Sweep(engine, tiled, outcome.warnings.append, given, work.subject.cells)
    for channel, sample in enumerate(samples):
        if sample.has_valid:
            reason = sample.crowding_warning(sweep.quantizers[channel % len(sweep.quantizers)])
        else:
            reason = _nothing_valid_warning(work, channel)
        if reason:
            outcome.warnings.append(channel_title(tiled.image, channel) + reason)
    return sweep


def _nothing_valid_warning(work: Work, channel: int) -> str | None:
    subject = work.subject
    if work.spec.valid_range:
        return f"no pixel is valid under --valid-range, so all is NaN{scale_hint(subject.image, channel)}"
    if subject.mask and subject.mask.is_empty:
        return None
    pixels = "every pixel within --bounds" if subject.cells else "every pixel"
    cause = "nodata or outside the mask" if subject.mask else "nodata"
    return f"{pixels} is {cause}, so all is NaN"
