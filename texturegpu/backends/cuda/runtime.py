"""A real card, through CuPy. Every launch and every wait is checked."""

import ctypes
import math
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import cupy as cp
import numpy as np
from cupy.cuda import driver, runtime
from cupy.cuda.compiler import CompileException

from texturegpu.backends.compile_notice import compiling
from texturegpu.errors import BackendError
from .device import Buffer, KernelCode, round_up
from .source import COMPILE_OPTIONS
from .tuning import Limits, tuning_for

CUDA_ERRORS = (driver.CUDADriverError, runtime.CUDARuntimeError)
_POOLED = cp.get_default_memory_pool().malloc


class CupyKernel:
    def __init__(self, device: "CupyDevice", code: KernelCode) -> None:
        self._device, self.code, self._block = device, code, (*code.block, 1, 1)[:3]
        try:
            with compiling():
                self._function = _module(code.source, device.index).get_function(code.name)
            if code.shared_bytes > self._function.max_dynamic_shared_size_bytes:
                self._function.max_dynamic_shared_size_bytes = code.shared_bytes
            self._handle = self._function.kernel.ptr
            per_multiprocessor = driver.occupancyMaxActiveBlocksPerMultiprocessor(
                self._handle, math.prod(code.block), code.shared_bytes
            )
        except (CompileException, *CUDA_ERRORS) as error:
            raise BackendError(f"the kernel {code.name} could not be built: {error}") from error
        self.resident_blocks = max(per_multiprocessor, 1) * device.limits.multiprocessors

    def __call__(self, grid: tuple[int, ...], arguments: "array[int]") -> None:
        # The arguments are already packed, so this skips RawKernel's conversions, which cost more than the launch.
        code, parameter = self.code, ctypes.c_void_p(arguments.buffer_info()[0])
        stream = cp.cuda.get_current_stream(self._device.index).ptr
        try:
            driver.launchKernel(
                self._handle, *grid, *self._block, code.shared_bytes, stream, ctypes.addressof(parameter), 0
            )
        except CUDA_ERRORS as error:
            shape = f"grid {grid}, block {code.block}, {code.shared_bytes} bytes of shared memory"
            raise BackendError(f"the kernel {code.name} could not be launched ({shape}): {error}") from error
        self._device.queued[code.name] = None


class CupyDevice:
    """Work goes to CuPy's current stream. The caller makes this card current, and takes turns with other threads."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.limits = _limits(index)
        self.tuning = tuning_for(self.limits)
        self.queued: dict[str, None] = {}  # the kernels launched since the last wait, in order
        self._kernels: dict[KernelCode, CupyKernel] = {}

    def load(self, code: KernelCode) -> CupyKernel:
        kernel = self._kernels.get(code)
        if kernel is None:
            kernel = self._kernels[code] = CupyKernel(self, code)
        return kernel

    def allocate(self, size: int) -> Buffer:
        # CuPy's pool keeps a block of each size that it has seen. Few sizes keep it small over images of many sizes.
        return cp.cuda.alloc(size_class(size) if cp.cuda.get_allocator() == _POOLED else size)

    def upload(self, values: np.ndarray) -> Buffer:
        return cp.asarray(values, blocking=True).data

    def download(self, buffer: Buffer, shape: tuple[int, ...]) -> np.ndarray:
        with self.checked_wait():
            return cp.ndarray(shape, np.float64, buffer).get()

    def address(self, values: Any) -> int:
        return values.data.ptr

    def wait(self) -> None:
        try:
            cp.cuda.get_current_stream(self.index).synchronize()
        except CUDA_ERRORS as error:
            raise self._failure(error) from error
        self.queued.clear()

    @contextmanager
    def checked_wait(self) -> Iterator[None]:
        """Report a kernel that failed while it ran, which shows only at the next wait."""
        try:
            yield
        except CUDA_ERRORS as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> BackendError:
        return BackendError(f"the card failed while running {', '.join(self.queued) or 'a copy'}: {error}")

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
