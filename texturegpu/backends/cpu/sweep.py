"""Box sums of the pair terms, row by row, and the features from them."""

from typing import Any, NamedTuple

import numpy as np

from .compiling import row_kernel
from .primitives import fmax, fmin, if_positive, u64

MOST_COLUMNS = 512  # of cells in a tile
# Row buffers are flat, with this fixed distance between rows, so that the compiler sees that they do not overlap.
STRIDE = MOST_COLUMNS + 16
_MOST_ADDED_DIRECTLY = 24  # columns; vector additions beat a running sum up to about here
COMBINES = ("none", "mean", "max", "min", "range")
_NONE, _MEAN, _MAX, _MIN, _RANGE = range(5)


class Inputs(NamedTuple):
    levels: np.ndarray  # starts at the first cell's window
    groups: np.ndarray  # (group, member, 2) offsets
    window: tuple[int, ...]
    step: tuple[int, ...]
    first_bin: int
    weights: np.ndarray
    xlogx_table: np.ndarray


class Outputs(NamedTuple):
    maps: np.ndarray  # (band, row, column)
    first_bands: np.ndarray
    combine: int
    top: int  # of the tile in `maps`
    left: int


class Scratch(NamedTuple):
    """All but the running column sums hold one row of cells."""

    columns: np.ndarray  # (group, member, word, x)
    sums: np.ndarray  # word · STRIDE
    values: np.ndarray  # feature · STRIDE
    pairs: np.ndarray
    used: np.ndarray  # how many groups have pairs
    upper: np.ndarray  # (feature, x): the sum or the maximum over the groups
    lower: np.ndarray  # the minimum

    @classmethod
    def allocate(cls, inputs: Inputs, width: int, words: int, word: Any, features: int, real: Any) -> "Scratch":
        columns = np.zeros((*inputs.groups.shape[:2], words, inputs.levels.shape[1]), word)
        rows = np.empty(words * STRIDE, word), np.empty(features * STRIDE, real)
        return cls(columns, *rows, *np.empty((2, width), np.int32), *np.empty((2, features, width), real))


@row_kernel
def sweep(
    add_terms: Any, evaluate: Any, inputs: Inputs, counts: np.ndarray, outputs: Outputs, scratch: Scratch
) -> None:
    """Write one tile. The two functions are from `codegen.py`, and `counts` is (group, row, slot · STRIDE)."""
    pairs, used, upper, lower = scratch.pairs, scratch.used, scratch.upper, scratch.lower
    width, combine = pairs.size, outputs.combine
    for row in range(counts.shape[1]):
        used.fill(0)
        upper.fill(0 if combine == _MEAN else np.nan)
        lower.fill(np.nan)
        for group in range(len(inputs.groups)):
            _sum_windows(add_terms, inputs, scratch, group, row)
            evaluate(scratch.sums, counts[group, row], inputs.xlogx_table, width, pairs, scratch.values)
            for feature, band in enumerate(outputs.first_bands):
                values = scratch.values[feature * STRIDE :][:width]
                if combine == _NONE:
                    _copy_where(pairs, values, outputs.maps[band + group, outputs.top + row][outputs.left :])
                else:
                    _fold(combine, pairs, values, upper[feature], lower[feature])
            for x in range(width):
                used[x] += pairs[x] > 0
        if combine != _NONE:
            for feature, band in enumerate(outputs.first_bands):
                _finish(combine, used, upper[feature], lower[feature])
                result = lower[feature] if combine == _MIN else upper[feature]
                _copy_where(used, result, outputs.maps[band, outputs.top + row][outputs.left :])


@row_kernel
def _sum_windows(add_terms: Any, inputs: Inputs, scratch: Scratch, group: int, row: int) -> None:
    """Move the group's column sums down to this row of cells, and add them up across each window."""
    levels, (height, width) = inputs.levels, inputs.window
    scratch.sums.fill(0)
    for member in range(inputs.groups.shape[1]):
        dy, dx = inputs.groups[group, member]
        columns = scratch.columns[group, member]
        leaving, entering = changes(row, inputs.step[0], height - abs(dy))
        span = levels.shape[1] - abs(dx)
        for sign, (start, stop) in ((-1, leaving), (1, entering)):
            for y in range(start, stop):
                firsts = levels[y + max(-dy, 0)][max(-dx, 0) :][:span]
                seconds = levels[y + max(dy, 0)][max(dx, 0) :][:span]
                add_terms(firsts, seconds, member, inputs.first_bin, inputs.weights, columns.dtype.type(sign), columns)
        for word in range(len(columns)):
            totals = scratch.sums[word * STRIDE :][: scratch.pairs.size]
            _add_along_row(columns[word], width - abs(dx), inputs.step[1], totals)


@row_kernel
def changes(cell: int, step: int, length: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The (start, stop) of what leaves a window of this length, and of what enters it, on the way to `cell`."""
    start = cell * step
    if cell == 0:
        return (0, 0), (0, length)
    before = start - step
    return (before, min(before + length, start)), (max(before + length, start), start + length)


@row_kernel
def _add_along_row(columns: np.ndarray, length: int, step: int, totals: np.ndarray) -> None:
    """Add to each total the `length` columns of its window."""
    if step == 1 and length <= _MOST_ADDED_DIRECTLY:
        for start in range(0, length - 2, 3):
            first, second, third = columns[start:], columns[start + 1 :], columns[start + 2 :]
            for x in range(totals.size):
                totals[x] += first[x] + second[x] + third[x]
        for start in range(length - length % 3, length):
            rest = columns[start:]
            for x in range(totals.size):
                totals[x] += rest[x]
    elif step == 1:
        running = columns[: length - 1].sum()
        ahead = columns[length - 1 :]
        for x in range(totals.size):
            running += ahead[x]
            totals[x] += running
            running -= columns[x]
    else:
        running = u64(0)
        for x in range(totals.size):
            (start, stop), (first_new, stop_new) = changes(x, step, length)
            running += columns[first_new:stop_new].sum() - columns[start:stop].sum()
            totals[x] += running


@row_kernel
def _fold(combine: int, pairs: np.ndarray, values: np.ndarray, upper: np.ndarray, lower: np.ndarray) -> None:
    """Take one group into the running sum or maximum (`upper`) and minimum (`lower`), where it has pairs."""
    if combine == _MEAN:
        for x in range(values.size):
            upper[x] += if_positive(pairs[x], values[x], values.dtype.type(0))
    else:
        for x in range(values.size):
            upper[x] = if_positive(pairs[x], fmax(upper[x], values[x]), upper[x])
            lower[x] = if_positive(pairs[x], fmin(lower[x], values[x]), lower[x])


@row_kernel
def _finish(combine: int, used: np.ndarray, upper: np.ndarray, lower: np.ndarray) -> None:
    if combine == _MEAN:
        for x in range(used.size):
            upper[x] /= upper.dtype.type(used[x])
    elif combine == _RANGE:
        for x in range(used.size):
            upper[x] -= lower[x]


@row_kernel
def _copy_where(present: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for x in range(present.size):
        out[x] = if_positive(present[x], np.float32(values[x]), np.float32(np.nan))
