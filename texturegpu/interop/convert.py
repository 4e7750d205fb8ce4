"""Any array as a NumPy or CuPy one, which shares its memory where it can."""

from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from texturegpu.arrays import is_instance, is_of_cupy, to_host
from texturegpu.backends.cuda import card
from texturegpu.errors import WrongArgument
from texturegpu.image.luma import Luma
from . import tensors

_DLPACK_ON_CARD = (2, 13)  # kDLCUDA and kDLCUDAManaged


def is_lazy(value: Any) -> bool:
    return is_instance(value, "dask.array", "Array")


def is_data_array(value: Any) -> bool:
    return is_instance(value, "xarray", "DataArray")


def as_luma(image: Any, may_stay_lazy: bool = False) -> Luma:
    if not isinstance(image, Luma):
        return Luma(as_array("image", image, may_stay_lazy))
    valid = None if image.valid is None else as_array("mask", image.valid)
    return replace(image, pixels=as_array("image", image.pixels), valid=valid)


def as_out(out: Any) -> Any:
    """Return a view through which the caller's `out` is written, or None."""
    if out is None or (isinstance(out, np.ndarray) and not isinstance(out, np.ma.MaskedArray)):
        return out
    if is_data_array(out):
        return as_out(out.data)
    if tensors.is_tensor(out):
        return tensors.as_out(out)
    if isinstance(out, np.ma.MaskedArray) or not (hasattr(out, "__dlpack__") or _is_on_card(out)):
        raise WrongArgument("out", type(out), "give a float32 array that can be written in place, or an earlier Maps")
    return as_array("out", out)


def as_numpy(array: Any) -> np.ndarray:
    """Return the values of maps of any kind, in host memory."""
    return to_host(as_array("array", array))


def as_array(name: str, value: Any, may_stay_lazy: bool = False) -> Any:
    """Return the argument of this name as a NumPy or CuPy array."""
    if type(value) is np.ndarray or is_of_cupy(value) or isinstance(value, np.ma.MaskedArray):
        return value
    if is_data_array(value):
        return as_array(name, value.data, may_stay_lazy)
    if is_lazy(value):
        return value if may_stay_lazy else as_array(name, value.compute())
    try:
        return _convert(value)
    except (TypeError, ValueError, BufferError) as error:
        raise WrongArgument(name, type(value), f"give an array of real numbers ({error})") from error


def _convert(value: Any) -> Any:
    if tensors.is_tensor(value):
        return tensors.as_array(value)
    if isinstance(value, list | tuple):
        return np.ma.asarray(value)  # a list of masked arrays keeps their masks
    if _is_on_card(value):
        # Both protocols make CuPy wait for the stream that is still writing the array.
        if hasattr(value, "__dlpack__"):
            return _cupy().from_dlpack(value)
        return _cupy().asarray(value)
    if hasattr(value, "__dlpack__") and not (isinstance(value, np.ndarray) or hasattr(value, "__array__")):
        return np.from_dlpack(value)
    return np.asarray(value)


def _is_on_card(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_ON_CARD
    return hasattr(value, "__cuda_array_interface__")


def _cupy() -> ModuleType:
    card.require()
    import cupy

    return cupy
