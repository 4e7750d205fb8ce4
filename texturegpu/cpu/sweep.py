"""Box sums of the pair terms, row by row, and the features from them."""

from typing import Any

import numpy as np

from texturegpu.cpu.primitives import kernel, u64

MOST_COLUMNS = 512  # of cells in a tile
# Row buffers are flat, with this fixed distance between rows, so that the compiler sees that they do not overlap.
STRIDE = MOST_COLUMNS + 16
COMBINES = ("none", "mean", "max", "min", "range")
_NONE, _MEAN, _MAX, _MIN, _RANGE = range(5)


@kernel
def sweep(
    add_terms: Any,
    evaluate: Any,
    levels: np.ndarray,
    groups: np.ndarray,
    window: tuple[int, int],
    step: tuple[int, int],
    first_bin: int,
    weights: np.ndarray,
    xlogx_table: np.ndarray,
    counts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    combine: int,
    first_bands: np.ndarray,
    out: np.ndarray,
    corner: tuple[int, int, int, int],
) -> None:
    """Write the cells out[:, top:bottom, left:right], where corner = (top, bottom, left, right).

    `levels` starts at the first cell's window. `groups` is (group, member, 2) offsets, and `counts` is
    (group, row, slot · STRIDE). `columns`, (group, member, word, x), is zero and gets the running column sums;
    `values` is room for one row of each feature.
    """
    top, bottom, left, right = corner
    width = right - left
    sums = np.empty(columns.shape[2] * STRIDE, columns.dtype)
    pairs, used = np.empty(width, np.int32), np.empty(width, np.int32)
    upper, lower = np.empty((2, first_bands.size, width), values.dtype)
    for row in range(bottom - top):
        used[:] = 0
        for group in range(len(groups)):
            for member in range(groups.shape[1]):
                dy, dx = groups[group, member]
                column_sums = columns[group, member]
                leaving, entering = changes(row, step[0], window[0] - abs(dy))
                span = levels.shape[1] - abs(dx)
                for sign, (start, stop) in ((-1, leaving), (1, entering)):
                    for y in range(start, stop):
                        firsts = levels[y + max(-dy, 0)][max(-dx, 0) :][:span]
                        seconds = levels[y + max(dy, 0)][max(dx, 0) :][:span]
                        add_terms(firsts, seconds, member, first_bin, weights, columns.dtype.type(sign), column_sums)
                for word in range(len(column_sums)):
                    totals = sums[word * STRIDE :][:width]
                    _sum_along_row(column_sums[word], window[1] - abs(dx), step[1], member > 0, totals)
            evaluate(sums, counts[group, row], xlogx_table, width, pairs, values)
            for feature, band in enumerate(first_bands):
                result = values[feature * STRIDE :][:width]
                if combine == _NONE:
                    _copy_where(pairs, result, out[band + group, top + row][left:right])
                else:
                    _fold(combine, group == 0, pairs, result, upper[feature], lower[feature])
            for x in range(width):
                used[x] += pairs[x] > 0
        if combine != _NONE:
            for feature, band in enumerate(first_bands):
                _finish(combine, used, upper[feature], lower[feature])
                _copy_where(used, upper[feature], out[band, top + row][left:right])


@kernel
def changes(cell: int, step: int, length: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The (start, stop) of what leaves a window of this length, and of what enters it, on the way to `cell`."""
    start = cell * step
    if cell == 0:
        return (0, 0), (0, length)
    before = start - step
    return (before, min(before + length, start)), (max(before + length, start), start + length)


@kernel
def _sum_along_row(columns: np.ndarray, length: int, step: int, add: bool, totals: np.ndarray) -> None:
    if not add:
        totals[:] = 0
    if step == 1:
        running = columns[: length - 1].sum()
        ahead = columns[length - 1 :]
        for x in range(totals.size):
            running += ahead[x]
            totals[x] += running
            running -= columns[x]
    else:
        running = u64(0)
        for x in range(totals.size):
            (start, stop), (first, last) = changes(x, step, length)
            running += columns[first:last].sum() - columns[start:stop].sum()
            totals[x] += running


@kernel
def _fold(
    combine: int, first: bool, pairs: np.ndarray, values: np.ndarray, upper: np.ndarray, lower: np.ndarray
) -> None:
    """Take one group into the running sum or maximum (`upper`) and minimum (`lower`), where it has pairs."""
    real = values.dtype.type
    if combine == _MEAN:
        for x in range(values.size):
            so_far, value = upper[x], values[x]
            upper[x] = (real(0) if first else so_far) + (value if pairs[x] > 0 else real(0))
        return
    if first:
        upper[:], lower[:] = -np.inf, np.inf
    for x in range(values.size):
        most, least, value = upper[x], lower[x], values[x]
        upper[x] = value if (pairs[x] > 0) & (value > most) else most
        lower[x] = value if (pairs[x] > 0) & (value < least) else least


@kernel
def _finish(combine: int, used: np.ndarray, upper: np.ndarray, lower: np.ndarray) -> None:
    """Leave the combined value in `upper`."""
    for x in range(used.size):
        if combine == _MEAN:
            upper[x] /= upper.dtype.type(used[x])
        elif combine == _MIN:
            upper[x] = lower[x]
        elif combine == _RANGE:
            upper[x] -= lower[x]


@kernel
def _copy_where(present: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for x in range(out.size):
        value = np.float32(values[x])
        out[x] = value if present[x] > 0 else np.float32(np.nan)
