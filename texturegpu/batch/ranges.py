"""`--value-range batch`: one set of levels for each band of all the inputs, found in passes of its own."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from texturegpu.io.bands import Band
from texturegpu.quantize import Survey, fit_quantizer, ranks, survey
from texturegpu.quantize.given import GivenLevels
from .engines import EngineChoice
from .frames import Frame, Reader
from .pipeline import Outcome, Outcomes, Task
from .streaming import Stream

BATCH = "--value-range batch"


class _SurveyValues(Task):
    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        outcome.value = frame.band, survey(self.spec, stream.chunks(weight=1))


@dataclass(frozen=True)
class _CountValues(Task):
    cuts: np.ndarray
    has_large_outcomes = True

    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        outcome.value = ranks.histogram_of_chunks(self.cuts, stream.chunks(weight=1))


def with_common_levels(
    engine: EngineChoice, reader: Reader, memory: int, run: Callable[[Task], Outcomes]
) -> EngineChoice:
    """The engine, with the range of all the frames in its Spec; or with `levels`, for edges or for several bands.

    `run` does a task on every frame. Those that fail are left out here, and named by the main pass.
    """
    surveys: dict[Band, Survey] = defaultdict(Survey)
    for band, found in (each.value for each in run(_SurveyValues(reader, engine, memory)) if not each.error):
        surveys[band] += found

    def histogram_of_all(band: Band, cuts: np.ndarray) -> ranks.BinCounts:
        own = replace(reader, options=replace(reader.options, band=band), bands=())
        outcomes = run(_CountValues(own, engine, memory, cuts))
        return sum((each.value for each in outcomes if not each.error), ranks.histogram_of_chunks(cuts, []))

    spec, fitted = engine.spec, []
    for band, found in (surveys or {None: Survey()}).items():
        select = partial(ranks.select, found=found, histogram_of_all=partial(histogram_of_all, band))
        fitted.append(fit_quantizer(spec, found, select))
    if len(fitted) > 1:
        return replace(engine, levels=GivenLevels(spec, tuple(fitted), tuple(filter(None, surveys)), BATCH))
    spec = replace(spec, value_range=(fitted[0].lo, fitted[0].hi))
    levels = GivenLevels(spec, tuple(fitted), argument=BATCH) if spec.quantize == "equal" else None
    return replace(engine, spec=spec, levels=levels)


def describe_levels(engine: EngineChoice) -> str:
    """What `with_common_levels` found."""
    if engine.levels and engine.levels.input_bands:
        each_band = zip(engine.levels.input_bands, engine.levels.quantizers, strict=True)
        return "the ranges of the batch: " + ", ".join(f"band {band} {q.lo!r}:{q.hi!r}" for band, q in each_band)
    if engine.levels:
        return "the equal levels of the batch span {!r} to {!r}".format(*engine.spec.value_range)
    return "the range of the batch: --value-range {!r}:{!r}".format(*engine.spec.value_range)
