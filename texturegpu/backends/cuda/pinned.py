"""Page-locked host memory for results. The card writes to it many times faster, but it is slow to get, so it is reused.

CuPy's own pinned pool never gives memory back. This one bounds both what it keeps and what callers hold.
"""

import math
import mmap
import os
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import psutil
from cupy.cuda import runtime

from .driver import on_card
from .runtime import CUDA_ERRORS, size_class

LEAST_BYTES = 2**18  # smaller results gain nothing
MOST_HELD_BYTES = psutil.virtual_memory().total // 8  # past this, results are in ordinary memory
MOST_IDLE_BYTES = min(MOST_HELD_BYTES // 2, 2**31)
_MOST_IDLE_BLOCKS = 16
_PORTABLE = 1  # cudaHostRegisterPortable: pinned for every card


class _Block:
    """Ordinary memory that is then locked. What CUDA itself allocates is shared with, or lost to, a forked child."""

    def __init__(self, size: int) -> None:
        room = np.empty(size + 2 * mmap.PAGESIZE, np.uint8)
        self.memory = room[-room.ctypes.data % mmap.PAGESIZE :][:size]  # no other block may share its pages
        self.ptr, self.size = self.memory.ctypes.data, size
        runtime.hostRegister(self.ptr, size, _PORTABLE)
        weakref.finalize(self, _unlock, self.ptr, room, os.getpid(), runtime.getDevice()).atexit = False


def _unlock(address: int, memory: np.ndarray, owner: int, card: int) -> None:
    """Unlock a block. `memory` is passed only so that it outlives its lock."""
    if os.getpid() == owner:
        with suppress(*CUDA_ERRORS), on_card(card):  # any thread can come here, and would open card 0
            runtime.hostUnregister(address)


# Blocks come back from finalizers, which can run at any point in any thread; so these take no lock.
_idle: deque[_Block] = deque()
_held: dict[int, int] = {}  # sizes by address


def empty(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """Return an array that belongs to the caller until the last view of it is gone."""
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    block = _take(size_class(size)) if size >= LEAST_BYTES else None
    if block is None:
        return np.empty(shape, dtype)
    owner: np.ndarray = np.frombuffer(block.memory.data, dtype, count)
    _held[block.ptr] = block.size
    weakref.finalize(owner, _give_back, block).atexit = False
    return owner.reshape(shape)


def _idle_bytes() -> int:
    return sum(block.size for block in _idle.copy())


def _take(size: int) -> _Block | None:
    for block in _idle.copy():
        if block.size == size and _claim(block):
            return block
    if sum(_held.copy().values()) + size > MOST_HELD_BYTES:
        return None
    for block in _idle.copy():  # outgrown
        if block.size < size:
            _claim(block)
    try:
        return _Block(size)
    except CUDA_ERRORS:
        return None


def _claim(block: _Block) -> bool:
    try:
        _idle.remove(block)
    except (ValueError, IndexError):  # another thread came first
        return False
    return True


def _give_back(block: _Block) -> None:
    del _held[block.ptr]
    _idle.append(block)
    for oldest in _idle.copy():
        if len(_idle) > _MOST_IDLE_BLOCKS or _idle_bytes() > MOST_IDLE_BYTES:
            _claim(oldest)
