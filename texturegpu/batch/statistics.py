"""The task of `texturegpu stats`: the moments of each frame's bands, as rows of a CSV file."""

from .frames import Frame
from .pipeline import Outcome, Task
from .streaming import Stream
from .table import Rows

COLUMNS = ("band", "count", "mean", "std", "min", "max", "skewness", "kurtosis")


class PoolMoments(Task):
    """Leaves each band's `Moments`, by its name, as the outcome's value."""

    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        luma = None if self.is_large(frame) else stream.read()
        with self.engine.turn() as engine:
            outcome.backend, warn, quantizer = engine.backend.name, outcome.warnings.append, self.engine.quantizer
            if luma is None:
                outcome.value = stream.moments(engine, warn=warn, quantizer=quantizer)
            else:
                outcome.value, quantizer = engine.moments(luma, None, warn, quantizer)
                stream.check_spread(quantizer, warn)


def rows_of(outcome: Outcome) -> Rows:
    bands = outcome.value.items()
    return Rows(COLUMNS, [(band, *(getattr(found, name) for name in COLUMNS[1:])) for band, found in bands])
