"""Sliding histograms. They keep Σ count², Σ count · ln count and the greatest count as pairs enter and leave.

A bin has a kind, which is how much a pair adds to its entry in the matrix: 0 for the bin of invalid pairs,
2 on the diagonal of a symmetric matrix, and otherwise 1.
"""

import numpy as np

from texturegpu.cpu.primitives import inline, kernel, row_kernel, table_or_xlogx, u32, u64
from texturegpu.cpu.sweep import STRIDE, changes
from texturegpu.jobs import KEYS

_ORDERED, _UNORDERED, _SUM, _DIFFERENCE, _FIRST, _SECOND = range(len(KEYS))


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
    bits = int(np.log2(codes.size)) + 2
    table = np.full(1 << bits, -1, np.int32)
    numbers, found = np.empty(codes.size, np.uint32), np.empty(codes.size, codes.dtype)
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


@row_kernel
def slide(
    codes: np.ndarray,
    kinds: np.ndarray,
    grids: np.ndarray,
    step: tuple[int, int],
    mirrored: bool,
    xlogx_table: np.ndarray,
    log_scale: float,
    slots: np.ndarray,
    histogram: np.ndarray,
    reached: np.ndarray,
    width: int,
    counts: np.ndarray,
) -> None:
    """Any case: several planes of codes in one histogram, any step, wide totals and the peak.

    `slots` holds the (start, stop) of the slots of the squares, the logs and the peak. `histogram` starts at zero, as
    does `reached`, which is empty unless the peak is wanted: reached[e] is the number of bins that passed through the
    entry e on their way up to where they are.
    """
    with_peak = reached.size > 0
    for y in range(len(counts)):
        squares = logs = peak = 0
        for x in range(width + 1):  # the last turn only empties the histogram
            for sign in (-1, 1):
                for plane in range(len(grids)):
                    rows, columns = grids[plane, 0], grids[plane, 1]
                    leaving, entering = changes(x, step[1], columns)
                    if x == width:
                        leaving, entering = (leaving[0], leaving[0] + columns), (0, 0)
                    start, stop = leaving if sign < 0 else entering
                    for column in range(start, stop):
                        for row in range(y * step[0], y * step[0] + rows):
                            code = codes[u64(plane), u64(row), u64(column)]
                            count, kind = histogram[code] - (sign < 0), int(np.int64(kinds[code]))
                            histogram[code] += sign
                            more_squares, more_logs = gain_of(count, kind, mirrored, xlogx_table, log_scale)
                            squares += sign * more_squares
                            logs += sign * more_logs
                            if with_peak:
                                reached[u64(kind * (count + 1))] += sign
                                peak = max(peak, kind * (count + 1))
            if x < width:
                while peak > 0 and reached[peak] == 0:
                    peak -= 1
                for index, total in enumerate((squares, logs, peak)):
                    for slot in range(slots[index, 0], slots[index, 1]):
                        counts[y, slot * STRIDE + x] = u32(total >> 32 * (slot - slots[index, 0]))
