"""A real card, through CuPy: its kernels, its memory, and the copies to and from it."""

import ctypes
import math
from array import array
from collections import deque
from functools import lru_cache
from typing import Any

import cupy as cp
import numpy as np
from cupy.cuda import driver, runtime
from cupy.cuda.compiler import CompileException

from texturegpu.arrays import is_on_device
from texturegpu.backends.compile_notice import compiling
from texturegpu.errors import BackendError
from .device import Buffer, KernelCode, pitch_for, round_up
from .levels import readable_type
from .source import COMPILE_OPTIONS
from .tuning import Limits, tuning_for

CUDA_ERRORS = (driver.CUDADriverError, runtime.CUDARuntimeError)
_POOLED = cp.get_default_memory_pool().malloc
_MOST_PITCH = 2**31 - 1  # of a 2-D copy


class CupyKernel:
    def __init__(self, device: "CupyDevice", code: KernelCode) -> None:
        self._device, self.code = device, code
        try:
            with compiling():
                self._function = _module(code.source, device.index).get_function(code.name)
            if code.shared_bytes > self._function.max_dynamic_shared_size_bytes:
                self._function.max_dynamic_shared_size_bytes = code.shared_bytes
            self._handle = self._function.kernel.ptr
            blocks = driver.occupancyMaxActiveBlocksPerMultiprocessor(self._handle, code.threads, code.shared_bytes)
        except (CompileException, *CUDA_ERRORS) as error:
            raise BackendError(f"the kernel {code.name} could not be built: {error}") from error
        self.resident_blocks = max(blocks, 1) * device.limits.multiprocessors

    def __call__(self, grid: tuple[int, ...], arguments: "array[int]") -> None:
        # The arguments are already packed, so this skips RawKernel's conversions, which cost more than the launch.
        code, parameter = self.code, ctypes.c_void_p(arguments.buffer_info()[0])
        stream, parameters = cp.cuda.get_current_stream(self._device.index).ptr, ctypes.addressof(parameter)
        try:
            driver.launchKernel(self._handle, *grid, code.threads, 1, 1, code.shared_bytes, stream, parameters, 0)
        except CUDA_ERRORS as error:
            shape = f"grid {grid}, {code.threads} threads, {code.shared_bytes} bytes of shared memory"
            raise BackendError(f"the kernel {code.name} could not be launched ({shape}): {error}") from error
        self._device.queued[code.name] = None


class CupyDevice:
    """Work goes to CuPy's current stream. The caller makes this card current."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.limits = _limits(index)
        self.tuning = tuning_for(self.limits)
        self.queued: dict[str, None] = {}  # the kernels launched since the last wait, in order
        self._kernels: dict[KernelCode, CupyKernel] = {}

    def load(self, code: KernelCode) -> CupyKernel:
        kernel = self._kernels.get(code)
        if kernel is None:
            kernel = self._kernels.setdefault(code, CupyKernel(self, code))  # another thread's may be running
        return kernel

    def allocate(self, size: int) -> Buffer:
        # CuPy's pool keeps a block of each size that it has seen. Few sizes keep it small over images of many sizes.
        return cp.cuda.alloc(size_class(size) if cp.cuda.get_allocator() == _POOLED else size)

    def upload(self, values: np.ndarray) -> Buffer:
        return cp.asarray(values, blocking=True).data

    def send(self, values: np.ndarray) -> Buffer:
        memory, stream = self.allocate(values.nbytes), cp.cuda.get_current_stream(self.index)
        # Memory that is not pinned has been read by the time this returns.
        runtime.memcpyAsync(memory.ptr, values.ctypes.data, values.nbytes, runtime.memcpyDefault, stream.ptr)
        return memory

    def download(self, buffer: Buffer, shape: tuple[int, ...]) -> np.ndarray:
        return cp.ndarray(shape, np.float64, buffer).get()

    def address(self, values: Any) -> int:
        return values.data.ptr

    def wait(self) -> None:
        """Wait for the queued work. A kernel that failed while it ran shows here, and at every later wait."""
        try:
            cp.cuda.get_current_stream(self.index).synchronize()
        except CUDA_ERRORS as error:
            names = ", ".join(self.queued) or "a copy"
            raise BackendError(f"the card failed while running {names}: {error}") from error
        self.queued.clear()

    def free_bytes(self) -> int:
        pool = cp.get_default_memory_pool()
        free = runtime.memGetInfo()[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


@lru_cache
def size_class(size: int) -> int:
    """Return `size`, rounded up by at most a quarter."""
    return round_up(size, 2 ** max(size.bit_length() - 3, 0))


@lru_cache(maxsize=256)
def _module(source: str, device_index: int) -> cp.RawModule:
    return cp.RawModule(code=source, options=COMPILE_OPTIONS)


@lru_cache
def _limits(index: int) -> Limits:
    card = runtime.getDeviceProperties(index)
    return Limits(
        capability=(card["major"], card["minor"]),
        multiprocessors=card["multiProcessorCount"],
        threads_per_block=card["maxThreadsPerBlock"],
        shared_per_block=max(card["sharedMemPerBlockOptin"], card["sharedMemPerBlock"]),
        shared_per_multiprocessor=card["sharedMemPerMultiprocessor"],
        memory=card["totalGlobalMem"],
        blocks_per_multiprocessor=card["maxBlocksPerMultiProcessor"],
    )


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
    kind = runtime.memcpyDefault
    if max(to_pitch, source_pitch) <= _MOST_PITCH:
        runtime.memcpy2DAsync(to, to_pitch, source, source_pitch, row_bytes, rows, kind, stream.ptr)
        return
    for row in range(rows):
        runtime.memcpyAsync(to + row * to_pitch, source + row * source_pitch, row_bytes, kind, stream.ptr)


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
            self._pending[0][0].synchronize()
            self._pending.popleft()
