"""From an image of labels to a list of each region's pixels, and to their levels by the rules of `quantize/`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from texturegpu.arrays import Planes, array_module, cast, to_host
from texturegpu.errors import TooLarge
from texturegpu.features.pairs import MOST_IN_A_REGION
from texturegpu.quantize import Quantizer, pyradiomics, shrink_for
from texturegpu.quantize.fitting import fit_ranges
from texturegpu.spec import Spec
from texturegpu.spec.settings import Shape
from .distribution import Distribution
from .partition import Arrays, Partition, running_totals

# Up to these sizes, the host is done sooner than a card's many small steps, and has nothing to compile.
_MOST_LABELS_ON_HOST, _MOST_STRETCHES_ON_HOST = 2**22, 2**17
_MOST_UNCROPPED = 2**26  # pixels


def cropped(volume: Planes, labels: Any) -> tuple[Planes, Any]:
    """Cut both to the box around the labels, unless it is quicker to go through them as they lie."""
    if labels.flags.c_contiguous and labels.size <= _MOST_UNCROPPED:
        return volume, labels
    is_labelled = labels > 0
    rows = to_host(is_labelled.any(2))
    columns = to_host(is_labelled.any((0, 1)))
    occupied = map(np.flatnonzero, (rows.any(1), rows.any(0), columns))
    part = tuple(slice(at[0], at[-1] + 1) if len(at) else slice(1) for at in occupied)
    return volume[part], labels[part]


class Stretches(NamedTuple):
    """The stretches of one label along a row, by label and then in reading order. They are far fewer than the pixels.

    The first two arrays are on the host, and the others are there unless they are long.
    """

    labels: np.ndarray  # of the regions, rising
    region_starts: np.ndarray  # where each region's pixels start in the list, and then its end
    by_region: Partition  # of the stretches
    numbers: Any  # of each stretch in `bounds`
    bounds: Any  # where each stretch starts in the flat labels, in reading order, and those of no region too
    starts: Any  # where each starts in the list of pixels, and then its end

    @classmethod
    def of(cls, xp: Any, labels: Any) -> "Stretches | None":
        """Find the stretches, with `xp` where that pays. Return None where there is no label."""
        if not labels.size:
            return None
        if labels.size > _MOST_LABELS_ON_HOST:
            labels = xp.asarray(labels)
        flat = labels.ravel()
        is_first = array_module(flat).empty(len(flat) + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=is_first[1:-1])
        is_first[:: labels.shape[-1]] = True
        bounds = is_first.nonzero()[0]
        found = flat[bounds[:-1]]
        if len(bounds) <= _MOST_STRETCHES_ON_HOST:
            xp, bounds, found = np, to_host(bounds), to_host(found)
        bounds, found = xp.asarray(bounds), xp.asarray(found)

        numbers = (found > 0).nonzero()[0]
        if not len(numbers):
            return None
        numbers = numbers[xp.argsort(found[numbers], kind="stable")]
        found = found[numbers]
        starts = running_totals(xp, bounds[1:][numbers] - bounds[numbers])
        by_region = Partition.of_equal(Arrays(xp), found)
        region_starts = to_host(starts[by_region.starts])
        return cls(to_host(found[by_region.firsts]), region_starts, by_region, numbers, bounds, starts)

    @property
    def firsts(self) -> Any:
        """Where each starts in the flat labels."""
        return self.bounds[self.numbers]


class PaddedBox(NamedTuple):
    """The part of a volume that has labels, with margins so that no step from it leaves the box."""

    part: tuple[slice, ...]
    margins: Shape
    shape: Shape
    stretch_starts: tuple[Any, Any, Any]  # z, y and x in the volume

    @classmethod
    def around(cls, stretches: Stretches, volume_shape: Shape, reach: Shape) -> "PaddedBox":
        _, height, width = volume_shape
        firsts = stretches.firsts
        row = firsts // width
        z = row // height
        y = row - z * height
        x = firsts - row * width
        x_stops = x + (stretches.starts[1:] - stretches.starts[:-1])
        lows = int(z.min()), int(y.min()), int(x.min())
        highs = int(z.max()) + 1, int(y.max()) + 1, int(x_stops.max())
        sides = [high - low for low, high in zip(lows, highs, strict=True)]
        margins = tuple(map(min, reach, sides))
        shape = tuple(side + 2 * margin for side, margin in zip(sides, margins, strict=True))
        if math.prod(shape) > MOST_IN_A_REGION:
            remedy = "give a part of them at a time, as `texturegpu regions` does"
            raise TooLarge(f"the labels span over 2³¹ pixels: {remedy}")
        return cls(tuple(map(slice, lows, highs)), margins, shape, (z, y, x))

    def first_places(self) -> Any:
        """Return where each stretch starts in the flat box."""
        corner = [run.start - margin for run, margin in zip(self.part, self.margins, strict=True)]
        return self._flat_starts(corner, self.shape)

    def source(self, xp: Any, volume: Any) -> tuple[Any, Any]:
        """Return a flat array that holds the part's pixels, and where each stretch starts in it."""
        slices, part = volume[self.part[0]], volume[self.part]
        corner = [run.start for run in self.part]
        is_moved = array_module(volume) is not xp
        if slices.flags.c_contiguous and (2 * part.size > slices.size or not is_moved):  # which spares a copy
            part, corner = slices, [corner[0], 0, 0]
        return xp.asarray(part, order="C").ravel(), self._flat_starts(corner, part.shape)

    def _flat_starts(self, corner: list[int], shape: Shape) -> Any:
        z, y, x = self.stretch_starts
        _, height, width = shape
        origin = (corner[0] * height + corner[1]) * width + corner[2]
        return (z * height + y) * width + x - origin


