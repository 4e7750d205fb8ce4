"""Where a job's pairs lie in a tile's levels, their bins, and the totals of those. `Counting` defines the last two."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from texturegpu.compiler.jobs import Job
from texturegpu.compiler.program import Counting
from texturegpu.quantize import INVALID
from texturegpu.spec.settings import Shape
from .compiling import traced
from .primitives import LANES, u32, u64
from .tracing import Array, Value, Variable, cast, loop, maximum, minimum, select

SLACK = 64  # columns that a vector can run past the last one; they are computed to no effect
_LOOKUPS_AT_ONCE = 8  # each has a register


class TileLevels:
    def __init__(self, levels: np.ndarray, cells: Shape) -> None:
        """Take the levels as (slice, row, column), from the first cell's window on. A plane is a volume of depth 1."""
        depth, height, width = levels.shape
        self.array = np.full((depth, height, width + SLACK), INVALID, np.int32)
        self.array[..., :width] = levels
        self.cells = cells

    def distance(self, place: Shape) -> int:
        return sum(part * stride for part, stride in zip(place, self.array.strides, strict=True)) // 4

    def boxes(self, job: Job) -> np.ndarray:
        """Return, by (group, member), the steps from a pair's corner to its two pixels, and then its `pair_grid`."""
        boxes = []
        for offset in job.offsets:
            first, second = (tuple(max(sign * part, 0) for part in offset) for sign in (-1, 1))
            boxes.append((self.distance(first), self.distance(second), *job.pair_grid(offset)))
        return np.array(boxes).reshape(len(job.groups), -1, 5)


def first_entering(cell: Value, step: Value, length: Value) -> Value:
    """Return the first row that enters a window on the way to `cell`. As many leave, from the former window's top."""
    return cell * step + select(cell > 0, maximum(length - step, 0), 0)


def aligned_zeros(shape: Shape, dtype: Any) -> np.ndarray:
    """Return zeros that start on a cache line, since a vector that straddles two is slow to store and load again."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def encode(job: Job, counting: Counting, levels: TileLevels, boxes: np.ndarray, top: int, side: int) -> tuple[Any, Any]:
    """Return one group's bins by (member and key, z, y, x), with so many invalid pairs above and to either side.

    Also return the streams. Each is the pairs of one offset and key in one slice of the window, and is given by its
    first pair in the array, and its rows and columns in a window.
    """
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
    return codes, np.array(streams)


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
