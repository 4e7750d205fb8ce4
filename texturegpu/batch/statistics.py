"""The task of `texturegpu stats`: the moments of each frame's bands, as rows of a CSV file."""

import math

from texturegpu.io.store.header import band_prefix
from .frames import Frame
from .pipeline import Outcome, Task
from .streaming import Stream
from .table import CsvRows, as_text

_MOMENTS = ("count", "mean", "std", "min", "max", "skewness", "kurtosis")


class PoolMoments(Task):
    """Leaves each band's `Moments`, by its name, as the outcome's value."""

    joins_bands = True

    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        warn, outcome.value = outcome.warnings.append, {}
        if 0 in stream.cells(self.spec).shape:
            warn(f"step {self.spec.step} is larger than its shape, {frame.plane.shape}, so it has no cell")
        given = self.engine.quantizers_for(frame, warn)
        for index, own in enumerate(stream.for_bands(frame.planes, frame.bands)):
            luma = None if self.is_large(frame) or frame.part else own.read()
            quantizer = given[index] if given else None
            with self.engine.turn() as engine:
                outcome.backend = engine.backend.name
                if luma is None:
                    moments = own.moments(engine, warn=warn, quantizer=quantizer)
                else:
                    moments, quantizer = engine.moments(luma, None, own.with_prefix(warn), quantizer)
                    own.check_spread(quantizer, own.with_prefix(warn))
            prefix = band_prefix(frame.bands[index]) if len(frame.planes) > 1 else ""
            outcome.value |= {prefix + name: found for name, found in moments.items()}


def columns(with_times: bool) -> tuple[str, ...]:
    return ("band", *_MOMENTS, *["time"] * with_times)


def rows_of(with_times: bool, outcome: Outcome) -> CsvRows:
    time = [math.nan if outcome.time is None else outcome.time] * with_times
    cells = [(as_text(band), *(getattr(found, n) for n in _MOMENTS), *time) for band, found in outcome.value.items()]
    return CsvRows(columns(with_times), cells)
