"""Planes of bins, which both counting kernels read, and the totals that they write. `Counting` defines both."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from texturegpu.compiler.jobs import Job
from texturegpu.compiler.program import Counting
from .compiling import traced
from .pairs import SLACK, TileLevels
from .primitives import LANES, u32, u64
from .tracing import Array, Variable, loop
from .vectors import Value, cast, maximum, minimum, select

_LOOKUPS_AT_ONCE = 8  # each has a register


class Codes(NamedTuple):
    """A stream is the pairs of one offset and key in one slice of the window."""

    array: np.ndarray  # (member and key, z, y, x)
    streams: np.ndarray  # each one's first pair in the array, and its rows and columns in a window

    @classmethod
    def of(cls, job: Job, counting: Counting, levels: TileLevels, boxes: np.ndarray, top: int, side: int) -> "Codes":
        """Encode one group's pairs, with so many rows of invalid pairs above, and columns to either side."""
        depth, height, width = levels.array.shape
        keys = len(counting.keys)
        shape = len(boxes) * keys, depth, top + height, width + 2 * side
        codes = np.zeros(shape, np.min_scalar_type(max(counting.bins - 1, 256)))
        extents = boxes[:, 2:] + (depth, height, width - SLACK) - job.window
        binning = counting.keys, counting.levels
        _encode(*binning, levels=levels.array, boxes=boxes, extents=extents, top=top, side=side, codes=codes)
        streams = [
            (((plane * depth + layer) * shape[2] + top) * shape[3] + side, rows, columns)
            for plane, (layers, rows, columns) in enumerate(boxes[:, 2:].repeat(keys, 0).tolist())
            for layer in range(layers)
        ]
        return cls(codes, np.array(streams))


@traced
def _encode(
    keys: tuple, count: int, *, levels: Array, boxes: Array, extents: Array, top: Value, side: Value, codes: Array
) -> None:
    for member in loop(boxes.shape[0]):
        first, second = boxes[member].fields(2)
        depth, height, width = extents[member].fields(3)
        for z in loop(depth):
            for y in loop(height):
                for x in loop(0, width, LANES):
                    i, j = (levels.by(LANES)[z, y, x + end] for end in (first, second))
                    for number, key in enumerate(keys):
                        code = bin_of(key, count, *(cast(each, np.promote_types(codes.dtype, "u4")) for each in (i, j)))
                        code = select((i | j) >= 0, code + 1, 0)
                        codes.by(LANES)[member * len(keys) + number, z, top + y, side + x] = code


def bin_of(key: str, levels: Value | int, i: Value, j: Value) -> Value:
    high, low = maximum(i, j), minimum(i, j)
    unordered = select(i == j, i, levels + (high * (high - 1) >> 1) + low)
    of_both = {"ordered": i * levels + j, "unordered": unordered, "sum": i + j, "difference": high - low}
    return (of_both | {"first": i, "second": j})[key]


def weighted(counting: Counting, code: Value, value: Value, two: Value) -> Value:
    """Double the value on a mirrored diagonal. A constant `two` would be a 16-bit shift by lane, which AVX2 lacks."""
    is_double = cast(code, code.dtype, value.lanes) <= counting.levels  # in every lane, or it would be a branch
    return value * select(is_double, cast(two, value.dtype), 1) if counting.is_mirrored else value


def add_gains(logs: Array, cells: Value | int, terms: Value, gain: Callable[[Value, Value], Value]) -> None:
    """Add gain(cell, term) to each cell's total. Look-ups are quickest one by one, so this is not in vectors."""
    together = min(cells, _LOOKUPS_AT_ONCE) if isinstance(cells, int) else _LOOKUPS_AT_ONCE
    for first in loop(0, cells, together):
        totals = [Variable(logs[first + cell]) for cell in range(together)]
        for term in loop(terms):
            for cell, total in enumerate(totals):
                total += gain(first + cell, term)
        for cell, total in enumerate(totals):
            logs[first + cell] = total


def store(counts: Array, slots: range, cell: tuple[Value, ...], total: Value) -> None:
    for half, slot in enumerate(slots):
        counts.by(total.lanes)[slot, *cell] = u32(u64(total) >> 32 * half)
