"""Counts a job's histograms over one tile, with the quickest kernel that fits."""

from functools import lru_cache

import numpy as np

from texturegpu.compiler.jobs import Job
from texturegpu.compiler.program import Counting, Program
from texturegpu.spec.settings import Shape
from . import histograms, stacked
from .sweep import STRIDE

_MOST_DIRECT_BITS = 18  # past this many bits of bin number, only the bins that occur get a counter

xlogx_table = lru_cache(maxsize=16)(Program.xlogx_table)


def count(job: Job, levels: np.ndarray, cells: Shape) -> np.ndarray:
    """The histogram totals, as (group, row, slot · STRIDE + column). `levels` starts at the first cell's window."""
    counts = np.empty((len(job.groups), cells[0], job.program.slots * STRIDE), np.uint32)
    for counting in job.program.countings:
        for group, group_counts in zip(job.groups, counts, strict=True):
            _count_group(job, counting, group, levels, cells[1], group_counts)
    return counts


def _count_group(
    job: Job, counting: Counting, group: tuple[Shape, ...], levels: np.ndarray, width: int, counts: np.ndarray
) -> None:
    keys = counting.keys
    mirrored = keys == ("unordered",)
    streams = [(offset, key) for offset in group for key in keys]
    bin_bits = 2 * job.level_bits if counting.histogram == "joint" else job.level_bits + 1
    direct = bin_bits <= _MOST_DIRECT_BITS
    codes = np.zeros(
        (len(streams), levels.shape[0] + stacked.WINDOWS - 1, levels.shape[1]), np.uint32 if direct else np.int64
    )
    for (offset, key), plane in zip(streams, codes, strict=True):
        histograms.encode(levels, *offset, histograms.KEYS.index(key), job.level_bits, plane)
    if direct:
        kinds = _direct_kinds(bin_bits, job.level_bits, mirrored)
    else:
        numbers, found = histograms.renumber(codes.ravel())
        codes, kinds = numbers.reshape(codes.shape), _kinds(found, job.level_bits, mirrored)

    grids = [job.pair_grid(offset) for offset, _ in streams]
    halves = [*counting.logs, *counting.squares]
    simple = len(streams) == 1 and job.step == (1, 1) and not counting.peak
    if simple and len(halves) <= 2 and job.most_pairs <= stacked.MOST_PAIRS:
        slots = (halves[0], halves[1] if len(halves) > 1 else -1)
        stacked.slide_stacked(codes[0], kinds, grids[0], _gains(job, counting), slots, width, counts)
    else:
        places = np.array([(place.start, place.stop) for place in (counting.squares, counting.logs, counting.peak)])
        counters = np.zeros(kinds.size, np.int32)
        reached = np.zeros(2 * job.most_pairs * len(keys) + 1 if counting.peak else 0, np.int32)
        histogram = histograms.SlidingHistogram(
            codes, np.array(grids), kinds, mirrored, *_logs(job, counting), counters, reached
        )
        histograms.slide(histogram, job.step, places, width, counts)


def _logs(job: Job, counting: Counting) -> tuple[np.ndarray, float]:
    """The table of count · ln count, and its scale."""
    return xlogx_table(job.program, counting.histogram), 2.0 ** job.program.window.log_bits(counting.histogram)


def _kinds(codes: np.ndarray, level_bits: int, mirrored: bool) -> np.ndarray:
    high, low = np.divmod(codes - 1, 2**level_bits)
    return np.where(codes == 0, 0, 1 + (mirrored & (high == low))).astype(np.uint8)


@lru_cache(maxsize=16)
def _direct_kinds(bin_bits: int, level_bits: int, mirrored: bool) -> np.ndarray:
    return _kinds(np.arange(2**bin_bits + 1), level_bits, mirrored)


@lru_cache(maxsize=16)
def _gains(job: Job, counting: Counting) -> np.ndarray:
    mirrored = counting.keys == ("unordered",)
    squares_shift = 32 * len(counting.logs) if counting.squares else 64
    return stacked.packed_gains(job.most_pairs, mirrored, *_logs(job, counting), squares_shift, bool(counting.logs))
