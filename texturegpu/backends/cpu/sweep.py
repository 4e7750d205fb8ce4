"""Box sums of the pair terms, row by row, and the features from them."""

import math
from typing import Any, NamedTuple

import numpy as np

from texturegpu.compiler.jobs import PlacedJob
from texturegpu.compiler.program import Program
from .compiling import traced
from .pairs import SLACK, Levels, aligned_zeros, first_entering
from .primitives import LANES, Weights, evaluate, f32, fmax, fmin, i32, u32
from .tracing import Array, Variable, loop, when
from .vectors import Value, cast, minimum, select

_MOST_ADDED_DIRECTLY = 40  # columns; vector additions beat a running sum up to about here


class Sweep(NamedTuple):
    """What the kernel is compiled for."""

    program: Program
    combine: str
    adds_directly: bool
    has_centres: bool  # a cell is NaN where its own pixel is invalid


def write_bands(
    placed: PlacedJob,
    levels: Levels,
    counts: np.ndarray,
    tables: dict[str, np.ndarray],
    maps: np.ndarray,
    corner: list[int],
) -> None:
    """`maps` is (band, slice, row, column), and the tile starts at `corner` there."""
    job, program = placed.job, placed.job.program
    adds_directly = job.step[2] == 1 and job.window[2] <= _MOST_ADDED_DIRECTLY
    boxes, word = levels.boxes(job), f"u{program.word_bits // 8}"
    _sweep(
        Sweep(program, job.combine, adds_directly, max(job.step) == 1),
        levels=levels.array,
        boxes=boxes,
        geometry=np.array([levels.cells, job.step, corner]),
        centre=levels.distance(tuple(side // 2 for side in job.window)),
        columns=aligned_zeros((*boxes.shape[:2], program.words, levels.array.shape[2] // LANES * LANES), word),
        across=np.zeros((len(boxes), program.words, levels.cells[2] + SLACK), word),
        counts=counts,
        first_bin=placed.first_bin,
        first_bands=np.array(placed.first_bands),
        maps=maps,
        **tables,
    )


@traced
def _sweep(settings: Sweep, **arguments: Array) -> None:
    _Tile(settings, **arguments).sweep()


class _Tile:
    levels: Array
    boxes: Array  # see `Levels.boxes`
    geometry: Array  # the tile's cells, the step, and the tile's corner in the maps
    centre: Value  # from a window's corner
    columns: Array  # (group, member, word, x): the running sums down each column of pairs, through the window's slices
    across: Array  # (group, word, cell): their sums across each window, unless they are added directly
    counts: Array  # (group, slot, z, y, x)
    first_bin: Value
    first_bands: Array
    maps: Array
    weights: Array
    xlogx_table: Array

    def __init__(self, settings: Sweep, **arguments: Array) -> None:
        vars(self).update(arguments)
        self.settings, self.program, self.words = settings, settings.program, range(settings.program.words)
        self.cells, self.step, self.corner = (self.geometry[row].fields(3) for row in range(3))
        self.groups, self.members = self.boxes.shape[:2]

    def sweep(self) -> None:
        for z in loop(self.cells[0]):
            for y in loop(self.cells[1]):
                for group in loop(self.groups):
                    for member in loop(self.members):
                        self._move_down(z, y, group, member)
                        if not self.settings.adds_directly:
                            self._run_across(group, member)
                for x in loop(0, self.cells[2], LANES):
                    self._write_cells(z, y, x)

    def _move_down(self, z: Value, y: Value, group: Value, member: Value) -> None:
        """A face of pairs enters the column sums, and a face leaves."""
        first, second, depth, height, width = self.boxes[group, member].fields(5)
        columns, span = self.columns[group, member].by(LANES), (self.cells[2] - 1) * self.step[2] + width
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
        top, is_valid = self.program.window.top_level, (i | j | unless_negative) >= 0
        inputs = {"i": i & top, "j": j & top, "offset": member, "first_bin": self.first_bin}
        terms = evaluate(self.program, self.program.terms, **inputs, weights=Weights(self.weights, top + 1))
        return [select(is_valid, term, 0) for term in terms]

    def _run_across(self, group: Value, member: Value) -> None:
        columns, across, width = self.columns[group, member], self.across[group], self.boxes[group, member, 4]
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

    def _features(self, group: Value, z: Value, y: Value, x: Value) -> tuple[list[Value], Value]:
        """A group's values, and whether it has pairs."""
        program, all_pairs = self.program, Variable(u32(0))
        sums = [Variable(self.across[group].by(LANES)[word, x]) for word in self.words]
        for member in loop(self.members):
            depth, height, width = self.boxes[group, member].fields(5)[2:]
            all_pairs += u32(depth * height * width)
            for column in loop(x, x + width) if self.settings.adds_directly else ():
                for word in self.words:
                    sums[word] += self.columns[group, member].by(LANES)[word, column]
        inputs: dict[str, Any] = {f"sum{word}": sums[word] for word in self.words}
        inputs |= {f"count{slot}": self.counts.by(LANES)[group, slot, z, y, x] for slot in range(program.slots)}
        pairs = eval(program.pairs, inputs | {"u32": u32})
        inputs |= {"pairs": pairs, "absent": all_pairs - pairs, "xlogx_table": self.xlogx_table}
        return evaluate(program, program.formulas, **inputs), pairs > 0

    def _write_cells(self, z: Value, y: Value, x: Value) -> None:
        combine, real = self.settings.combine, f"f{self.program.real_bits // 8}"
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
        if self.settings.has_centres:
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
