"""The levels of all regions at once, by the rules of `quantize/`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from texturegpu.quantize import Quantizer, linear_levels, shrink_for
from texturegpu.quantize.fitting import fit_ranges
from texturegpu.spec import Spec
from .distribution import Distribution
from .segments import Partition


class Levels(NamedTuple):
    of_pixels: Any  # int32
    most: int  # the greatest count
    count: Any  # this and the rest are by region
    lo: Any
    hi: Any


def shared_levels(quantizer: Quantizer, regions: Partition, values: Any) -> Levels:
    xp = regions.xp
    if values.dtype == np.uint8:
        levels = xp.asarray(quantizer(np.arange(256, dtype=np.uint8)).astype(np.int32))[values]
    elif quantizer.edges is not None:
        levels = xp.searchsorted(xp.asarray(quantizer.edge_array), values.astype(np.float64))
    else:
        rule = quantizer.levels, quantizer.lo, quantizer.hi, *quantizer.linear_terms
        levels = linear_levels(values.astype(np.float64), *rule)
    count, ends = xp.full(len(regions), quantizer.levels), np.full((len(regions), 2), (quantizer.lo, quantizer.hi))
    return Levels(levels.astype(np.int32, copy=False), quantizer.levels, count, *ends.T.copy())


def own_levels(spec: Spec, regions: Partition, values: Any, distribution: Callable[[], Distribution]) -> Levels:
    """Each region's are fitted to its own values."""
    xp, each, values = regions.xp, regions.each, values.astype(np.float64)
    count, lo, hi = xp.full(len(regions), spec.levels), regions.min(values), regions.max(values)
    if spec.quantize == "equal":
        levels = spec.levels * distribution().ranks() // each(regions.sizes)
        return Levels(levels.astype(np.int32), spec.levels, count, lo, hi)
    count, lo, hi = fit_ranges(spec, lo, hi, lambda *wanted: distribution().percentiles(*wanted))
    shrink = shrink_for(float(lo.min()), float(hi.max()))
    if spec.bin_width is None:
        terms = spec.levels, each(np.where(hi > lo, hi * shrink - lo * shrink, 1))
        levels = linear_levels(values, spec.levels, each(lo), each(hi), shrink, *terms)
    else:
        levels = linear_levels(values, np.inf, each(lo), each(hi), shrink, 1, spec.bin_width * shrink)
    return Levels(levels.astype(np.int32), int(count.max()), count, lo, hi)
