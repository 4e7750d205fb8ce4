"""Region tables on the fast back ends. All regions are counted together, so the cost follows the pixels alone."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from texturegpu.arrays import Planes, to_host
from texturegpu.backends.base import Request, Rows
from texturegpu.compiler.jobs import jobs_for
from texturegpu.features import by_family
from texturegpu.quantize import explicit_range, value_statistics
from texturegpu.spec import Spec
from texturegpu.spec.bands import bands
from texturegpu.spec.settings import Shape
from .counting import ListedPixels, RegionCounter
from .distribution import Distribution
from .kernels import LEVEL_BITS, Grid, Kernels
from .layout import Box, list_pixels, own_levels, shared_levels
from .segments import Partition, running_totals


def tabulate(kernels: Kernels, request: Request, volume: Planes, labels: Any, fetch: Callable = to_host) -> Rows:
    """Return a row for each label above 0. `fetch` brings the features to the host."""
    arrays, xp = kernels.arrays, kernels.arrays.xp
    box = Box.around(labels, _reach(request.spec, request.axes))
    if box is None:
        return Rows.empty(request, np.empty(0, labels.dtype))
    found, regions, places = list_pixels(arrays, box.flat(xp, labels))
    sizes = regions.sizes_on_host  # now, so that the host need not wait for the work below
    numbers = regions.count_from(xp.arange(1, len(regions) + 1) << LEVEL_BITS, step=0)
    values = box.flat(xp, volume.pixels)[places]
    codes = xp.zeros(box.shape, np.int64)
    is_valid = np.isfinite(values) if values.dtype.kind == "f" else True
    if volume.valid is not None:
        is_valid &= box.flat(xp, volume.valid)[places]
    rows: Any = slice(None)
    if not np.all(is_valid):
        codes.ravel()[places] = numbers
        places, values, numbers = places[is_valid], values[is_valid], numbers[is_valid]
        valid_sizes = xp.diff(running_totals(xp, is_valid)[regions.starts])
        regions = Partition.of_sizes(arrays, valid_sizes[valid_sizes > 0])
        rows = to_host(valid_sizes) > 0
        sizes = regions.sizes_on_host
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
        grid = Grid(codes, places, levels.of_pixels)
        pixels = ListedPixels(kernels, box, grid, request.axes, regions, levels.count, levels.most, of_values)
        features = _features(request, pixels)
        seen = value_statistics(Planes(values), explicit_range(request.spec)) if request.quantizer else None
    columns = sizes, *map(to_host, (levels.count, levels.lo, levels.hi)), fetch(features)
    table = Rows.of_some(request, to_host(found), rows, *columns)
    return table._replace(survey=seen, has_lone_pixels=pixels.left_out_lone_pixels)


@lru_cache(maxsize=64)
def _reach(spec: Spec, axes: int) -> Shape:
    """Return the longest step along z, y and x: to a neighbour, or by an offset that a family counts."""
    steps = [(1,) * axes]
    for family in by_family(spec.features):
        steps += family.offsets(spec.all_offsets, spec.distances)
    return tuple(np.abs([(0, *step)[-3:] for step in steps]).max(axis=0))


def _features(request: Request, pixels: ListedPixels) -> Any:
    """Return (bands, regions), with each family counted in its own way."""
    spec, xp = request.spec, pixels.regions.xp
    result = xp.empty((len(bands(spec, pixels.most_levels)), len(pixels.regions)))
    for placed in jobs_for(spec, pixels.most_levels):
        family, how = placed.job.family, placed.job.combine
        counter = RegionCounter(pixels, placed, by_slice=request.by_slice and family.by_slice)
        groups, slices = family.count(counter), counter.slices
        first_bands = xp.asarray(np.array(placed.first_bands))
        if slices and spec.combine in ("max", "min", "range"):
            how = spec.combine
        if how == "mean":
            result[first_bands] = _mean(groups, slices)
        elif how != "none":
            result[first_bands] = _extreme(how, groups, slices)
        else:
            for group, values in enumerate(groups):
                result[first_bands + group] = _mean([values], slices) if slices else values
    return result


def _mean(groups: Iterable[Any], slices: Partition | None) -> Any:
    """Return the mean over the groups, added in a fixed order, and over each region's slices. NaN is left out."""
    total: Any = None
    for values in groups:
        has_value = values == values
        values = np.where(has_value, values, 0)
        if total is None:
            total, count = values, has_value + 0.0
        else:
            total, count = total + values, count + has_value
    if slices:
        total, count = np.stack([*map(slices.sum, total)]), np.stack([*map(slices.sum, count)])
    return total / count


def _extreme(how: str, groups: Iterable[Any], slices: Partition | None) -> Any:
    """Return the "max", "min" or "range" over the groups and over each region's slices. NaN is left out."""
    groups = iter(groups)
    upper = lower = next(groups)
    for values in groups:
        upper, lower = np.fmax(upper, values), np.fmin(lower, values)
    if slices:
        upper, lower = np.stack([*map(slices.max, upper)]), np.stack([*map(slices.min, lower)])
    return {"max": upper, "min": lower, "range": upper - lower}[how]
