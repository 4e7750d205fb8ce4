"""Box sums of the pair terms, row by row, and the features from them."""

import math
from typing import Any

from texturegpu.compiler.jobs import PlacedJob
from .bands import Bands
from .compiling import traced
from .pairs import SLACK, TileLevels, aligned_zeros, first_entering
from .primitives import LANES, Weights, evaluate, i32, u32
from .tracing import Array, Variable, loop, when
from .vectors import Value, cast, minimum, select

_MOST_ADDED_DIRECTLY = 40  # columns; vector additions beat a running sum up to about here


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
