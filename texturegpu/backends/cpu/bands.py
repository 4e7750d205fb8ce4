"""From each cell's sums and histogram totals to its bands."""

import math
from typing import Any

import numpy as np

from texturegpu.compiler.jobs import PlacedJob
from texturegpu.compiler.program import Program
from .pairs import Levels
from .primitives import LANES, evaluate, f32, fmax, fmin, u32
from .tracing import Array, Variable, loop, when
from .vectors import Value, cast, select


def band_arguments(placed: PlacedJob, levels: Levels, maps: np.ndarray, corner: list[int]) -> dict[str, Any]:
    """For a `Bands`. `maps` is (band, slice, row, column), and the tile starts at `corner` there."""
    job = placed.job
    return {
        "levels": levels.array,
        "geometry": np.array([levels.cells, job.step, corner]),
        "centre": levels.distance(tuple(side // 2 for side in job.window)),
        "xlogx_table": job.program.xlogx_table(),
        "first_bands": np.array(placed.first_bands),
        "maps": maps,
    }


class Bands:
    levels: Array
    geometry: Array  # the tile's cells, the step, and the tile's corner in the maps
    centre: Value  # from a window's corner
    counts: Array  # (group, slot, z, y, x)
    xlogx_table: Array
    first_bands: Array
    maps: Array

    def __init__(self, program: Program, combine: str, has_centres: bool, **arguments: Array) -> None:
        """`has_centres`: a cell is NaN where its own pixel is invalid."""
        vars(self).update(arguments)
        self.program, self.combine, self.has_centres, self.words = program, combine, has_centres, range(program.words)
        self.cells, self.step, self.corner = (self.geometry[row].fields(3) for row in range(3))
        self.groups = self.counts.shape[0]

    def _sums(self, group: Value, z: Value, y: Value, x: Value) -> tuple[list[Any], Value | None]:
        """The words of a vector of cells, and how many pairs were counted, if invalid ones were too."""
        raise NotImplementedError

    def _features(self, group: Value, z: Value, y: Value, x: Value) -> tuple[list[Value], Value]:
        """A group's values, and whether it has pairs."""
        program, (sums, counted) = self.program, self._sums(group, z, y, x)
        inputs: dict[str, Any] = {f"sum{word}": sums[word] for word in self.words}
        inputs |= {f"count{slot}": self.counts.by(LANES)[group, slot, z, y, x] for slot in range(program.slots)}
        pairs = eval(program.pairs, inputs | {"u32": u32})
        inputs |= {"pairs": pairs, "absent": u32(0) if counted is None else counted - pairs}
        return evaluate(program, program.formulas, **inputs, xlogx_table=self.xlogx_table), pairs > 0

    def write_cells(self, z: Value, y: Value, x: Value) -> None:
        combine, real = self.combine, f"f{self.program.real_bits // 8}"
        start = cast(0 if combine == "mean" else math.nan, real, LANES)
        upper, lower = ([Variable(start) for _ in self.program.formulas.results] for _ in range(2))
        used = Variable(cast(0, real, LANES))
        for group in loop(self.groups):
            values, has_pairs = self._features(group, z, y, x)
            if combine == "none":
                self._store(values, has_pairs, group, z, y, x)
            used += cast(has_pairs, real)
            for value, high, low in zip(values, upper, lower, strict=True):
                high.set(select(has_pairs, high + value if combine == "mean" else fmax(high, value), high))
                low.set(select(has_pairs, fmin(low, value), low))
        if combine != "none":
            results = [
                {"mean": high / used, "max": high, "min": low, "range": high - low}[combine]
                for high, low in zip(upper, lower, strict=True)
            ]
            self._store(results, used > 0, 0, z, y, x)

    def _store(self, values: list[Value], is_valid: Value, group: Value | int, z: Value, y: Value, x: Value) -> None:
        if self.has_centres:
            is_valid &= self.levels.by(LANES)[z, y, x + self.centre] >= 0
        results, left = [select(is_valid, f32(value), math.nan) for value in values], self.corner[2] + x
        rows = [
            self.maps[self.first_bands[at] + group, self.corner[0] + z, self.corner[1] + y] for at in range(len(values))
        ]
        with when(x + LANES <= self.cells[2]):
            for row, result in zip(rows, results, strict=True):
                row.by(LANES)[left] = result
        with when(x + LANES > self.cells[2]):
            for lane in loop(self.cells[2] - x):
                for row, result in zip(rows, results, strict=True):
                    row[left + lane] = result[lane]
