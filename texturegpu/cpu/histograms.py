"""Sliding histograms. They keep Σ count², Σ count · ln count and the greatest count as pairs enter and leave.

A bin has a kind, which is how much a pair adds to its entry in the matrix: 0 for the bin of invalid pairs,
2 on the diagonal of a symmetric matrix, and otherwise 1.
"""

import numpy as np

from texturegpu.cpu.primitives import inline, kernel, table_or_xlogx, u32, u64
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
def _gain(count: int, kind: int, mirrored: bool, xlogx_table: np.ndarray, log_scale: float) -> tuple[int, int]:
    """How Σ entry² and Σ entry · ln entry grow when a bin goes from `count` to `count + 1` pairs."""
    before, after = kind * count, kind * (count + 1)
    entries = 2 if mirrored and kind == 1 else 1
    logs = table_or_xlogx(xlogx_table, after, log_scale) - table_or_xlogx(xlogx_table, before, log_scale)
    return entries * (after * after - before * before), entries * int(np.int64(logs))


@kernel
def packed_gains(
    most: int, mirrored: bool, xlogx_table: np.ndarray, log_scale: float, squares_shift: int, with_logs: bool
) -> np.ndarray:
    """The gains by (kind, count) for `slide_by_one`, with both totals in one word. A shift of 64 leaves out squares."""
    gains = np.zeros((3, most + 1), np.uint64)
    for kind in (1, 2) if mirrored else (1, 1):
        for count in range(most):
            squares, logs = _gain(count, kind, mirrored, xlogx_table, log_scale)
            gains[kind, count] = (squares << squares_shift if squares_shift < 64 else 0) + (logs if with_logs else 0)
    return gains


@kernel
def slide_by_one(
    codes: np.ndarray,
    kinds: np.ndarray,
    grid: tuple[int, int],
    gains: np.ndarray,
    slots: tuple[int, int],
    width: int,
    counts: np.ndarray,
) -> None:
    """The common case: one offset, step 1, and totals that fit one word, whose halves go to `slots` (-1: nowhere).

    A counter starts at its kind's row of `gains`, so it is its own index there. Two rows of windows slide together:
    they share their codes, and each one's wait for a counter hides the other's.
    """
    rows, columns = grid
    gain, code, stride = gains.ravel(), codes.ravel(), u64(codes.shape[1])
    upper = (kinds * gains.shape[1]).astype(np.uint16)
    lower = upper.copy()
    totals = np.empty((2, width), np.uint64)
    for y in range(0, len(counts), 2):
        top, below = u64(y) * stride, u64(rows) * stride
        upper_total = lower_total = u64(0)
        for x in range(width + columns - 1):
            at = top + u64(x)
            upper_total += _enter(upper, code[at], gain)
            lower_total += _enter(lower, code[at + below], gain)
            for _ in range(rows - 1):
                at += stride
                shared = code[at]
                upper_total += _enter(upper, shared, gain)
                lower_total += _enter(lower, shared, gain)
            if x < columns - 1:
                continue
            cell = u64(x - columns + 1)
            totals[0, cell], totals[1, cell] = upper_total, lower_total
            at = top + cell
            upper_total -= _leave(upper, code[at], gain)
            lower_total -= _leave(lower, code[at + below], gain)
            for _ in range(rows - 1):
                at += stride
                shared = code[at]
                upper_total -= _leave(upper, shared, gain)
                lower_total -= _leave(lower, shared, gain)
        for row in range(rows):
            for x in range(width, width + columns - 1):
                upper[codes[y + row, x]] -= 1
                lower[codes[y + row + 1, x]] -= 1
        for row in range(min(2, len(counts) - y)):
            for half, slot in enumerate(slots):
                if slot >= 0:
                    source, target = totals[row], counts[y + row][slot * STRIDE :]
                    for x in range(width):
                        target[x] = u32(source[x] >> u64(32 * half))


@inline
def _enter(counters: np.ndarray, code: int, gain: np.ndarray) -> int:
    count = counters[code]
    counters[code] = count + np.uint16(1)
    return gain[count]


@inline
def _leave(counters: np.ndarray, code: int, gain: np.ndarray) -> int:
    count = u64(counters[code]) - u64(1)
    counters[code] = count
    return gain[count]


@kernel
def slide(
    codes: np.ndarray,
    kinds: np.ndarray,
    grids: np.ndarray,
    step: tuple[int, int],
    mirrored: bool,
    xlogx_table: np.ndarray,
    log_scale: float,
    slots: np.ndarray,
    width: int,
    counts: np.ndarray,
) -> None:
    """Any case: several planes of codes in one histogram, any step, wide totals and the peak.

    `slots` holds the (start, stop) of the slots of the squares, the logs and the peak.
    """
    histogram = np.zeros(kinds.size, np.int32)
    with_peak = slots[2, 1] > slots[2, 0]
    # reached[e] is the number of bins that have passed through the entry e on their way up to where they are.
    reached = np.zeros(2 * (grids[:, 0] * grids[:, 1]).sum() + 1 if with_peak else 0, np.int32)
    for y in range(len(counts)):
        squares = logs = peak = 0
        for x in range(width + 1):  # the last turn only empties the histogram
            for sign in (-1, 1):
                for plane, (rows, columns) in enumerate(grids):
                    leaving, entering = changes(x, step[1], columns)
                    if x == width:
                        leaving, entering = (leaving[0], leaving[0] + columns), (0, 0)
                    start, stop = leaving if sign < 0 else entering
                    for column in range(start, stop):
                        for row in range(y * step[0], y * step[0] + rows):
                            code = codes[u64(plane), u64(row), u64(column)]
                            count, kind = histogram[code] - (sign < 0), int(np.int64(kinds[code]))
                            histogram[code] += sign
                            more_squares, more_logs = _gain(count, kind, mirrored, xlogx_table, log_scale)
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
