"""The quick histogram for the common case: one offset, step 1, and totals that fit one word.

Four windows, each a row below the last, slide along together. They hold mostly the same pairs, so a bin keeps their
four counters in one word and a pair changes all of them at once. A counter starts at its kind's row of the gains,
so it is its own index there.
"""

import numpy as np

from .compiling import kernel, row_inline
from .histograms import gain_of
from .primitives import u32, u64
from .sweep import STRIDE

WINDOWS = 4
MOST_PAIRS = 2**16 // 3 - 1  # a 16-bit counter indexes three rows of gains

Totals = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


@kernel
def packed_gains(
    most: int, mirrored: bool, xlogx_table: np.ndarray, log_scale: float, squares_shift: int, with_logs: bool
) -> np.ndarray:
    """The gains by (kind, count), with both totals in one word. A shift of 64 leaves out squares."""
    gains = np.zeros((3, most + 1), np.uint64)
    for kind in (1, 2) if mirrored else (1, 1):
        for count in range(most):
            squares, logs = gain_of(count, kind, mirrored, xlogx_table, log_scale)
            gains[kind, count] = (squares << squares_shift if squares_shift < 64 else 0) + (logs if with_logs else 0)
    return gains


@kernel
def slide_stacked(
    codes: np.ndarray,
    kinds: np.ndarray,
    grid: tuple[int, int],
    gains: np.ndarray,
    slots: tuple[int, int],
    width: int,
    counts: np.ndarray,
) -> None:
    """The halves of each total go to `slots` (-1: nowhere). `codes` has WINDOWS − 1 rows to spare."""
    rows, columns = grid
    gain, stride = gains.ravel(), u64(codes.shape[1])
    histogram = kinds.astype(u64) * u64(gains.shape[1] * 0x0001_0001_0001_0001)
    row_totals = np.empty((WINDOWS, width + columns - 1), u64)
    for y in range(0, len(counts), WINDOWS):
        code = codes[y:].ravel()
        totals = (u64(0), u64(0), u64(0), u64(0))
        for x in range(1 - columns, width + columns - 1):  # the window's left column, until it is empty again
            if x < width:
                totals = _column(histogram, code, u64(x + columns - 1), stride, rows, gain, totals, True)
            if x >= 0:
                row_totals[0, x], row_totals[1, x], row_totals[2, x], row_totals[3, x] = totals
                totals = _column(histogram, code, u64(x), stride, rows, gain, totals, False)
        for window in range(min(WINDOWS, len(counts) - y)):
            for half, slot in enumerate(slots):
                if slot >= 0:
                    source, target = row_totals[window], counts[y + window][slot * STRIDE :]
                    for x in range(width):
                        target[x] = u32(source[x] >> u64(32 * half))


@row_inline
def _column(
    histogram: np.ndarray,
    code: np.ndarray,
    at: np.uint64,
    stride: np.uint64,
    rows: int,
    gain: np.ndarray,
    totals: Totals,
    enters: bool,
) -> Totals:
    """One column of pairs enters or leaves. Its first and last three pairs are in only some of the windows."""
    if rows < WINDOWS - 1:  # those two sets overlap
        for row in range(rows + WINDOWS - 1):
            first, stop = max(row - rows + 1, 0), min(row + 1, WINDOWS)
            totals = _pair(histogram, code[at + u64(row) * stride], gain, totals, enters, first, stop)
        return totals
    totals = _pair(histogram, code[at], gain, totals, enters, 0, 1)
    totals = _pair(histogram, code[at + stride], gain, totals, enters, 0, 2)
    totals = _pair(histogram, code[at + u64(2) * stride], gain, totals, enters, 0, 3)
    at += u64(3) * stride
    for _ in range(rows - 3):
        totals = _pair(histogram, code[at], gain, totals, enters, 0, 4)
        at += stride
    totals = _pair(histogram, code[at], gain, totals, enters, 1, 4)
    totals = _pair(histogram, code[at + stride], gain, totals, enters, 2, 4)
    return _pair(histogram, code[at + u64(2) * stride], gain, totals, enters, 3, 4)


@row_inline
def _pair(
    histogram: np.ndarray, code: int, gain: np.ndarray, totals: Totals, enters: bool, first: int, stop: int
) -> Totals:
    """One pair enters or leaves the windows from `first` up to `stop`."""
    ones = u64(0x0001_0001_0001_0001) >> u64(16 * (WINDOWS - (stop - first))) << u64(16 * first)
    without = histogram[code] if enters else histogram[code] - ones
    histogram[code] = without + ones if enters else without

    def changed(window: int) -> np.uint64:
        change = gain[without >> u64(16 * window) & u64(0xFFFF)] if first <= window < stop else u64(0)
        return totals[window] + change if enters else totals[window] - change

    return changed(0), changed(1), changed(2), changed(3)
