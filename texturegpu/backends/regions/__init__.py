"""Region tables on the fast back ends. All regions are counted together, so the cost follows the pixels alone."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, lru_cache
from typing import Any, cast

import numpy as np

from texturegpu.arrays import Planes, to_host
from texturegpu.backends.rows import Request, Rows
from texturegpu.compiler.jobs import PlacedJob, jobs_for
from texturegpu.features import FAMILY_OF, by_family
from texturegpu.quantize import survey
from texturegpu.spec import Spec
from texturegpu.spec.bands import bands
from texturegpu.spec.settings import Shape
from .counting import Counter
from .distribution import Distribution, Histogram
from .kernels import LEVEL_BITS, Grid, Kernels
from .layout import Box, list_pixels
from .levels import own_levels, shared_levels
from .segments import Segments, running_totals


def tabulate(kernels: Kernels, request: Request, volume: Planes, labels: Any, fetch: Callable = to_host) -> Rows:
    """`fetch` brings the features to the host."""
    arrays, xp = kernels.arrays, kernels.arrays.xp
    box = Box.around(labels, _reach(request.spec, request.axes))
    if box is None:
        return Rows.empty(request, np.empty(0, labels.dtype))
    found, regions, places = list_pixels(arrays, box.flat(xp, labels))
    pixels, rows = regions.sizes_on_host, slice(None)  # now, so that the host need not wait for the work below
    numbers = regions.count_from(xp.arange(1, len(regions) + 1) << LEVEL_BITS, step=0)
    values, codes = box.flat(xp, volume.pixels)[places], xp.zeros(box.shape, np.int64)
    is_valid = np.isfinite(values) if values.dtype.kind == "f" else True
    is_valid &= True if volume.valid is None else box.flat(xp, volume.valid)[places]
    if not np.all(is_valid):
        codes.ravel()[places] = numbers
        places, values, numbers = places[is_valid], values[is_valid], numbers[is_valid]
        sizes = xp.diff(running_totals(xp, is_valid)[regions.starts])
        regions, rows = Segments.of_sizes(arrays, sizes[sizes > 0]), to_host(sizes) > 0
        pixels = regions.sizes_on_host
    if not len(places):
        return Rows.empty(request, to_host(found))

    of_values = cache(lambda: Distribution(regions, values, request.spec.convention))
    with np.errstate(all="ignore"):
        if request.quantizer:
            levels = shared_levels(request.quantizer, regions, values)
        else:
            levels = own_levels(request.spec, regions, values, of_values)
        numbers += levels.of_pixels + 1
        codes.ravel()[places] = numbers
        del numbers
        counter = Counter(kernels, box, Grid(codes, places, levels.of_pixels), request.axes, levels.most)
        features = _Features(request, counter, regions, levels.count, of_values).bands()
        seen = survey(request.spec, [(values, None)]) if request.quantizer else None
    columns = pixels, *map(to_host, (levels.count, levels.lo, levels.hi)), fetch(features)
    table = Rows.of_some(request, to_host(found), rows, *columns)
    return table._replace(survey=seen, has_lone_pixels=counter.left_out_lone_pixels)


@lru_cache(maxsize=64)
def _reach(spec: Spec, axes: int) -> Shape:
    """Return the longest step along z, y and x: to a neighbour, or by an offset that a family counts."""
    steps = [(1,) * axes]
    for family in by_family(spec.features):
        steps += family.offsets(spec.all_offsets, spec.distances)
    return tuple(np.abs([(0, *step)[-3:] for step in steps]).max(axis=0))


class _Features:
    def __init__(self, request: Request, counter: Counter, regions: Segments, counts: Any, of_values: Any) -> None:
        self.request, self.counter, self.regions, self.xp = request, counter, regions, regions.xp
        self.level_counts, self.most_levels, self.of_values = counts, counter.levels, of_values

    def bands(self) -> Any:
        spec = self.request.spec
        result = self.xp.empty((len(bands(spec, self.most_levels)), len(self.regions)))
        for placed in jobs_for(spec, self.most_levels):
            by_slice = self.request.by_slice and FAMILY_OF[placed.job.features[0].name].by_slice
            segments, slices = self._slices if by_slice else (self.regions, None)
            groups = self._of_groups(placed, segments, slices.each(self.level_counts) if slices else self.level_counts)
            how, first_bands = placed.job.combine, self.xp.asarray(np.array(placed.first_bands))
            if slices and spec.combine in ("max", "min", "range"):
                how = spec.combine
            if how != "none":
                result[first_bands] = _combined(how, groups, slices)
                continue
            for group, values in enumerate(groups):
                result[first_bands + group] = _combined("mean", [values], slices) if slices else values
        return result

    @cached_property
    def _slices(self) -> tuple[Segments, Segments]:
        """The listed pixels by region and slice, and those segments by region."""
        arrays, owners, (depth, height, width) = self.regions.arrays, self.regions.owners, self.counter.box.shape
        segments = Segments.of_equal(arrays, owners * depth + self.counter.grid.places // (height * width))
        return segments, Segments.of_equal(arrays, owners[segments.firsts])

    def _of_groups(self, placed: PlacedJob, segments: Segments, level_counts: Any) -> Iterator[Any]:
        """(features, segments) for each group of offsets."""
        job, present = placed.job, slice(None)
        match job.counts:
            case "values":
                subject = self.of_values()
            case "levels":
                subject = Histogram(segments, self.counter.grid.levels, level_counts, job.convention)
            case "tones":
                present, subject = self.counter.tones(segments) or (present, None)
            case _:
                return self.counter.matrix_features(placed, segments, level_counts)
        values = self.xp.full((len(job.features), len(segments)), np.nan)
        if subject:
            values[:, present] = self.xp.stack([each.statistic(subject) for each in job.features if each.statistic])
        return iter([values])


def _combined(how: str, groups: Iterable[Any], slices: Segments | None) -> Any:
    """Over the groups, one after another so that the order is fixed, and then over each region's slices."""
    upper, lower, used = cast(list[Any], [None] * 3)
    for values in groups:
        if how == "mean":
            has_value = values == values
            values = np.where(has_value, values, 0)
            upper, used = (values, has_value + 0.0) if upper is None else (upper + values, used + has_value)
        else:
            upper, lower = (values, values) if upper is None else (np.fmax(upper, values), np.fmin(lower, values))

    def across(reduction: str, values: Any) -> Any:
        return np.stack([getattr(slices, reduction)(row) for row in values]) if slices else values

    if how == "mean":
        return across("sum", upper) / across("sum", used)
    upper, lower = across("max", upper), across("min", lower)
    return {"max": upper, "min": lower, "range": upper - lower}[how]
