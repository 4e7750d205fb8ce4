"""A sequence of launches, worked out once for a shape of work and then run on any buffers of that shape."""

import struct
from array import array
from collections.abc import Iterable
from typing import NamedTuple

from texturegpu.backends.cuda.device import Device, Kernel, pitch_for


class Address(NamedTuple):
    """A place in a buffer that is known only by name until the schedule runs."""

    buffer: str
    offset: int = 0


# A kernel takes one struct, which is given as its 8-byte words: an i64, a pointer, or what `int32` and `float64` pack.
Word = int | Address


def int32(*values: int) -> list[int]:
    return list(array("q", struct.pack(f"{len(values)}i0q", *values)))


def float64(*values: float) -> list[int]:
    return list(array("q", struct.pack(f"{len(values)}d", *values)))


class Schedule:
    """Not for two threads at once."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.scratch: dict[str, int] = {}  # the size of each buffer that lasts only for a run
        self._launches: list[tuple[Kernel, tuple[int, ...], array[int], list[tuple[int, str, int]]]] = []

    def pitched(self, name: str, planes: int, rows: int, row_bytes: int) -> list[Word]:
        """Scratch planes, as `Pitched` in memory.cuh. Those of one name share their memory."""
        pitch = pitch_for(row_bytes)
        if planes == 0:
            return [0, 0, 0]
        self.scratch[name] = max(self.scratch.get(name, 0), planes * rows * pitch)
        return [Address(name), rows * pitch, pitch]

    def add(self, kernel: Kernel, grid: tuple[int, ...], arguments: Iterable[Word]) -> None:
        words = list(arguments)
        blanks = [(index, *word) for index, word in enumerate(words) if isinstance(word, Address)]
        filled = array("q", (0 if isinstance(word, Address) else word for word in words))
        self._launches.append((kernel, (*grid, 1, 1)[:3], filled, blanks))

    def run(self, **addresses: int) -> None:
        """Queue the launches, with the address of each buffer that is not scratch."""
        buffers = []
        for name, size in self.scratch.items():
            buffers.append(self.device.allocate(size))
            addresses[name] = buffers[-1].ptr
        for kernel, grid, words, blanks in self._launches:
            for index, name, offset in blanks:
                words[index] = addresses[name] + offset
            kernel(grid, words)
