"""The kernels of region tables. `backends/regions/kernels.py` says what each gives."""

from typing import Any

import numpy as np

from texturegpu.backends.regions.kernels import LEVEL_BITS, TOTALS, Grid, Matrices
from texturegpu.compiler.program import Program
from texturegpu.features.segments import Arrays
from .compiling import compiled, traced
from .pairs import SLACK
from .primitives import LANES, evaluate, i32, i64, u32, u64
from .tally import Table, Totals
from .tracing import Array, Variable, loop
from .vectors import Value, cast, lane_numbers, maximum, select

_LEVEL = 2**LEVEL_BITS - 1
_RECENT_ITEMS = 2**16


class CpuKernels:
    arrays = Arrays(np, lambda reduction, values, starts: getattr(np, reduction).reduceat(values, starts[:-1]))

    def pair_ends(self, grid: Grid, step: int) -> Any:
        return _pair_ends(grid.codes.ravel(), grid.places, step, np.empty_like(grid.levels))

    def run_lengths(self, grid: Grid, step: int) -> Any:
        return _run_lengths(grid.codes.ravel(), grid.places, step, np.empty_like(grid.levels))

    def neighbours(self, grid: Grid, steps: list[int]) -> tuple[Any, Any]:
        alike, distances = np.empty_like(grid.levels), np.empty(len(grid.levels))
        _neighbours(grid.codes.ravel(), grid.places, np.array(steps), alike, distances)
        return alike, distances

    def zones(self, grid: Grid, steps: list[int]) -> Any:
        from skimage.measure import label

        # As one tall plane, whose margins keep the slices apart.
        codes = grid.codes if len(steps) > 8 else grid.codes.reshape(-1, grid.codes.shape[2])
        return label(codes).ravel()[grid.places]

    def depths(self, grid: Grid, axes: range) -> Any:
        depths = np.full(grid.codes.size, 2**30, np.int32)
        for axis in axes:
            _deepen(grid.codes.ravel(), grid.codes.strides[axis] // 8, depths)
        return depths

    def add_items(self, program: Program, matrices: Matrices, levels: Any, seconds: Any, offset: int) -> None:
        items, repeats = (np.empty(len(levels) + SLACK, dtype) for dtype in (np.int64, np.uint32))
        starts, recent = np.zeros_like(matrices.segments.starts), np.full(_RECENT_ITEMS, -1, np.int32)
        _gather_repeats(levels, seconds, matrices.segments.starts, recent, items, repeats, starts)
        arguments = {name: value for name, value in matrices._asdict().items() if name != "segments"}
        tables = {"starts": starts, "offset": offset, "xlogx_table": program.xlogx_table()}
        _add_items(program, items=items, repeats=repeats, **tables, **arguments)

    def features(self, program: Program, matrices: Matrices) -> Any:
        count, padded = len(matrices.segments), matrices.totals.shape[1]
        values, pixels = np.empty((len(program.formulas.results), padded)), np.resize(matrices.segments.sizes, padded)
        _features(program, totals=matrices.totals, pixels=pixels, xlogx_table=program.xlogx_table(), values=values)
        return values[:, :count]


@compiled
def _pair_ends(codes: np.ndarray, places: np.ndarray, step: int, seconds: np.ndarray) -> np.ndarray:
    for index in range(len(places)):
        other = codes[np.uint64(places[index] + step)]
        seconds[index] = (other & _LEVEL) * (other ^ codes[np.uint64(places[index])] <= _LEVEL)
    return seconds


@compiled
def _run_lengths(codes: np.ndarray, places: np.ndarray, step: int, seconds: np.ndarray) -> np.ndarray:
    for index in range(len(places)):
        place, length = places[index], 0
        if codes[place - step] != codes[place]:
            length = 1
            while codes[place + length * step] == codes[place]:
                length += 1
        seconds[index] = length
    return seconds


@compiled
def _neighbours(
    codes: np.ndarray, places: np.ndarray, steps: np.ndarray, alike: np.ndarray, distances: np.ndarray
) -> None:
    for index in range(len(places)):
        own, same, count, total = codes[places[index]], 1, 0, 0
        for step in steps:
            other = codes[np.uint64(places[index] + step)]
            counts = (other ^ own <= _LEVEL) & (other & _LEVEL != 0)
            same, count, total = same + (other == own), count + counts, total + (other - own) * counts
        alike[index], distances[index] = same, abs(total) / count if count else -1.0


@compiled
def _deepen(codes: np.ndarray, step: int, depths: np.ndarray) -> None:
    """Forward and back along one axis. The margins keep its lines apart."""
    for first, stop, turn in (step, len(codes), 1), (len(codes) - 1 - step, -1, -1):
        for place in range(first, stop, turn):
            before = place - step * turn
            depths[place] = min(depths[place], depths[before] * (codes[before] ^ codes[place] <= _LEVEL) + 1)


@compiled
def _gather_repeats(
    levels: np.ndarray,
    seconds: np.ndarray,
    segments: np.ndarray,
    recent: np.ndarray,
    items: np.ndarray,
    repeats: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Lists each segment's items as (i << 32 | j + 1, how often), mostly just once. No branch depends on the data."""
    end = 0
    for segment in range(len(segments) - 1):
        first = end
        for index in range(np.uint64(segments[segment]), np.uint64(segments[segment + 1])):
            level, second = np.int64(levels[index]), np.int64(seconds[index])
            item, slot = level << 32 | second, np.uint64(level * 257 + second & _RECENT_ITEMS - 1)
            seen = recent[slot]
            is_known = (seen >= first) & (items[np.uint64(max(seen, 0))] == item)
            at = np.uint64(end + (seen - end) * is_known)
            items[at], repeats[at], recent[slot] = item, repeats[at] * is_known + (second > 0), at
            end += not is_known
        starts[segment + 1] = end


@traced
def _add_items(
    program: Program,
    *,
    items: Array,
    repeats: Array,
    starts: Array,
    offset: Value,
    xlogx_table: Array,
    level_counts: Array,
    first_bin: Value,
    side: Value,
    bins: Array,
    slots: Array,
    counts: Array,
    keys: Array,
    totals: Array,
) -> None:
    def parts(item: Value) -> tuple[Value, Value]:
        return item >> 32, maximum(item & 2**32 - 1, 1) - 1

    for segment in loop(level_counts.shape[0]):
        first, stop = starts[segment], starts[segment + 1]
        sums = [Variable(u64(0, lanes=LANES)) for _ in range(program.words)]
        for at in loop(first, stop, LANES):
            is_own = lane_numbers(LANES, np.int64) < stop - at
            i, j = map(i32, parts(select(is_own, items.by(LANES)[at], 0)))
            inputs = {"i": i, "j": j, "offset": offset, "first_bin": first_bin, "levels": level_counts[segment]}
            for total, term in zip(sums, evaluate(program, program.terms, **inputs), strict=True):
                total += u64(term) * u64(select(is_own, repeats.by(LANES)[at], 0))
        for word, total in enumerate(sums):
            totals[word, segment] += total.sum()

        histograms = []
        for number, counting in enumerate(program.countings):
            start, end = (slots[segment * len(program.countings) + number + more] for more in (0, 1))
            table = Table(counts, keys, start, end - start, end - start < bins[number])
            histograms.append(Totals(program, counting, table, side, xlogx_table))
        for at in loop(first, stop):
            for histogram in histograms:
                histogram.add(*parts(items[at]), i64(repeats[at]))
        for number, histogram in enumerate(histograms):
            row = program.words + len(TOTALS) * number
            totals[row, segment] += u64(histogram.squares)
            totals[row + 1, segment] += u64(histogram.logs)
            totals[row + 2, segment] = maximum(totals[row + 2, segment], u64(histogram.peak))


@traced
def _features(program: Program, *, totals: Array, pixels: Array, xlogx_table: Array, values: Array) -> None:
    for at in loop(0, totals.shape[1] - LANES, LANES):
        inputs: dict[str, Any] = {f"sum{word}": totals.by(LANES)[word, at] for word in range(program.words)}
        places = [getattr(counting, total) for counting in program.countings for total in TOTALS]
        for row, place in enumerate(places, program.words):
            inputs |= {f"count{slot}": u32(totals.by(LANES)[row, at] >> 32 * half) for half, slot in enumerate(place)}
        pairs = eval(program.pairs, inputs | {"u32": u32})
        inputs |= {"pairs": pairs, "absent": cast(0, np.uint32), "pixels": pixels.by(LANES)[at]}
        for feature, value in enumerate(evaluate(program, program.formulas, **inputs, xlogx_table=xlogx_table)):
            values.by(LANES)[feature, at] = select(pairs > 0, value, np.nan)
