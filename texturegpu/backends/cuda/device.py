"""What the launchers need of a card. `runtime.py` provides it through CuPy, and the tests provide it on the CPU."""

import math
from array import array
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .tuning import Limits, Tuning

WARP = 32
MOST_GRID_ROWS = 65535  # CUDA's limit on a grid's y and z
PITCH_ALIGNMENT = 256


class Buffer(Protocol):
    """Device memory, aligned to `PITCH_ALIGNMENT`. It may be dropped once the work that uses it is queued."""

    ptr: int


@dataclass(frozen=True)
class KernelCode:
    source: str
    name: str
    block: tuple[int, ...]
    shared_bytes: int = 0


class Kernel(Protocol):
    code: KernelCode
    resident_blocks: int  # how many can run on the card at once

    def __call__(self, grid: tuple[int, ...], arguments: "array[int]") -> None: ...


class Device(Protocol):
    limits: Limits
    tuning: Tuning

    def load(self, code: KernelCode) -> Kernel: ...

    def allocate(self, size: int) -> Buffer: ...

    def upload(self, values: np.ndarray) -> Buffer: ...

    def download(self, buffer: Buffer, shape: tuple[int, ...]) -> np.ndarray:
        """Wait for the queued work, and read float64 values."""

    def address(self, values: Any) -> int:
        """Return the address of an array's first element."""


def pitch_for(row_bytes: int) -> int:
    return round_up(row_bytes, PITCH_ALIGNMENT)


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def strip_count(device: Device, rows: int, strips_abreast: int, resident: int, warm_up_rows: float) -> int:
    """Return the best number of strips: long ones repeat less warm-up, and short ones leave the card less idle."""
    best = math.sqrt(2 * warm_up_rows * rows * strips_abreast / resident) * device.tuning.strip_scale
    return max(min(round(rows / best), rows, MOST_GRID_ROWS), 1)
