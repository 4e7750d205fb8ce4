"""Sliding histograms. They keep Σ count², Σ count · ln count and the greatest count as pairs enter and leave.

A bin has a kind, which is how much a pair adds to its entry in the matrix: 0 for the bin of invalid pairs,
2 on the diagonal of a symmetric matrix, and otherwise 1.
"""

from typing import NamedTuple

import numpy as np

from .compiling import inline, kernel, row_inline, row_kernel
from .primitives import table_or_xlogx, u32, u64
from .sweep import STRIDE, changes

KEYS = ("ordered", "unordered", "sum", "difference", "first", "second")  # see `Pairs.keys`
_ORDERED, _UNORDERED, _SUM, _DIFFERENCE, _FIRST, _SECOND = range(len(KEYS))
_LEAVING, _ENTERING, _ALL_LEAVING = range(3)  # the first two as `changes` orders them


@kernel
def encode(levels: np.ndarray, dy: int, dx: int, key: int, level_bits: int, codes: np.ndarray) -> None:
    """The bin of each pair, by its top left corner. Bin 0 takes the invalid pairs."""
    height, width = levels.shape[0] - abs(dy), levels.shape[1] - abs(dx)
    code = codes.dtype.type
    for y in range(height):
        firsts, seconds = levels[y + max(-dy, 0)][max(-dx, 0) :], levels[y + max(dy, 0)][max(dx, 0) :]
        row = codes[y]
        for x in range(width):
            i, j = firsts[x], seconds[x]
            if key == _UNORDERED:
                value = code(max(i, j) << level_bits | min(i, j))
            elif key == _ORDERED:
                value = code(i << level_bits | j)
            elif key == _SUM:
                value = code(i + j)
            elif key == _DIFFERENCE:
                value = code(abs(i - j))
            else:
                value = code(i if key == _FIRST else j)
            row[x] = value + code(1) if (i | j) >= 0 else code(0)


@kernel
def renumber(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the codes that occur, where a bin for each possible one is too much. Gives (numbers, their codes)."""
    most = np.count_nonzero(codes) + 1
    bits = int(np.log2(most)) + 2
    table = np.full(1 << bits, -1, np.int32)
    numbers, found = np.empty(codes.size, np.uint32), np.empty(most, codes.dtype)
    count = 0
    for index, code in enumerate(codes):
        slot = (u64(code) * u64(0x9E3779B97F4A7C15)) >> u64(64 - bits)  # Fibonacci hashing
        while table[slot] >= 0 and found[table[slot]] != code:
            slot = (slot + u64(1)) & u64(table.size - 1)
        if table[slot] < 0:
            table[slot], found[count] = count, code
            count += 1
        numbers[index] = table[slot]
    return numbers, found[:count]


@inline
def gain_of(count: int, kind: int, mirrored: bool, xlogx_table: np.ndarray, log_scale: float) -> tuple[int, int]:
    """How Σ entry² and Σ entry · ln entry grow when a bin goes from `count` to `count + 1` pairs."""
    before, after = kind * count, kind * (count + 1)
    entries = 2 if mirrored and kind == 1 else 1
    logs = table_or_xlogx(xlogx_table, after, log_scale) - table_or_xlogx(xlogx_table, before, log_scale)
    return entries * (after * after - before * before), entries * int(np.int64(logs))


class SlidingHistogram(NamedTuple):
    """Several planes of codes that feed one histogram, and its counters, which start at zero."""

    codes: np.ndarray  # (plane, row, column)
    grids: np.ndarray  # the rows and columns of each plane that a window holds
    kinds: np.ndarray
    mirrored: bool
    xlogx_table: np.ndarray
    log_scale: float
    counters: np.ndarray
    # reached[e] is the number of bins that passed through the entry e on their way up. Empty unless the peak is wanted.
    reached: np.ndarray


Totals = tuple[int, int, int]  # squares, logs, and the peak or more


@row_kernel
def slide(
    histogram: SlidingHistogram, step: tuple[int, int], slots: np.ndarray, width: int, counts: np.ndarray
) -> None:
    """For any step, wide totals and the peak. `slots` holds the (start, stop) of each total's slots."""
    for y in range(len(counts)):
        totals = (0, 0, 0)
        for x in range(width):
            totals = _move(histogram, y * step[0], x, step[1], totals, _LEAVING)
            squares, logs, peak = _move(histogram, y * step[0], x, step[1], totals, _ENTERING)
            while peak > 0 and histogram.reached[peak] == 0:
                peak -= 1
            totals = squares, logs, peak
            for index, total in enumerate(totals):
                for slot in range(slots[index, 0], slots[index, 1]):
                    counts[y, slot * STRIDE + x] = u32(total >> 32 * (slot - slots[index, 0]))
        _move(histogram, y * step[0], width - 1, step[1], totals, _ALL_LEAVING)


@row_inline
def _move(histogram: SlidingHistogram, top: int, cell: int, step: int, totals: Totals, which: int) -> Totals:
    """Count the columns that leave or enter on the way to `cell`, or empty its window."""
    for plane in range(len(histogram.grids)):
        rows, columns = histogram.grids[plane, 0], histogram.grids[plane, 1]
        whole_window = cell * step, cell * step + columns
        start, stop = whole_window if which == _ALL_LEAVING else changes(cell, step, columns)[which]
        for column in range(start, stop):
            for row in range(top, top + rows):
                code = histogram.codes[u64(plane), u64(row), u64(column)]
                totals = _count(histogram, code, 1 if which == _ENTERING else -1, totals)
    return totals


@row_inline
def _count(histogram: SlidingHistogram, code: int, sign: int, totals: Totals) -> Totals:
    squares, logs, peak = totals
    without = histogram.counters[code] + min(sign, 0)  # the bin's count without this pair
    histogram.counters[code] += sign
    kind = int(np.int64(histogram.kinds[code]))
    more_squares, more_logs = gain_of(without, kind, histogram.mirrored, histogram.xlogx_table, histogram.log_scale)
    if histogram.reached.size:
        entry = kind * (without + 1)
        histogram.reached[u64(entry)] += sign
        peak = max(peak, entry)
    return squares + sign * more_squares, logs + sign * more_logs, peak
