"""From each cell's sums and histogram totals to its bands."""

import math
from collections.abc import Callable
from itertools import product
from operator import add
from typing import Any

import numpy as np

from texturegpu.compiler.jobs import PlacedJob
from texturegpu.compiler.program import Program
from .pairs import TileLevels, aligned_zeros
from .primitives import LANES, evaluate, f32, fmax, fmin, u32
from .tracing import Array, loop, when
from .vectors import Value, cast, select

_REDUCTIONS: dict[str, list[Any]] = {"none": [], "mean": [add], "max": [fmax], "min": [fmin], "range": [fmax, fmin]}
_NEUTRAL = {"none": math.nan, "mean": 0, "max": math.nan, "min": math.nan, "range": math.nan}  # changes no reduction


def band_arguments(placed: PlacedJob, levels: TileLevels, maps: np.ndarray, corner: list[int]) -> dict[str, Any]:
    """Return the arguments of a `Bands`. `maps` is (band, slice, row, column); the tile starts at `corner` there."""
    job = placed.job
    shape = levels.cells[2] // LANES + 1, 1 + len(job.features) * len(_REDUCTIONS[job.combine]), LANES
    combined = aligned_zeros(shape, f"f{job.program.real_bits // 8}")
    combined[:, 1:] = _NEUTRAL[job.combine]
    return {
        "levels": levels.array,
        "geometry": np.array([levels.cells, job.step, corner]),
        "centre": levels.distance(tuple(side // 2 for side in job.window)),
        "xlogx_table": job.program.xlogx_table(),
        "first_bands": np.array(placed.first_bands),
        "combined": combined.ravel(),
        "maps": maps,
    }


class Bands:
    levels: Array
    geometry: Array  # the tile's cells, the step, and the tile's corner in the maps
    centre: Value  # from a window's corner
    counts: Array  # (group, slot, z, y, x)
    xlogx_table: Array
    first_bands: Array
    combined: Array  # a row's features, over the groups so far
    maps: Array

    def __init__(self, program: Program, combine: str, has_centres: bool, **arguments: Array) -> None:
        """Take a kernel's arguments. With `has_centres`, a cell is NaN where its own pixel is invalid."""
        vars(self).update(arguments)
        self.program, self.combine, self.has_centres = program, combine, has_centres
        self.words = range(program.words)
        self.cells, self.step, self.corner = (self.geometry[row].fields(3) for row in range(3))
        self.groups = self.counts.shape[0]
        self.bands = self.first_bands.fields(len(program.formulas.results))

    def add_group(self, group: Value, z: Value, y: Value, sums: Callable[[int], Array], counted: Value | None) -> None:
        """Add a row of one group. `counted` is how many pairs its histograms hold, where invalid ones are counted."""
        program, reductions = self.program, _REDUCTIONS[self.combine]
        for x in loop(0, self.cells[2], LANES):
            inputs: dict[str, Any] = {f"sum{word}": sums(word).by(LANES)[x] for word in self.words}
            inputs |= {f"count{slot}": self.counts.by(LANES)[group, slot, z, y, x] for slot in range(program.slots)}
            pairs = eval(program.pairs, inputs | {"u32": u32})
            inputs |= {"pairs": pairs, "absent": u32(0) if counted is None else counted - pairs}
            values = evaluate(program, program.formulas, **inputs, xlogx_table=self.xlogx_table)
            if not reductions:
                self._store(values, pairs > 0, group, z, y, x)
                continue
            combined, used, places = self._combined_at(x)
            combined[used] += cast(pairs > 0, combined.dtype)
            for place, (value, reduce) in zip(places, product(values, reductions), strict=True):
                combined[place] = reduce(combined[place], select(pairs > 0, value, _NEUTRAL[self.combine]))

    def finish_row(self, z: Value, y: Value) -> None:
        if self.combine == "none":
            return
        for x in loop(0, self.cells[2], LANES):
            combined, used, places = self._combined_at(x)
            results = [combined[place] for place in places]
            if self.combine == "mean":
                results = [total / combined[used] for total in results]
            if self.combine == "range":
                results = [high - low for high, low in zip(results[::2], results[1::2], strict=True)]
            self._store(results, combined[used] > 0, 0, z, y, x)
            combined[used] = 0
            for place in places:
                combined[place] = _NEUTRAL[self.combine]

    def _combined_at(self, x: Value) -> tuple[Array, Value, list[Value]]:
        """Return the array, and where it has a vector's count of groups with pairs, and each of its reductions."""
        rows = 1 + len(self.bands) * len(_REDUCTIONS[self.combine])
        return self.combined.by(LANES), x * rows, [x * rows + row * LANES for row in range(1, rows)]

    def _store(self, values: list[Value], is_valid: Value, group: Value | int, z: Value, y: Value, x: Value) -> None:
        if self.has_centres:
            is_valid &= self.levels.by(LANES)[z, y, x + self.centre] >= 0
        results = [select(is_valid, f32(value), math.nan) for value in values]
        left = self.corner[2] + x
        rows = [self.maps[band + group, self.corner[0] + z, self.corner[1] + y] for band in self.bands]
        with when(x + LANES <= self.cells[2]):
            for row, result in zip(rows, results, strict=True):
                row.by(LANES)[left] = result
        with when(x + LANES > self.cells[2]):
            for lane in loop(self.cells[2] - x):
                for row, result in zip(rows, results, strict=True):
                    row[left + lane] = result[lane]
