"""Levels that a call is given, and does not fit: those of earlier maps, or a range for each plane."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from texturegpu.errors import WrongArgument
from texturegpu.features import level_limit
from texturegpu.spec import Spec
from texturegpu.spec.settings import as_value_range
from . import Quantizer

LEVEL_SETTINGS = "levels", "value_range", "quantize", "bin_width"


@dataclass(frozen=True)
class GivenLevels:
    spec: Spec  # whose level settings made them
    quantizers: tuple[Quantizer, ...]  # one for all the planes, or one for each
    input_bands: tuple[int | str, ...] | None = None
    argument: str = "levels_from"

    @classmethod
    def of_ranges(cls, spec: Spec, lo: np.ndarray, hi: np.ndarray) -> "GivenLevels":
        """From what `Maps.value_range` gives for a batch."""
        if lo.shape != hi.shape:
            raise WrongArgument("value_range", (lo, hi), "give two arrays of one shape, with a value for each plane")
        if spec.bin_width or spec.quantize == "equal":
            allowed = "a range for each plane goes with linear `levels` only; levels_from takes over any levels"
            raise WrongArgument("value_range", (lo, hi), allowed)
        ranges: list[Any] = [as_value_range("value_range", ends) for ends in zip(lo.flat, hi.flat, strict=True)]
        return cls(spec, tuple(Quantizer(spec.levels, *ends) for ends in ranges), argument="value_range")

    def for_planes(
        self, count: int, input_bands: Sequence[int | str] | None, warn: Callable[[str], None]
    ) -> tuple[Quantizer, ...]:
        """One quantizer for all of so many planes, or one for each: by its band if it can be, else by its position."""
        own, theirs, held = self.input_bands or (), input_bands or (), len(self.quantizers)
        if theirs and set(theirs) <= set(own):
            return tuple(self.quantizers[own.index(band) % held] for band in theirs)
        if held != count and (held != 1 or len(own) == 1 < len(theirs)):  # one band's levels are not meant for several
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
        """`spec`, with these levels in place of its own. A Spec holds no edges, and one range at most."""
        most, feature = level_limit(spec.features)
        if (levels := max((each.levels for each in self.quantizers), default=0)) > most:
            raise ValueError(f"{self.argument} with {levels} levels is not allowed: {feature} takes at most {most}")
        ranges = {(each.lo, each.hi) for each in self.quantizers}
        settings = {name: getattr(self.spec, name) for name in LEVEL_SETTINGS}
        settings["value_range"] = ranges.pop() if len(ranges) == 1 and self.spec.quantize == "linear" else "auto"
        return replace(spec, **settings)

    def overrides(self, spec: Spec) -> list[str]:
        """The level settings of `spec` that are neither the default nor what made these levels."""
        return [
            name
            for name in LEVEL_SETTINGS
            if getattr(spec, name) not in (getattr(Spec(), name), getattr(self.spec, name))
        ]
