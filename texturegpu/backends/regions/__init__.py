"""Region tables on the fast back ends. All regions are counted together, so the cost follows the pixels alone."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from texturegpu.arrays import Planes, plain_samples, to_host
from texturegpu.backends.base import Request, Rows
from texturegpu.compiler.jobs import PlacedJob, jobs_for
from texturegpu.features import by_family
from texturegpu.quantize import MOST_CLIPPED
from texturegpu.quantize.values import ValueSample
from texturegpu.spec import Spec
from texturegpu.spec.bands import bands
from texturegpu.spec.settings import Shape
from .counting import Division, ListedPixels, RegionCounter
from .distribution import Distribution
from .kernels import SLACK, Grid, Kernels, Segments
from .layout import PaddedBox, Stretches, cropped, own_levels, shared_levels
from .partition import Partition, running_totals
from .ranges import auto_range

__all__ = ["auto_range", "tabulate"]

_MOST_NARROW_BITS = 31  # of a code in int32
_NO_LEVEL = np.array([[0.0, 0, 0, 1, 1, 1]])  # the rule that makes every pixel invalid


class _List(NamedTuple):
    """Pixels, region by region."""

    values: Any
    places: Any  # as in a Grid
    regions: Segments

    def where(self, xp: Any, is_kept: Any) -> tuple["_List | None", np.ndarray]:
        """Return the list of some of the pixels, unless that is empty, and which regions have any of those."""
        stops = to_host(running_totals(xp, is_kept)[xp.asarray(self.regions.stops)])
        has_any = np.diff(stops, prepend=0) > 0
        if not has_any.any():
            return None, has_any
        places = xp.concatenate([self.places[:-SLACK][is_kept], self.places[-SLACK:]])
        return _List(self.values[is_kept], places, Segments.between(np.append(0, stops[has_any]))), has_any


def tabulate(kernels: Kernels, request: Request, volume: Planes, labels: Any, fetch: Callable = to_host) -> Rows:
    """Return a row for each label above 0. `fetch` brings the features to the host."""
    spec, xp = request.spec, kernels.arrays.xp
    volume, labels = cropped(volume, labels)
    stretches = Stretches.of(xp, labels)
    if stretches is None:
        return Rows.empty(request, np.empty(0, labels.dtype))
    box = PaddedBox.around(stretches, labels.shape, _reach(spec, request.axes))
    labelled, is_valid = _list_pixels(kernels, volume, stretches, box)

    listed = labelled
    rows: Any = slice(None)  # the regions that have a valid pixel
    least, greatest, clipped = kernels.survey(listed.values, listed.regions, request.given_span)
    if not (math.isfinite(least.min()) and math.isfinite(greatest.max())):
        is_valid = np.isfinite(listed.values) & (True if is_valid is None else is_valid)
    if is_valid is not None and not is_valid.all():
        valid, rows = labelled.where(xp, is_valid)
        if valid is None:
            return Rows.empty(request, stretches.labels)
        listed = valid
        least, greatest, clipped = kernels.survey(listed.values, listed.regions, request.given_span)

    values, sizes = listed.values, listed.regions.sizes
    regions = cache(lambda: Partition(kernels.arrays, xp.asarray(np.append(0, listed.regions.stops)), len(values)))
    distribution = cache(lambda: Distribution(regions(), values, spec.convention, spec.energy_shift))
    with np.errstate(all="ignore"):
        if request.quantizer:
            levels = shared_levels(request.quantizer, len(sizes), values)
        else:
            levels = own_levels(spec, values, (least, greatest), regions, distribution)
        grid = _empty_grid(xp, box, request.axes, int(levels.counts.max()), listed)
        if listed is not labelled:  # invalid pixels are still inside their region
            kernels.encode(grid._replace(places=labelled.places), labelled.values, labelled.regions.at(rows), _NO_LEVEL)
        del labelled
        of_pixels = kernels.encode(grid, levels.inputs, listed.regions, levels.rules)
        lowest, highest, _ = kernels.survey(of_pixels, listed.regions, None)
        by_region = Division(listed.regions, levels.counts, np.arange(len(sizes) + 1))
        pixels = ListedPixels(kernels, box, grid, of_pixels, by_region, regions, distribution)
        features = fetch(_features(request, pixels))

    table = Rows.of_some(request, stretches.labels, rows, sizes, levels.counts, levels.lo, levels.hi, features)
    measured = stretches.labels[rows]
    return table._replace(
        flattened=measured[(least < greatest) & (lowest == highest)],
        clipped=measured[clipped > MOST_CLIPPED * sizes],
        sample=ValueSample.of(Planes(values)) if request.quantizer else table.sample,
    )


def _list_pixels(kernels: Kernels, volume: Planes, stretches: Stretches, box: PaddedBox) -> tuple[_List, Any]:
    """Return all the labelled pixels; and where the volume has a mask, which of them that keeps."""
    xp, total = kernels.arrays.xp, int(stretches.region_starts[-1])

    def gather(array: Any) -> Any:
        source, firsts = box.source(xp, array)
        return kernels.gather(source, firsts, stretches.starts, total)

    places = kernels.count_up(box.first_places(), stretches.starts, total)
    listed = _List(_readable(gather(volume.pixels)), places, Segments.between(stretches.region_starts))
    return listed, None if volume.valid is None else gather(volume.valid)


def _readable(values: Any) -> Any:
    """Return the same values, in a type that kernels read."""
    if values.dtype.char in "eg":  # half and extended floats
        return values.astype(np.float64)
    return plain_samples(values)


def _empty_grid(xp: Any, box: PaddedBox, axes: int, most_levels: int, listed: _List) -> Grid:
    code_bits = len(listed.regions).bit_length() + most_levels.bit_length()
    codes = xp.zeros(math.prod(box.shape) + SLACK, np.int32 if code_bits <= _MOST_NARROW_BITS else np.int64)
    return Grid(box.shape, axes, most_levels, codes, listed.places)


@lru_cache(maxsize=64)
def _reach(spec: Spec, axes: int) -> Shape:
    """Return the longest step along z, y and x: to a neighbour, or by an offset that a family counts."""
    steps = [(1,) * axes]
    for family in by_family(spec.features):
        steps += family.offsets(spec.all_offsets, spec.distances)
    return tuple(np.abs([(0, *step)[-3:] for step in steps]).max(axis=0).tolist())


def _features(request: Request, pixels: ListedPixels) -> Any:
    """Return (bands, regions), with each family counted in its own way."""
    spec, kernels, most_levels = request.spec, pixels.kernels, pixels.grid.most_levels
    result = kernels.arrays.xp.empty((len(bands(spec, most_levels)), len(pixels.by_region.segments)))
    slices = pixels.by_slice() if request.by_slice else None

    def count(placed: PlacedJob) -> None:
        family, how, division = placed.job.family, placed.job.combine, pixels.by_region
        if slices and family.by_slice:
            division = slices
            if spec.combine in ("max", "min", "range"):
                how = spec.combine
        assert family.count
        values = family.count(RegionCounter(pixels, placed, division))
        groups = 1
        if how == "none":  # each group has a band of its own
            groups = values.shape[1]
            how, values = "mean", values.reshape(-1, 1, values.shape[2])
        kernels.combine(how, values, division.region_starts, result, _rows(placed.first_bands, groups))

    kernels.for_each(count, jobs_for(spec, most_levels), pixels.grid)
    return result


@lru_cache(maxsize=256)
def _rows(first_bands: tuple[int, ...], groups: int) -> np.ndarray:
    return np.add.outer(first_bands, np.arange(groups)).ravel()
