"""Levels that an image is given: those of earlier maps, those of a whole batch, or a range for each plane."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from texturegpu.errors import Warn, WrongArgument
from texturegpu.features import level_limit
from texturegpu.image import Channel
from texturegpu.spec import DEFAULTS, Spec
from texturegpu.spec.settings import as_value_range
from . import Quantizer
from .fitting import Quantizers, Values, fit_levels

LEVEL_SETTINGS = "levels", "value_range", "quantize", "bin_width"
BATCH = "--value-range batch"


@dataclass(frozen=True)
class GivenLevels:
    spec: Spec  # whose level settings made them
    quantizers: Quantizers
    channels: tuple[Channel, ...] | None = None
    argument: str = "levels_from"  # that gave them

    @classmethod
    def of_ranges(cls, spec: Spec, lo: np.ndarray, hi: np.ndarray) -> "GivenLevels":
        """Take what `Maps.value_range` gives for a batch."""
        if lo.shape != hi.shape:
            raise WrongArgument("value_range", (lo, hi), "give two arrays of one shape, with a value for each plane")
        if spec.bin_width or spec.quantize == "equal":
            allowed = "a range for each plane goes with linear `levels` only; levels_from takes over any levels"
            raise WrongArgument("value_range", (lo, hi), allowed)
        ranges: list[Any] = [as_value_range("value_range", ends) for ends in zip(lo.flat, hi.flat, strict=True)]
        return cls(spec, tuple(Quantizer(spec.levels, *ends) for ends in ranges), argument="value_range")

    def for_channels(self, count: int, channels: Sequence[Channel] | None, warn: Warn) -> Quantizers:
        """Match the levels to so many channels: by their numbers or names if it can be, and else in order."""
        own = self.channels or ()
        theirs = channels or ()
        held = len(self.quantizers)
        if theirs and set(theirs) <= set(own):
            return tuple(self.quantizers[own.index(channel) % held] for channel in theirs)
        serves_all = held == 1 and not (len(own) == 1 < len(theirs))  # one channel's levels are not meant for several
        if held != count and not serves_all:
            raise ValueError(
                f"{self.argument} with the levels of {held} plane(s) or band(s) is not allowed: the image has {count}, "
                "so give levels for as many"
            )
        if own and theirs and len(own) == held:
            warn(
                f"{self.argument} has the bands {list(own)} and the image {list(theirs)}; they are paired in this order"
            )
        return self.quantizers

    def in_spec(self, spec: Spec) -> Spec:
        """Return a Spec with these levels in place of its own. A Spec holds no edges, and one range at most."""
        most, feature = level_limit(spec.features)
        levels = max((each.levels for each in self.quantizers), default=0)
        if levels > most:
            raise ValueError(f"{self.argument} with {levels} levels is not allowed: {feature} takes at most {most}")
        ranges = {(each.lo, each.hi) for each in self.quantizers}
        settings = {name: getattr(self.spec, name) for name in LEVEL_SETTINGS}
        settings["value_range"] = ranges.pop() if len(ranges) == 1 and self.spec.quantize == "linear" else "auto"
        return replace(spec, **settings)

    def overridden(self, spec: Spec) -> list[str]:
        """Return the level settings of a Spec that are neither the default nor what made these levels."""
        return [
            name for name in LEVEL_SETTINGS if getattr(spec, name) not in (DEFAULTS[name], getattr(self.spec, name))
        ]


def pooled_levels(spec: Spec, values: Values, channels: Sequence[Channel] | None) -> tuple[Spec, GivenLevels | None]:
    """Fit one set of levels to each channel of a whole batch. They go into the Spec, as far as that can hold them."""
    fitted = fit_levels(spec, values)
    if len(fitted) > 1:
        return spec, GivenLevels(spec, fitted, tuple(channels or ()), BATCH)
    spec = replace(spec, value_range=(fitted[0].lo, fitted[0].hi))
    if spec.quantize == "equal":
        return spec, GivenLevels(spec, fitted, argument=BATCH)
    return spec, None
