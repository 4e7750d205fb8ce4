"""NumPy and CuPy arrays side by side, and the host's room for them."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

Patch = tuple[np.ndarray, np.ndarray | None]  # pixels in host memory, and which are valid; None where all are


@dataclass(frozen=True)
class Planes:
    """A stack of planes, shaped (count, H, W), or of volumes, shaped (count, D, H, W), in NumPy or CuPy arrays."""

    pixels: Any
    valid: Any = None

    def __getitem__(self, index: Any) -> "Planes":
        return Planes(self.pixels[index], None if self.valid is None else self.valid[index])

    def on_host(self) -> "Planes":
        return Planes(to_host(self.pixels), to_host(self.valid))


class TooLarge(MemoryError, ValueError):
    """The arguments ask for more than memory holds."""


def is_on_device(array: Any) -> bool:
    return array is not None and not isinstance(array, np.ndarray)


def to_host(array: Any) -> Any:
    return array.get() if is_on_device(array) else array


def moved_beside(model: Any, array: Any, out: Any = None) -> Any:
    """`array`, moved if need be to where `model` is; into `out`, if that is given."""
    if not is_on_device(model):
        return to_host(array)
    if is_on_device(array) and array.data.device_id == model.data.device_id:
        return array
    with model.device:
        if out is None:
            return sys.modules["cupy"].asarray(array)
        out.set(array)
        return out


def check_memory(needed: int, what: str, remedy: str) -> None:
    """Refuse what cannot fit: the allocation itself may succeed, and the process be killed later."""
    if needed > 2**28 and needed > (free := psutil.virtual_memory().available + psutil.swap_memory().free):
        raise TooLarge(f"{what} need {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB are free; {remedy}")
