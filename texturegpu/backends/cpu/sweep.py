"""Box sums of the pair terms, row by row; and from each cell's sums and histogram totals, its bands."""

import math
from collections.abc import Callable
from itertools import product
from operator import add
from typing import Any

import numpy as np

from texturegpu.compiler.jobs import PlacedJob
from texturegpu.compiler.program import Program
from .compiling import traced
from .pairs import SLACK, TileLevels, aligned_zeros, first_entering
from .primitives import LANES, Weights, evaluate, f32, fmax, fmin, i32, u32
from .tracing import Array, Value, Variable, cast, loop, minimum, select, when

_MOST_ADDED_DIRECTLY = 40  # columns; vector additions beat a running sum up to about here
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


def write_bands(placed: PlacedJob, levels: TileLevels, /, **arguments: Any) -> None:
    job, program = placed.job, placed.job.program
    adds_directly = job.step[2] == 1 and job.window[2] <= _MOST_ADDED_DIRECTLY
    boxes = levels.boxes(job)
    word = f"u{program.word_bits // 8}"
    _BoxSums(
        *(adds_directly, program, job.combine, max(job.step) == 1),
        boxes=boxes,
        columns=aligned_zeros((*boxes.shape[:2], program.words, levels.array.shape[2] // LANES * LANES), word),
        across=aligned_zeros((program.words, (levels.cells[2] + SLACK) // LANES * LANES), word),
        first_bin=placed.first_bin,
        **arguments,
    )


@traced
class _BoxSums(Bands):
    boxes: Array  # see `TileLevels.boxes`
    columns: Array  # (group, member, word, x): the running sums down each column of pairs, through the window's slices
    across: Array  # (word, cell): their sums across each window, in one group
    first_bin: Value
    weights: Array

    def __init__(self, adds_directly: bool, *settings: Any, **arguments: Any) -> None:
        super().__init__(*settings, **arguments)
        self.adds_directly, self.members = adds_directly, self.boxes.shape[1]

    def run(self) -> None:
        sum_across = self._add_across if self.adds_directly else self._run_across
        for z in loop(self.cells[0]):
            for y in loop(self.cells[1]):
                for group in loop(self.groups):
                    counted = Variable(u32(0))
                    for member in loop(self.members):
                        self._move_down(z, y, group, member)
                        sum_across(group, member)
                        counted += u32(math.prod(self.boxes[group, member].fields(5)[2:]))
                    self.add_group(group, z, y, self.across.__getitem__, counted)
                self.finish_row(z, y)

    def _move_down(self, z: Value, y: Value, group: Value, member: Value) -> None:
        """Add the face of pairs that enters to the column sums, and take off the face that leaves."""
        first, second, depth, height, width = self.boxes[group, member].fields(5)
        columns = self.columns[group, member].by(LANES)
        span = (self.cells[2] - 1) * self.step[2] + width
        top = first_entering(y, self.step[1], height)
        with when(y == 0):
            for x in loop(0, span, LANES):
                for word in self.words:
                    columns[word, x] = 0
        for layer in loop(z * self.step[0], z * self.step[0] + depth):
            for row in loop(y * self.step[1] + height - top):
                entering = self.levels[layer, top + row].by(LANES)
                leaving = self.levels[layer, select(y > 0, (y - 1) * self.step[1] + row, 0)].by(LANES)
                for x in loop(0, span, LANES):
                    more = self._terms(entering[first + x], entering[second + x], member)
                    less = self._terms(leaving[first + x], leaving[second + x], member, i32(select(y > 0, 0, -1)))
                    for word in self.words:
                        columns[word, x] += more[word] - less[word]

    def _terms(self, i: Value, j: Value, member: Value, unless_negative: Value | int = 0) -> list[Value]:
        top = self.program.window.top_level
        is_valid = (i | j | unless_negative) >= 0
        inputs = {"i": i & top, "j": j & top, "offset": member, "first_bin": self.first_bin}
        terms = evaluate(self.program, self.program.terms, **inputs, weights=Weights(self.weights, top + 1))
        return [select(is_valid, term, 0) for term in terms]

    def _run_across(self, group: Value, member: Value) -> None:
        columns, across, width = self.columns[group, member], self.across, self.boxes[group, member, 4]
        running = [Variable(cast(0, columns.dtype)) for _ in self.words]
        for cell in loop(self.cells[2]):
            left = cell * self.step[2]
            for x in loop(first_entering(cell, self.step[2], width), left + width):
                for word in self.words:
                    running[word] += columns[word, x]
            for word in self.words:
                across[word, cell] = select(member > 0, across[word, cell], 0) + running[word]
            for x in loop(left, left + minimum(width, self.step[2])):
                for word in self.words:
                    running[word] -= columns[word, x]

    def _add_across(self, group: Value, member: Value) -> None:
        columns, across = self.columns[group, member].by(LANES), self.across.by(LANES)
        width = self.boxes[group, member, 4]
        for x in loop(0, self.cells[2], LANES):
            sums = [Variable(select(member > 0, across[word, x], 0)) for word in self.words]
            for column in loop(x, x + width):
                for word in self.words:
                    sums[word] += columns[word, column]
            for word in self.words:
                across[word, x] = sums[word]
