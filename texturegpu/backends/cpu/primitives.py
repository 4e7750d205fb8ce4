"""The casts and functions that printed formulas call, for Numba. `cuda/kernels/primitives.cuh` is the twin."""

import math

import numpy as np

from .compiling import inline

i32, u32, i64, u64, f32, f64 = np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64
sqrt, expm1, atan2 = math.sqrt, math.expm1, math.atan2
not_a_number = math.nan


@inline
def divide(numerator: float, denominator: float) -> float:
    return numerator / (denominator if denominator else type(denominator)(not_a_number))


@inline
def per_count(numerator: float, count: float, scale: float) -> float:
    return divide(numerator, count) * scale


@inline
def fmax(first: float, second: float) -> float:
    return second if second > first or first != first else first


@inline
def fmin(first: float, second: float) -> float:
    return second if second < first or first != first else first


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
