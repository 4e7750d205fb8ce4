"""Weighted sums along one axis, with the same bits on the host and on a card.

CuPy's own `correlate1d` rounds otherwise than SciPy's, and compiles anew for each length of kernel.
"""

from functools import cache, lru_cache
from importlib.resources import files
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from texturegpu.arrays import array_module, is_on_device, ndimage_for

_THREADS_A_BLOCK, _SUMS_A_THREAD = 128, 4


def correlate(values: Any, weights: ArrayLike, axis: int) -> Any:
    """Correlate float64 values with an odd kernel, and keep the pixels at which that fits whole."""
    weights = np.array(weights, np.float64)
    reach, axis = len(weights) // 2, axis % values.ndim
    length = values.shape[axis] - 2 * reach
    if not is_on_device(values):
        return ndimage_for(values).correlate1d(values, weights, axis)[*[slice(None)] * axis, reach : reach + length]
    xp = array_module(values)
    sums = xp.empty((*values.shape[:axis], length, *values.shape[axis + 1 :]))
    outer, inner = prod(values.shape[:axis]), prod(values.shape[axis + 1 :])
    on_card, symmetry = _uploaded(tuple(weights.tolist()), values.device.id)
    run = _SUMS_A_THREAD if length >= _SUMS_A_THREAD and inner > 1 else 1  # along a row, neighbours share their loads
    threads = outer * -(-length // run) * inner
    blocks = -(-threads // _THREADS_A_BLOCK)
    arguments = (
        xp.ascontiguousarray(values),
        on_card,
        sums,
        np.int32(reach),
        *np.array([outer, length, inner], np.int64),
    )
    _kernel(symmetry, run)((blocks,), (_THREADS_A_BLOCK,), arguments)
    return sums


def correlate_mirrored(values: Any, weights: ArrayLike, axis: int) -> Any:
    """Correlate at every pixel, with the values mirrored about the first and the last."""
    if not is_on_device(values):
        return ndimage_for(values).correlate1d(values, weights, axis, mode="mirror")
    indices = np.pad(np.arange(values.shape[axis]), np.size(weights) // 2, "reflect")
    return correlate(values.take(array_module(values).asarray(indices), axis), weights, axis)


@cache
def _kernel(symmetry: int, run: int) -> Any:
    import cupy

    source = files(__package__).joinpath("correlate.cu").read_text("utf-8")
    return cupy.RawKernel(source, "correlate", ("--fmad=false", f"-DSYMMETRY={symmetry}", f"-DRUN={run}"))


@lru_cache(maxsize=256)
def _uploaded(weights: tuple[float, ...], device: int) -> tuple[Any, int]:
    """Return the weights on the current card, which is `device`, and 1 or -1 where their two sides pair."""
    import cupy

    reach, host = len(weights) // 2, np.array(weights)
    signs = [sign for sign in (1, -1) if (abs(host - sign * host[::-1])[:reach] <= np.finfo(float).eps).all()]
    return cupy.asarray(host, blocking=True), signs[0] if signs else 0
