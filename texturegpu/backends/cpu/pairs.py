"""Where a job's pairs lie in a tile's levels. A plane is a volume of depth 1."""

import math
from typing import Any, NamedTuple

import numpy as np

from texturegpu.compiler.jobs import Job
from texturegpu.quantize import INVALID
from texturegpu.spec.settings import Shape
from .tracing import Value
from .vectors import maximum, select

SLACK = 64  # columns that a vector can run past the last one; they are computed to no effect


class TileLevels(NamedTuple):
    array: np.ndarray  # (slice, row, column), from the first cell's window on
    cells: Shape

    @classmethod
    def of(cls, levels: np.ndarray, cells: Shape) -> "TileLevels":
        depth, height, width = levels.shape
        array = np.full((depth, height, width + SLACK), INVALID, np.int32)
        array[..., :width] = levels
        return cls(array, cells)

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
