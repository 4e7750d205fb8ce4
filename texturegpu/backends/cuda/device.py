"""What the launchers need of a card. `runtime.py` provides it through CuPy, and the tests provide it on the CPU."""

import math
from array import array
from typing import Any, NamedTuple, Protocol

import numpy as np

from .arguments import Address, Fields, pack
from .tuning import Limits, Tuning

WARP = 32
MOST_GRID_ROWS = 65535  # CUDA's limit on a grid's y and z
PITCH_ALIGNMENT = 256
_RESERVED_SHARED_BYTES = 1024  # the system's share of each resident block


class Buffer(Protocol):
    """Device memory, aligned to `PITCH_ALIGNMENT`. It may be dropped once the work that uses it is queued."""

    ptr: int


class KernelCode(NamedTuple):
    source: str
    name: str
    threads: int  # in a block
    shared_bytes: int = 0


class Kernel(Protocol):
    code: KernelCode
    resident_blocks: int  # how many can run on the card at once

    def __call__(self, grid: tuple[int, ...], arguments: "array[int]") -> None: ...


class Device(Protocol):
    limits: Limits
    tuning: Tuning

    def __hash__(self) -> int: ...

    def load(self, code: KernelCode) -> Kernel: ...

    def allocate(self, size: int) -> Buffer: ...

    def upload(self, values: np.ndarray) -> Buffer: ...

    def send(self, values: np.ndarray) -> Buffer:
        """Upload a contiguous array in ordinary memory, without waiting for the queued work."""

    def download(self, buffer: Buffer, shape: tuple[int, ...]) -> np.ndarray:
        """Wait for the queued work, and read float64 values."""

    def address(self, values: Any) -> int:
        """Return the address of an array's first element."""


class Schedule:
    """Launches that are worked out once, and then run on any buffers of one shape."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.sizes: dict[str, int] = {}  # of each buffer that a run can allocate
        self._launches: list[tuple[Kernel, tuple[int, ...], array[int], list[tuple[int, Address]]]] = []

    def pitched(self, name: str, planes: int, rows: int, row_bytes: int) -> Fields:
        """Reserve scratch planes, as `Pitched` in memory.cuh. Those of one name share their memory."""
        pitch = pitch_for(row_bytes)
        if planes:
            self.sizes[name] = max(self.sizes.get(name, 0), planes * rows * pitch)
        return {"base": Address(name) if planes else 0, "plane_pitch": rows * pitch, "row_pitch": pitch}

    def add(self, kernel: Kernel, grid: tuple[int, ...], /, **arguments: object) -> None:
        self._launches.append((kernel, (*grid, 1, 1)[:3], *pack(kernel.code.source, arguments)))

    def run(self, **addresses: int) -> dict[str, Buffer]:
        """Queue the launches, with the address of each buffer that is not to be allocated. Gives the others."""
        buffers = {}
        for kernel, grid, packed, blanks in self._launches:
            words = packed[:]  # which another thread may be filling too
            for index, (name, offset) in blanks:
                if name not in addresses:  # as late as can be, so that the card is already at work
                    buffers[name] = buffer = self.device.allocate(self.sizes[name])
                    addresses[name] = buffer.ptr
                words[index] = addresses[name] + offset
            kernel(grid, words)
        return buffers


def resident_blocks(device: Device, shared_bytes: int) -> int:
    """Return how many blocks fit on one multiprocessor, as far as shared memory decides."""
    if shared_bytes > device.tuning.most_shared_bytes:
        return 0
    room = device.limits.shared_per_multiprocessor // (shared_bytes + _RESERVED_SHARED_BYTES)
    return min(room, device.limits.blocks_per_multiprocessor)


def extent(rows: int, columns: int) -> Fields:
    return {"rows": rows, "columns": columns}


def pitch_for(row_bytes: int) -> int:
    return round_up(row_bytes, PITCH_ALIGNMENT)


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def strip_count(rows: int, strips_abreast: int, resident: int, warm_up_rows: float) -> int:
    """Return the best number of strips: long ones repeat less warm-up, and short ones leave the card less idle."""
    best = math.sqrt(2 * warm_up_rows * rows * strips_abreast / resident)
    return max(min(round(rows / best), rows, MOST_GRID_ROWS), 1)
