"""A sequence of launches, worked out once for a shape of work and then run on any buffers of that shape."""

from array import array

from .arguments import Address, Fields, pack
from .device import Buffer, Device, Kernel, pitch_for


class Schedule:
    """Not for two threads at once."""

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
        for kernel, grid, words, blanks in self._launches:
            for index, (name, offset) in blanks:
                if name not in addresses:  # as late as can be, so that the card is already at work
                    buffers[name] = buffer = self.device.allocate(self.sizes[name])
                    addresses[name] = buffer.ptr
                words[index] = addresses[name] + offset
            kernel(grid, words)
        return buffers


def extent(rows: int, columns: int) -> Fields:
    return {"rows": rows, "columns": columns}
