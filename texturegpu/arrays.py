"""NumPy and CuPy arrays side by side, and the host's room for them."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import psutil

from texturegpu.errors import TooLarge

_EXACT_CASTS = {
    ("float32", "float64"): 'asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x))',
    ("float64", "float32"): 'asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x))',
}


@dataclass(frozen=True)
class Planes:
    """The pixels of several planes, shaped (count, H, W), or of volumes, shaped (count, D, H, W).

    The arrays are NumPy's or CuPy's. `valid` has the same shape, or is None where every pixel is valid.
    """

    pixels: Any
    valid: Any = None

    def __getitem__(self, index: Any) -> "Planes":
        if self.valid is None:
            return Planes(self.pixels[index])
        return Planes(self.pixels[index], self.valid[index])

    def map(self, rearrange: Callable[[Any], Any]) -> "Planes":
        """Return the pixels and their validity, each rearranged by this function."""
        return Planes(rearrange(self.pixels), None if self.valid is None else rearrange(self.valid))

    def on_host(self) -> "Planes":
        return Planes(to_host(self.pixels), to_host(self.valid))

    def where(self, condition: Any) -> "Planes":
        """Return the same pixels, of which only those stay valid where the condition holds."""
        condition = moved_beside(self.pixels, condition)
        if self.valid is not None:
            condition = condition & self.valid
        if condition.shape != self.pixels.shape:
            condition = np.broadcast_to(condition, self.pixels.shape)
        return Planes(self.pixels, condition)

    def filled(self, value: Any) -> Any:
        """Return the pixels, with this value in place of the invalid ones."""
        if self.valid is None:
            return self.pixels
        return np.where(self.valid, self.pixels, self.pixels.dtype.type(value))


def is_instance(value: Any, module: str, name: str) -> bool:
    """Check a type without importing it: a library that is not loaded has made no arrays."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_of_cupy(value: Any) -> bool:
    """Unlike `is_on_device`, this can be asked of anything."""
    return is_instance(value, "cupy", "ndarray")


def is_on_device(array: Any) -> bool:
    return array is not None and not isinstance(array, np.ndarray)


def array_module(array: Any) -> ModuleType:
    """Return NumPy or CuPy, whichever the array belongs to."""
    return sys.modules["cupy"] if is_on_device(array) else np


def ndimage_for(array: Any) -> ModuleType:
    """Return SciPy's `ndimage`, or for an array on a card CuPy's."""
    return import_module("cupyx.scipy.ndimage" if is_on_device(array) else "scipy.ndimage")


def to_host(array: Any) -> Any:
    return array.get() if is_on_device(array) else array


def cast(array: Any, dtype: Any, **options: Any) -> Any:
    """Do what `astype` does on the host. CuPy's would make zero of float32's values under 1.2e-38."""
    if is_of_cupy(array):
        types = array.dtype.name, np.dtype(dtype).name
        if types in _EXACT_CASTS:
            return _cast_kernel(*types)(array)
    return array.astype(dtype, **options)


def unflushed(array: Any) -> Any:
    """Return values that compare and subtract as on the host. CuPy takes float32's under 1.2e-38 as zero."""
    return cast(array, np.float64) if array.dtype == np.float32 and is_of_cupy(array) else array


@cache
def _cast_kernel(source: str, target: str) -> Any:
    code = _EXACT_CASTS[source, target]
    return sys.modules["cupy"].ElementwiseKernel(f"{source} x", f"{target} y", code, f"{source}_to_{target}")


def plain_samples(array: Any) -> Any:
    """Return the same values in the host's byte order, and booleans as bytes of 0 and 1."""
    if array.dtype.kind == "b":
        return (array.view(np.uint8) != 0).view(np.uint8)  # Pillow stores True as 255
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def moved_beside(model: Any, array: Any, out: Any = None) -> Any:
    """Move an array, if need be, to where `model` is; into `out`, if that is given."""
    if not is_on_device(model):
        return to_host(array)
    if is_on_device(array) and array.data.device_id == model.data.device_id:
        return array
    with model.device:
        if out is None:
            return array_module(model).asarray(array)
        out.set(array)
        return out


def concatenated(parts: Sequence[Planes], axis: int = 0) -> Planes:
    if len(parts) == 1:
        return parts[0]
    xp = array_module(parts[0].pixels)
    pixels = xp.concatenate([part.pixels for part in parts], axis)
    if all(part.valid is None for part in parts):
        return Planes(pixels)
    valid = [xp.ones(part.pixels.shape, bool) if part.valid is None else part.valid for part in parts]
    return Planes(pixels, xp.concatenate(valid, axis))


def assembled(parts: Iterable[tuple[Any, Planes]], shape: tuple[int, ...], dtype: np.dtype) -> Planes:
    """Put each part at its index as it comes, so that they are never all in memory twice. There is at least one."""
    pixels: Any = None
    valid: Any = None
    for index, part in parts:
        if pixels is None:
            pixels = array_module(part.pixels).empty(shape, dtype)
        pixels[index] = moved_beside(pixels, part.pixels)
        if part.valid is not None:
            if valid is None:
                valid = array_module(pixels).ones(shape, bool)
            valid[index] = moved_beside(pixels, part.valid)
    return Planes(pixels, valid)


def check_memory(needed: int, what: str, remedy: str) -> None:
    """Refuse what cannot fit: the allocation itself may succeed, and the process be killed later."""
    if needed <= 2**28:
        return
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    if needed > free:
        raise TooLarge(f"{what} need {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB are free; {remedy}")
