"""`--value-range batch`: one set of levels for all the inputs, found in passes of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from texturegpu.quantize import Survey, fit_quantizer, ranks, survey
from .engines import EngineChoice
from .frames import Frame, Reader
from .pipeline import Outcome, Outcomes, Task
from .streaming import Stream


class _SurveyValues(Task):
    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        outcome.value = survey(self.spec, stream.chunks(weight=1))


@dataclass(frozen=True)
class _CountValues(Task):
    cuts: np.ndarray
    has_large_outcomes = True

    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        outcome.value = ranks.histogram_of_chunks(self.cuts, stream.chunks(weight=1))


def with_common_levels(
    engine: EngineChoice, reader: Reader, memory: int, run: Callable[[Task], Outcomes]
) -> EngineChoice:
    """The engine, with the range of all the frames in its Spec, and under quantize="equal" with their edges.

    `run` does a task on every frame. Those that fail are left out here, and named by the main pass.
    """

    def total(task: Task, nothing: Any) -> Any:
        return sum((outcome.value for outcome in run(task) if not outcome.error), nothing)

    def histogram_of_all(cuts: np.ndarray) -> ranks.BinCounts:
        return total(_CountValues(reader, engine, memory, cuts), ranks.histogram_of_chunks(cuts, []))

    found = total(_SurveyValues(reader, engine, memory), Survey())
    select = partial(ranks.select, found=found, histogram_of_all=histogram_of_all)
    common = fit_quantizer(engine.spec, found, select)
    spec = replace(engine.spec, value_range=(common.lo, common.hi))
    return replace(engine, spec=spec, quantizer=common if spec.quantize == "equal" else None)
