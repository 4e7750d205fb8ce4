"""Copies between the host and pitched device memory."""

import math
from collections import deque
from typing import Any

import cupy as cp
import numpy as np
from cupy.cuda import runtime

from texturegpu.arrays import is_on_device
from .device import pitch_for
from .levels import readable_type
from .runtime import CupyDevice

_MOST_PITCH = 2**31 - 1  # of a 2-D copy


def readable(array: Any) -> Any:
    """The same values as the kernels read them: each element aligned, and of a type that they know."""
    if is_on_device(array) and math.gcd(array.data.ptr, *array.strides) % array.itemsize:
        as_bytes = cp.ndarray((*array.shape, array.itemsize), np.uint8, array.data, (*array.strides, 1))
        array = as_bytes.copy().view(array.dtype)[..., 0]
    return readable_type(array)


def to_device(device: CupyDevice, array: Any) -> Any:
    """A stack of host planes as a view of pitched device memory. Anything else is returned as it is."""
    if not isinstance(array, np.ndarray):
        return array
    count, rows, columns = array.shape
    row_bytes = columns * array.itemsize
    plane_stride, row_stride, column_stride = array.strides
    evenly_spaced = count == 1 or plane_stride == rows * row_stride
    if not (evenly_spaced and column_stride == array.itemsize and row_stride >= row_bytes):
        array, row_stride = np.ascontiguousarray(array), row_bytes
    pitch = pitch_for(row_bytes)
    memory = device.allocate(count * rows * pitch)
    _copy_rows(cp.cuda.get_current_stream(), memory.ptr, pitch, array.ctypes.data, row_stride, row_bytes, count * rows)
    device.wait()  # the host array may be pinned, and then the copy has only been queued
    return cp.ndarray(array.shape, array.dtype, memory, (rows * pitch, pitch, array.itemsize))


def _copy_rows(stream: Any, to: int, to_pitch: int, source: int, source_pitch: int, row_bytes: int, rows: int) -> None:
    if max(to_pitch, source_pitch) <= _MOST_PITCH:
        runtime.memcpy2DAsync(to, to_pitch, source, source_pitch, row_bytes, rows, runtime.memcpyDefault, stream.ptr)
        return
    for row in range(rows):
        runtime.memcpyAsync(
            to + row * to_pitch, source + row * source_pitch, row_bytes, runtime.memcpyDefault, stream.ptr
        )


class Downloads:
    """Copies results to the host on a stream of its own, so that the next part is computed meanwhile."""

    def __init__(self, device: CupyDevice) -> None:
        self._device = device
        self._stream = cp.cuda.Stream(non_blocking=True)
        self._pending: deque[tuple[cp.cuda.Event, cp.ndarray]] = deque()

    def start(self, maps: cp.ndarray, out: np.ndarray) -> None:
        """`maps` is contiguous; `out` is the same (planes, bands, rows, columns) part of a contiguous array."""
        self._stream.wait_event(cp.cuda.get_current_stream().record())
        planes, bands, rows, columns = maps.shape
        if out[0, 0].flags.c_contiguous:  # then one copy takes each band as a row
            size, pitch = 4 * rows * columns, out.strides[1] if bands > 1 else out.strides[0]
            _copy_rows(self._stream, out.ctypes.data, max(pitch, size), maps.data.ptr, size, size, planes * bands)
        else:
            size, pitch = 4 * columns, out.strides[2]
            for index in np.ndindex(planes, bands):
                _copy_rows(self._stream, out[index].ctypes.data, pitch, maps[index].data.ptr, size, size, rows)
        self._pending.append((self._stream.record(), maps))
        self.wait(leave=1)

    def wait(self, leave: int = 0) -> None:
        while len(self._pending) > leave:
            with self._device.checked_wait():
                self._pending[0][0].synchronize()
            self._pending.popleft()
