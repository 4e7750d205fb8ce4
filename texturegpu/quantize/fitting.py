"""The one place where levels are fitted to values, wherever those are: in memory, in tiles, in chunks or in files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import cycle
from typing import Any

import numpy as np

from texturegpu.arrays import Planes, array_module
from texturegpu.errors import Warn, WrongArgument
from texturegpu.features import level_limit
from texturegpu.image import Channel
from texturegpu.spec import Range, Spec
from texturegpu.spec.settings import as_value_range, percentiles
from . import Quantizer, Survey, explicit_range, ranks, shrink_for, value_statistics

Quantizers = tuple[Quantizer, ...]  # one for all the channels, or one for each
LEVEL_SETTINGS = "levels", "value_range", "quantize", "bin_width"


class Values(ABC):
    """The valid values of each channel, as the two kinds of pass over them that fitting needs."""

    _surveys: list[Survey] | None = None

    @property
    def surveys(self) -> list[Survey]:
        if self._surveys is None:  # not a cached_property, under whose one lock threads would survey in turn
            self._surveys = self.survey()
        return self._surveys

    @abstractmethod
    def survey(self) -> list[Survey]:
        """Survey every channel, in one pass."""

    @abstractmethod
    def histogram(self, channel: int, cuts: np.ndarray) -> ranks.BinCounts:
        """Sum `ranks.histogram` over a channel, in one pass."""

    def select(self, channel: int, wanted: np.ndarray) -> np.ndarray:
        """Return a channel's values of these rising ranks, which count from 0."""
        return ranks.select(wanted, self.surveys[channel], partial(self.histogram, channel))


class ArrayValues(Values):
    """Those of planes in host memory."""

    def __init__(self, planes: Planes) -> None:
        self.planes = planes

    def survey(self) -> list[Survey]:
        return [value_statistics(self.planes[channel]) for channel in range(len(self.planes.pixels))]

    def histogram(self, channel: int, cuts: np.ndarray) -> ranks.BinCounts:
        return ranks.histogram(cuts, self.planes[channel].on_host())

    def select(self, channel: int, wanted: np.ndarray) -> np.ndarray:
        return ranks.sorted_values(self.planes[channel])[wanted]


class PooledValues(Values):
    """Those of several frames together, whose `count` channels follow each other frame by frame."""

    def __init__(self, values: Values, count: int) -> None:
        self._values = values
        self._count = count

    def survey(self) -> list[Survey]:
        return [sum(self._values.surveys[channel :: self._count], Survey()) for channel in range(self._count)]

    def histogram(self, channel: int, cuts: np.ndarray) -> ranks.BinCounts:
        members = range(channel, len(self._values.surveys), self._count)
        return sum((self._values.histogram(member, cuts) for member in members), ranks.BinCounts.empty(cuts))


def fit_levels(spec: Spec, values: Values, full_scales: Sequence[int | None] = (None,)) -> Quantizers:
    """Return the levels of each channel. No value is looked at where the Spec and the declared depths decide them."""
    fixed = [fixed_quantizer(spec, full_scale) for full_scale in full_scales]
    if all(fixed):
        return tuple(filter(None, fixed))
    surveys = values.surveys
    filled = [channel for channel, found in enumerate(surveys) if found.count]
    fitted = {}
    if spec.quantize == "equal":
        fitted = {channel: _equal_levels(spec.levels, values, channel) for channel in filled}
    elif spec.value_range in ("auto", "minmax") and not spec.bin_width:  # the usual case, kept clear of NumPy's delays
        fitted = {at: Quantizer(spec.levels, surveys[at].least, surveys[at].greatest) for at in filled}
    elif filled:
        least, greatest = np.array([(surveys[channel].least, surveys[channel].greatest) for channel in filled]).T
        ranges = fit_ranges(spec, least, greatest, lambda *wanted: _percentiles(wanted, values, filled))
        for channel, levels, lo, hi in zip(filled, *(each.tolist() for each in ranges), strict=True):
            fitted[channel] = Quantizer(levels, lo, hi, spec.bin_width)
    empty = Quantizer(1 if spec.bin_width else spec.levels, *(explicit_range(spec) or (0.0, 0.0)))
    return tuple(own or fitted.get(channel, empty) for channel, own in zip(range(len(surveys)), cycle(fixed)))


@lru_cache(maxsize=64)
def fixed_quantizer(spec: Spec, full_scale: int | None) -> Quantizer | None:
    """Return the quantizer where it does not depend on the values."""
    if spec.quantize == "equal" or spec.bin_width:
        return None
    if spec.value_range == "auto" and full_scale:
        return Quantizer(spec.levels, 0.0, float(full_scale))
    given = explicit_range(spec)
    return given and Quantizer(spec.levels, *given)


def fit_ranges(spec: Spec, least: Any, greatest: Any, find_percentiles: Callable[..., Any]) -> tuple[Any, Any, Any]:
    """Return the count, lo and hi of linear levels, for arrays of the extremes of many channels or regions."""
    xp = array_module(least)
    wanted, given = percentiles(spec.value_range), explicit_range(spec)
    lo, hi = least, greatest
    if wanted:
        lo, hi = find_percentiles(*wanted)
    elif given:
        lo, hi = (xp.full(len(least), end) for end in given)
    if spec.bin_width is None:
        return xp.full(len(least), spec.levels), lo, hi
    with np.errstate(over="ignore"):
        if spec.convention == "pyradiomics" and not given:
            lo = np.minimum(np.floor(lo / spec.bin_width) * spec.bin_width, lo)
        top = (greatest.clip(lo, hi) - lo) / spec.bin_width
    most = level_limit(spec.features)[0]
    widest = int(top.argmax())
    if top[widest] >= most:
        span = f"values from {float(lo[widest]):g} to {float(hi[widest]):g}"
        allowed = f"{span} would take over {most} levels; widen the bins or narrow value_range"
        raise WrongArgument("bin_width", spec.bin_width, allowed)
    return np.floor(top).astype(np.int64) + 1, lo, hi


def _equal_levels(levels: int, values: Values, channel: int) -> Quantizer:
    # floor(L · below / count) reaches `level` just above the value of rank ceil(level · count / L) − 1.
    found = values.surveys[channel]
    wanted = -(-np.arange(1, levels) * found.count // levels) - 1
    return Quantizer(levels, found.least, found.greatest, edges=tuple(map(float, values.select(channel, wanted))))


def _percentiles(wanted: Sequence[float], values: Values, channels: Sequence[int]) -> np.ndarray:
    return np.array([_percentile_range(wanted, values, channel) for channel in channels]).T


def _percentile_range(wanted: Sequence[float], values: Values, channel: int) -> Range:
    """Interpolate between the two nearest values, as `numpy.percentile` does."""
    positions = np.array(wanted) / 100 * (values.surveys[channel].count - 1)
    needed, order = np.unique([np.floor(positions), np.ceil(positions)], return_inverse=True)
    neighbours = values.select(channel, needed.astype(np.int64)).astype(np.float64)[order.reshape(2, 2)]
    shrink = shrink_for(*neighbours.flat)
    lo, hi = (float(np.quantile(neighbours[:, end] * shrink, positions[end] % 1) / shrink) for end in (0, 1))
    return lo, hi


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
            allowed = f"the image has {count}, so give levels for as many"
            raise ValueError(f"{self.argument} with the levels of {held} plane(s) or band(s) is not allowed: {allowed}")
        if own and theirs and len(own) == held:
            warn(f"{self.argument} has the bands {list(own)} and the image {list(theirs)}, paired in this order")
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
