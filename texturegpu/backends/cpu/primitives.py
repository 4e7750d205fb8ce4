"""The casts and functions that printed formulas call, for Numba. `cuda/kernels/primitives.cuh` is the twin."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit
from numba.core.compiler import Compiler

i32, u32, i64, u64, f32, f64 = np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64
sqrt, expm1, atan2 = math.sqrt, math.expm1, math.atan2
not_a_number = math.nan


def _compiler(**options: Any) -> Any:
    def compile_lazily(function: Any) -> Any:
        # No fastmath: the vector and scalar forms of a loop must round alike, or the bits would depend on the tiling.
        compiled = njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # nowhere to cache: compile in each process
            compiled.enable_caching()
        return compiled

    return compile_lazily


kernel = _compiler()
# For kernels that allocate nothing: counting the references to each row that they slice would take much of their time.
row_kernel = _compiler(_nrt=False)
row_inline = _compiler(_nrt=False, forceinline=True)
inline: Any = njit(inline="always", error_model="numpy")


class NoOverlap(Compiler):
    """Promises that what a function writes overlaps no other argument. A table look-up vectorises only with that."""

    def define_pipelines(self) -> list:
        self.state.flags.noalias = True
        return super().define_pipelines()


@inline
def divide(numerator: float, denominator: float) -> float:
    return numerator / denominator


@inline
def per_count(numerator: float, count: float, scale: float) -> float:
    return numerator / count * scale


@inline
def if_positive(test: float, then: float, otherwise: float) -> float:
    return then if test > 0 else otherwise


@inline
def unwrap(wrapped: int, roughly: float) -> float:
    """An integer from its value modulo 2⁶⁴ and a rough value."""
    return f64(wrapped) + np.rint((roughly - f64(wrapped)) * 2.0**-64) * 2.0**64


@inline
def table_or_xlogx(table: np.ndarray, count: int, scale: float) -> np.uint64:
    return table[u64(count)] if count < table.size else u64(np.rint(count * math.log(count) * scale))
