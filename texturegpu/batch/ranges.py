"""`--value-range batch`: one range for all the inputs, found in a pass of its own."""

from collections.abc import Iterable
from dataclasses import replace

from texturegpu.batch.frames import Frame
from texturegpu.batch.pipeline import Outcome, Task
from texturegpu.quantize import Survey, survey
from texturegpu.spec import Spec
from texturegpu.streaming import Stream


class SurveyValues(Task):
    """Leaves a `Survey` of the frame as the outcome's value."""

    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        outcome.value = survey(self.spec, stream.chunks())


def with_common_range(spec: Spec, surveys: Iterable[Outcome]) -> Spec:
    """The Spec, with the least and greatest valid value of all the frames. The main pass will name the faults."""
    found = sum((outcome.value for outcome in surveys if not outcome.error), Survey())
    return replace(spec, value_range=(found.least, found.greatest) if found.count else (0, 0))
