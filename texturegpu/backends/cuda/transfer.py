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
    """Return the same values as the kernels read them: each element aligned, and of a type that they know."""
    if is_on_device(array) and math.gcd(array.data.ptr, *array.strides) % array.itemsize:
        as_bytes = cp.ndarray((*array.shape, array.itemsize), np.uint8, array.data, (*array.strides, 1))
        array = as_bytes.copy().view(array.dtype)[..., 0]
    return readable_type(array)


def to_device(device: CupyDevice, array: Any) -> Any:
    """Copy a stack of host planes or volumes to pitched device memory. Return anything else as it is."""
    if not isinstance(array, np.ndarray):
        return array
    if array.ndim == 4:
        slices = to_device(device, array.reshape(-1, *array.shape[2:]))
        return cp.ndarray(array.shape, array.dtype, slices.data, (array.shape[1] * slices.strides[0], *slices.strides))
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

    def room_for(self, out: np.ndarray) -> cp.ndarray:
        """Return device memory for this (slices, bands, rows, columns) part of a host array, in the same order."""
        if out.strides[0] < out.strides[1]:
            return self.room_for(out.swapaxes(0, 1)).swapaxes(0, 1)
        return cp.ndarray(out.shape, np.float32, self._device.allocate(out.nbytes))

    def start(self, maps: cp.ndarray, out: np.ndarray) -> None:
        """Start to copy `maps`, which came from `room_for(out)`."""
        self._stream.wait_event(cp.cuda.get_current_stream().record())
        if out.strides[0] < out.strides[1]:
            maps, out = maps.swapaxes(0, 1), out.swapaxes(0, 1)
        # Each copy takes the longest contiguous runs as its rows.
        axis = next(axis for axis in range(3) if out[(0,) * (axis + 1)].flags.c_contiguous)
        size = 4 * math.prod(out.shape[axis + 1 :])
        for index in np.ndindex(out.shape[:axis]):
            to, pitch = out[index].ctypes.data, max(out.strides[axis], size)
            _copy_rows(self._stream, to, pitch, maps[index].data.ptr, size, size, out.shape[axis])
        self._pending.append((self._stream.record(), maps))
        self.wait(leave=1)

    def wait(self, leave: int = 0) -> None:
        while len(self._pending) > leave:
            with self._device.checked_wait():
                self._pending[0][0].synchronize()
            self._pending.popleft()