class Levels(NamedTuple):
    """The levels of each region, and how `Kernels.encode` makes them."""

    counts: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    inputs: Any  # by listed pixel: its value; or where the rule is not linear, its level
    rules: np.ndarray


def _unchanged(levels: Any, counts: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> Levels:
    keeps_each = np.array([[np.inf, 0, np.inf, 1, 1, 1]])
    return Levels(counts, lo, hi, levels.astype(np.int32), keeps_each)


def shared_levels(quantizer: Quantizer, region_count: int, values: Any) -> Levels:
    counts, lo, hi = (np.array([each]).repeat(region_count) for each in (quantizer.levels, quantizer.lo, quantizer.hi))
    if quantizer.edges is None:
        rule = quantizer.levels, quantizer.lo, quantizer.hi, *quantizer.linear_terms
        return Levels(counts, lo, hi, values, np.array([rule], np.float64))
    xp = array_module(values)
    return _unchanged(xp.searchsorted(xp.asarray(quantizer.edge_array), cast(values, np.float64)), counts, lo, hi)


def own_levels(
    spec: Spec,
    values: Any,
    extremes: tuple[np.ndarray, np.ndarray],
    regions: Callable[[], Partition],
    distribution: Callable[[], Distribution],
) -> Levels:
    """Fit each region's levels to its own values. The last two arguments are asked for only where they are needed."""
    lo, hi = extremes
    if spec.quantize == "equal":
        levels = spec.levels * distribution().ranks() // regions().each(regions().sizes)
        return _unchanged(levels, np.full(len(lo), spec.levels), lo, hi)
    if spec.fits_auto_range:
        lo, hi = map(to_host, distribution().auto_ranges())
    counts, lo, hi = fit_ranges(spec, lo, hi, lambda *wanted: to_host(distribution().percentiles(*wanted)))
    if pyradiomics.makes_the_bins(spec):
        each_lo, each_hi = (regions().each(regions().xp.asarray(end)) for end in (lo, hi))
        levels = pyradiomics.levels_of(spec, cast(values, np.float64), each_lo, each_hi, values.dtype)
        return _unchanged(levels, counts, lo, hi)
    shrink: Any = shrink_for(float(lo.min()), float(hi.max()))
    if shrink != 1:  # each region's own, since it would round the tiny values of another
        shrink = np.vectorize(shrink_for)(lo, hi)
    if spec.bin_width is None:
        times, over = spec.levels, np.where(hi > lo, hi * shrink - lo * shrink, 1)
    else:
        times, over = 1, np.array(spec.bin_width * shrink)
    rules = np.empty((len(lo), 6))
    for column, term in enumerate((counts, lo, hi, shrink, times, over)):
        rules[:, column] = term
    return Levels(counts, lo, hi, values, rules)
