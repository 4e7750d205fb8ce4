"""An image's values, for fitting its levels: on the back end where it is one tile, and else pass by pass."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from texturegpu.arrays import Planes
from texturegpu.backends.base import Backend
from texturegpu.quantize import Quantizer, Survey, explicit_range, ranks, value_statistics
from texturegpu.quantize.fitting import ArrayValues, Values
from texturegpu.spec import Spec
from .tiles import TiledImage


class TiledValues(Values):
    """`given` are levels that are not to be fitted. The surveys then count what those clip."""

    def __init__(self, tiled: TiledImage, spec: Spec, given: Sequence[Quantizer] | None = None) -> None:
        self._tiled = tiled
        self._spans = [each.span for each in given] if given else [explicit_range(spec)]

    def survey(self) -> list[Survey]:
        surveys = [Survey()] * self._tiled.image.channel_count
        for channel, strip in self._tiled.strips():
            surveys[channel] += value_statistics(strip, self._spans[channel % len(self._spans)])
        return surveys

    def histogram(self, channel: int, cuts: np.ndarray) -> ranks.BinCounts:
        strips = self._tiled.strips(range(channel, channel + 1))
        return sum((ranks.histogram(cuts, strip.on_host()) for _, strip in strips), ranks.BinCounts.empty(cuts))


class BackendValues(ArrayValues):
    """Those of planes that a back end has adopted. Use them within one of its sessions."""

    def __init__(self, backend: Backend, planes: Planes, given: Sequence[Quantizer] | None = None) -> None:
        super().__init__(planes)
        self._backend = backend
        self._given = given

    def survey(self) -> list[Survey]:
        if self.planes.pixels.ndim == 3:
            surveys = self._backend.survey(self.planes)
        else:
            volumes = (self.planes[channel] for channel in range(len(self.planes.pixels)))
            surveys = [sum(self._backend.survey(volume), Survey()) for volume in volumes]
        # The back end counts what the Spec's range clips, and given levels have ranges of their own.
        for channel, (found, quantizer) in enumerate(zip(surveys, cycle(self._given or ()))):
            lo, hi = quantizer.span
            if lo <= found.least and found.greatest <= hi:
                surveys[channel] = replace(found, clipped=0)
            else:
                surveys[channel] = value_statistics(self.planes[channel], (lo, hi))
        return surveys

    def select(self, channel: int, wanted: np.ndarray) -> np.ndarray:
        return self._backend.select(self.planes[channel], wanted)
