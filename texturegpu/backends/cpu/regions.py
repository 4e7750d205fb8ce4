"""The kernels of region tables. `backends/regions/kernels.py` says what each gives."""

from functools import partial
from typing import Any

import numpy as np

from texturegpu.backends.regions.kernels import LEVEL_BITS, TOTALS, Grid, Matrices
from texturegpu.backends.regions.segments import Arrays
from texturegpu.compiler.program import XLOGX_TABLE_SIZE, Program
from .compiling import compiled, traced
from .pairs import SLACK
from .primitives import LANES, evaluate, f64, i32, i64, u32, u64
from .tally import Table, Totals
from .tracing import Array, Value, Variable, as_long_as, cast, lane_numbers, loop, maximum, minimum, select

_LEVEL = 2**LEVEL_BITS - 1
_GATHERED_ITEMS = 2**17
_WIDE = LANES // 2  # lanes of 64 bits


class CpuKernels:
    arrays = Arrays(np, lambda reduction, values, starts: getattr(np, reduction).reduceat(values, starts[:-1]))

    def pair_ends(self, grid: Grid, step: int) -> Any:
        return _pair_ends(grid.codes.ravel(), grid.places, step, np.empty_like(grid.levels))

    def run_lengths(self, grid: Grid, step: int) -> Any:
        return _run_lengths(grid.codes.ravel(), grid.places, abs(step), np.empty_like(grid.levels))

    def neighbours(self, grid: Grid, steps: list[int]) -> tuple[Any, Any]:
        count = len(grid.places)
        codes = np.pad(grid.codes.ravel(), (0, SLACK))
        alike, distances = np.empty(count + SLACK, np.int32), np.empty(count + SLACK)
        _neighbours(codes=codes, places=grid.places, steps=np.array(steps), alike=alike, distances=distances)
        return alike[:count], distances[:count]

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

    def add_items(self, program: Program, matrices: Matrices, levels: Any, columns: Any, offset: int) -> None:
        items, repeats = (np.empty(len(levels) + SLACK, dtype) for dtype in (np.int64, np.uint32))
        starts = np.zeros_like(matrices.segments.starts)
        side = min(_GATHERED_ITEMS // int(matrices.level_counts.max()), matrices.side + 2)
        _gather_repeats(levels, columns, matrices.segments.starts, side, items, repeats, starts)
        most_count = 2 * int(matrices.segments.sizes.max()) * (offset + 1)
        is_plain = most_count < XLOGX_TABLE_SIZE and len(matrices.keys) == 1
        arguments = matrices._asdict() | {"segments": starts, "offset": offset, "xlogx_table": program.xlogx_table()}
        _add_items(program, is_plain, items=items, repeats=repeats, **arguments)

    def features(self, program: Program, matrices: Matrices) -> Any:
        count, padded = len(matrices.segments), matrices.totals.shape[1]
        values = np.empty((len(program.formulas.results), padded))
        pixels = np.resize(matrices.segments.sizes, padded)
        _features(program, totals=matrices.totals, pixels=pixels, xlogx_table=program.xlogx_table(), values=values)
        return values[:, :count]


# The loops choose by masks and products, since a branch on the levels of a texture is mispredicted half the time.
@compiled
def _pair_ends(codes: np.ndarray, places: np.ndarray, step: int, columns: np.ndarray) -> np.ndarray:
    for index in range(len(places)):
        other = codes[np.uint64(places[index] + step)]
        columns[index] = (other & _LEVEL) * (other ^ codes[np.uint64(places[index])] <= _LEVEL)
    return columns


@compiled
def _run_lengths(codes: np.ndarray, places: np.ndarray, step: int, columns: np.ndarray) -> np.ndarray:
    """Store each run's length at its last pixel, since the list comes to its others first. The step is above 0."""
    lengths = np.empty(len(codes), np.int32)
    for index in range(len(places)):
        before, own, after = np.uint64(places[index] - step), np.uint64(places[index]), np.uint64(places[index] + step)
        lengths[own] = length = (lengths[before] & -np.int32(codes[before] == codes[own])) + 1
        columns[index] = length & -np.int32(codes[after] != codes[own])
    return columns


@traced
def _neighbours(*, codes: Array, places: Array, steps: Array, alike: Array, distances: Array) -> None:
    """Scan a vector of the box at a time. Its lanes are the next listed pixels, up to the end of their row."""
    index, last = Variable(i64(0)), places.shape[0] - 1
    for _ in as_long_as(partial(index.__le__, last)):
        place = places[index]
        own = codes.by(_WIDE)[place]
        same, count, total = (Variable(i64(0, lanes=_WIDE)) for _ in range(3))
        for near in loop(steps.shape[0]):
            other = codes.by(_WIDE)[place + steps[near]]
            counts = (other >> LEVEL_BITS == own >> LEVEL_BITS) & (other & _LEVEL != 0)
            same += i64(other == own)
            count += i64(counts)
            total += select(counts, other - own, 0)
        alike.by(_WIDE)[index] = same + 1
        distances.by(_WIDE)[index] = select(count > 0, f64(abs(total)) / f64(count), -1)
        goes_on, first = Variable(cast(1, bool)), index + 0
        for lane in range(_WIDE):
            index += i64(goes_on.set(goes_on & (places[minimum(first + lane, last)] == place + lane)))


@compiled
def _deepen(codes: np.ndarray, step: int, depths: np.ndarray) -> None:
    """Lower the depths by a pass forward and a pass back along one axis. The margins keep its lines apart."""
    for first, stop, turn in (step, len(codes), 1), (len(codes) - 1 - step, -1, -1):
        for place in range(first, stop, turn):
            own, before = np.uint64(place), np.uint64(place - step * turn)
            depths[own] = min(depths[own], (depths[before] & -np.int32(codes[before] ^ codes[own] <= _LEVEL)) + 1)


@compiled
def _gather_repeats(levels: Any, columns: Any, segments: Any, side: int, items: Any, repeats: Any, starts: Any) -> None:
    """List each segment's items as (i << 32 | j + 1, how often): just once, where j + 2 is under `side`."""
    counts = np.zeros(_GATHERED_ITEMS, np.uint32)
    is_new = np.empty(len(levels), np.bool_)
    end = np.uint64(0)
    slots = repeats  # a slot is read before its place is used again
    for index in range(len(levels)):  # slot 0 stays empty, so its items are listed each time
        slots[index] = levels[index] * side + columns[index] + 1 if columns[index] < side - 1 else 0
    for segment in range(len(segments) - 1):
        first = listed = end
        start, stop = np.uint64(segments[segment]), np.uint64(segments[segment + 1])
        # Two loops: in one, each count could wait until the last had told where the next item goes.
        for index in range(start, stop):
            slot = slots[index]
            before = counts[slot]
            counts[slot] = before + 1
            counts[0] = 0
            is_new[index] = before == 0
        for index in range(start, stop):
            items[listed] = index
            listed += np.uint64(is_new[index])
        for at in range(first, listed):
            pixel = np.uint64(items[at])
            slot = slots[pixel]
            items[end] = np.int64(levels[pixel]) << 32 | columns[pixel]
            repeats[end] = max(counts[slot], 1)
            counts[slot] = 0
            end += np.uint64(columns[pixel] > 0)
        starts[segment + 1] = end


@traced
def _add_items(
    program: Program, is_plain: bool, *, items: Array, repeats: Array, offset: Value, xlogx_table: Array, **fields: Any
) -> None:
    """Add the items to the `Matrices` of these fields. `is_plain`, with no hashing or large count, halves the work."""
    starts, level_counts, first_bin, side, bins, slots, counts, keys, totals = map(fields.pop, Matrices._fields)

    def parts(item: Value) -> tuple[Value, Value]:
        return item >> 32, (item & 2**32 - 1) - 1

    for segment in loop(level_counts.shape[0]):
        first, stop = starts[segment], starts[segment + 1]
        sums = [Variable(u64(0, lanes=_WIDE)) for _ in range(program.words)]
        for at in loop(first, stop, _WIDE):
            is_own = lane_numbers(_WIDE, np.int64) < stop - at
            i, j = map(i32, parts(select(is_own, items.by(_WIDE)[at], 1)))
            inputs = {"i": i, "j": j, "offset": offset, "first_bin": first_bin, "levels": level_counts[segment]}
            for total, term in zip(sums, evaluate(program, program.terms, _WIDE, **inputs), strict=True):
                total += u64(term) * u64(select(is_own, repeats.by(_WIDE)[at], 0))
        for word, total in enumerate(sums):
            totals[word, segment] += total.sum()

        histograms = []
        for number, counting in enumerate(program.countings):
            start, end = (slots[segment * len(program.countings) + number + more] for more in (0, 1))
            table = Table(counts, keys, start, end - start, not is_plain and end - start < bins[number], is_plain)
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
