"""Launches the survey of the caller's pixels, and before it the search for the far outliers of the automatic range."""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np

from texturegpu.arrays import Planes
from texturegpu.quantize import Survey
from texturegpu.quantize.outliers import FEWEST_WITH_OUTLIERS, VALUES_FOR_ONE_ASIDE
from texturegpu.spec import Range, Spec
from texturegpu.spec.settings import Shape
from .arguments import Address, Fields
from .device import MOST_GRID_ROWS, WARP, Device, KernelCode, Schedule, ceil_div
from .levels import ImageLayout, image_addresses, pixel_constants
from .source import Constants, source

_ROWS_AT_ONCE = 8  # as in pixels.cuh
_FIELDS = 7  # of `Survey` in survey.cu
_DIGIT_BITS = 11
_HISTOGRAMS_BYTES = 2 * 4 * 2**_DIGIT_BITS
_SEARCH_BYTES = 40 + _HISTOGRAMS_BYTES
_SEARCH_CONSTANTS: Constants = {"DIGITS": 2**_DIGIT_BITS, "SEARCH_BYTES": _SEARCH_BYTES}
_SEARCH_KERNELS = "start_search", "count_digits", "pick_digits"
_SMALL_SCRATCH_BYTES = 2**18


class Surveyor:
    """Surveys planes on the device for one Spec."""

    def __init__(self, device: Device, spec: Spec) -> None:
        self._device, self._spec = device, spec
        self._is_of_volumes = bool(spec.all_windows) and spec.axes == 3
        self._threads = device.tuning.threads(256)
        self._schedule = lru_cache(maxsize=8)(self._make_schedule)

    def survey(self, planes: Planes, span: Range | None) -> list[Survey]:
        """Survey each of (count, H, W) planes; or, under a window of three sides, the volume whose slices they are."""
        runs = (planes[first : first + MOST_GRID_ROWS] for first in range(0, len(planes.pixels), MOST_GRID_ROWS))
        finds_range = not span and self._can_search(planes.pixels)
        return [found for run in runs for found in self._survey_run(run, span, finds_range)]

    def _can_search(self, pixels: np.ndarray) -> bool:
        """Return whether the automatic range is wanted, and to be found here. Otherwise the caller can find it."""
        if not (self._spec.fits_auto_range and self._spec.all_windows) or pixels.dtype == np.uint8:
            return False
        if self._is_of_volumes:
            return len(pixels) <= MOST_GRID_ROWS and pixels.size < 2**32
        # The searches of many small planes would take more memory than their pixels do.
        has_room = len(pixels) * _SEARCH_BYTES <= max(pixels.nbytes, _SMALL_SCRATCH_BYTES)
        return has_room and math.prod(pixels.shape[1:]) < 2**32

    def _survey_run(self, planes: Planes, span: Range | None, finds_range: bool) -> list[Survey]:
        shape = planes.pixels.shape
        together = shape[0] if self._is_of_volumes else 1
        schedule, blocks = self._schedule(ImageLayout.of(planes), shape, span, together if finds_range else 0)
        buffers = schedule.run(**image_addresses(self._device, planes))
        found = self._device.download(buffers["results"], (shape[0] // together, together * blocks, _FIELDS))
        counts, least, greatest, below, above, least_inlier, greatest_inlier = found.transpose(2, 0, 1)
        merged = counts.sum(1).astype(int), least.min(1), greatest.max(1)
        clipped = below.sum(1).astype(int), above.sum(1).astype(int)
        columns = [column.tolist() for column in (*merged, *clipped)]
        if finds_range:
            no_tails = [None] * len(found)
            columns += [no_tails, zip(least_inlier.min(1).tolist(), greatest_inlier.max(1).tolist(), strict=True)]
        return list(map(Survey, *columns))

    def _make_schedule(
        self, image: ImageLayout, shape: Shape, span: Range | None, planes_in_a_search: int
    ) -> tuple[Schedule, int]:
        """Return the launches, and how many results each plane has. With no planes in a search, there is none."""
        (count, rows, columns), threads = shape, self._threads
        constants = pixel_constants(image, threads) | _SEARCH_CONSTANTS
        kind, most = ("i32", "65536") if image.dtype.itemsize <= 2 else ("f64", "f64(infinity)")
        own: Constants = {"COUNT_CLIPPED": bool(span), "FENCED": bool(planes_in_a_search)}
        text = source("survey.cu", constants | own | {"Comparable": kind, "MOST_COMPARABLE": most})
        kernel = self._device.load(KernelCode(text, "survey", threads, threads // WARP * 8 * _FIELDS))
        blocks = max(kernel.resident_blocks // count, 1, rows * columns >> 30)
        across = min(ceil_div(columns, threads), blocks)
        down = min(ceil_div(rows, _ROWS_AT_ONCE), max(blocks // across, 1))
        grid = across, down, count

        schedule = Schedule(self._device)
        arguments = {"image": image.fields, "rows": rows, "columns": columns, "planes_in_a_search": planes_in_a_search}
        arguments["searches"] = Address("searches") if planes_in_a_search else 0
        if planes_in_a_search:
            self._add_search(schedule, image.dtype, constants, grid, arguments)
        lo, hi = span or (0, 0)
        schedule.sizes["results"] = math.prod(grid) * 8 * _FIELDS
        schedule.add(kernel, grid, **arguments, lo=lo, hi=hi, results=Address("results"))
        return schedule, across * down

    def _add_search(
        self, schedule: Schedule, dtype: np.dtype, constants: Constants, grid: Shape, arguments: Fields
    ) -> None:
        bits, searches = 8 * dtype.itemsize, grid[2] // arguments["planes_in_a_search"]
        own: Constants = {"Bits": f"u{bits}", "IS_SIGNED": dtype.kind != "u"}
        own |= {"FEWEST_WITH_OUTLIERS": FEWEST_WITH_OUTLIERS, "VALUES_FOR_ONE_ASIDE": VALUES_FOR_ONE_ASIDE}
        text = source("fences.cu", constants | own)
        codes = (KernelCode(text, name, self._threads, _HISTOGRAMS_BYTES) for name in _SEARCH_KERNELS)
        start, count, pick = map(self._device.load, codes)
        schedule.sizes["searches"] = searches * _SEARCH_BYTES
        schedule.add(start, (searches,), **arguments, low_bit=bits, high_bit=bits)
        digit_bits = ceil_div(bits, ceil_div(bits, _DIGIT_BITS))
        for high_bit, low_bit in pairwise([*range(bits, 0, -digit_bits), 0]):
            schedule.add(count, grid, **arguments, low_bit=low_bit, high_bit=high_bit)
            schedule.add(pick, (searches,), **arguments, low_bit=low_bit, high_bit=high_bit)
