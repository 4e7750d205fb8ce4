"""Runs printed terms and formulas on traced vectors. `cuda/kernels/primitives.cuh` is the twin."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import from_dtype

from texturegpu.compiler.printer import Listing
from texturegpu.compiler.program import XLOGX_TABLE_SIZE, Program
from .tracing import VECTOR_BYTES, Array, Value, Variable, call, cast, current, minimum, select, vector, when

LANES = VECTOR_BYTES // 4
i32, u16, u32, i64, u64, f32, f64 = (partial(cast, dtype=dtype) for dtype in ("i4", "u2", "u4", "i8", "u8", "f4", "f8"))


def evaluate(program: Program, listing: Listing, lanes: Any = LANES, **inputs: Any) -> list[Value]:
    """Return the listing's results, as vectors; or with no lanes, as scalars."""
    real = partial(cast, dtype=f"f{program.real_bits // 8}", lanes=lanes)
    names = _NAMES | {"real": real, "xlogx": partial(xlogx, program)} | inputs
    for name, expression in listing.lines:
        names[name] = eval(expression, names)
    return [cast(value, value.dtype, lanes) for value in (eval(result, names) for result in listing.results)]


def xlogx(program: Program, table: Array, count: Value) -> Value:
    """Return count · ln count in fixed point."""
    if count.lanes:  # away from edges and masks, all lanes have the same count
        result = Variable(cast(xlogx(program, table, count[0]), np.uint64, count.lanes))
        with when((count != count[0]).any()):
            result.set(count.each(partial(xlogx, program, table)))
        return result
    result = Variable(table[minimum(i64(count), table.shape[0] - 1)])
    if program.most_count >= XLOGX_TABLE_SIZE:
        with when(i64(count) >= XLOGX_TABLE_SIZE):
            result.set(call("rint", f64(count) * call("log", f64(count)) * 2.0 ** program.window.log_bits()))
    return result


class Weights:
    """The table that terms look up: a row of `levels` for each weighted feature."""

    def __init__(self, table: Array, levels: int) -> None:
        self._table, self._levels = table, levels

    def __getitem__(self, index: Value) -> Value:
        if self._levels > 8 * LANES:
            return index.each(self._table.__getitem__)
        # A short row fits a few registers, and picking lanes of a register is one instruction.
        row = index[0] & u32(-self._levels)
        k = index & self._levels - 1
        parts = [self._table.by(LANES)[row + first] for first in range(0, self._levels, LANES)]
        result, *others = ((k & LANES - 1).each(part.__getitem__) for part in parts)
        for number, other in enumerate(others, 1):
            result = select(i32(k) >= number * LANES, other, result)
        return result


def divide(numerator: Value, denominator: Value) -> Value:
    return numerator / select(denominator != 0, denominator, math.nan)


def fmax(first: Value, second: Value) -> Value:
    return select((second > first) | (first != first), second, first)


def fmin(first: Value, second: Value) -> Value:
    return select((second < first) | (first != first), second, first)


def _unwrap(wrapped: Value, roughly: Value) -> Value:
    """Return an integer from its value modulo 2⁶⁴ and a rough value."""
    return f64(wrapped) + call("rint", (roughly - f64(wrapped)) * 2.0**-64) * 2.0**64


def _lane_by_lane(function: Callable[..., float]) -> Callable[..., Value]:
    def apply(*values: Value) -> Value:
        kind = from_dtype(values[0].dtype)
        scalar = current.context.get_function(function, kind(*[kind] * len(values)))
        results = (scalar(current.builder, [value[lane].llvm for value in values]) for lane in range(LANES))
        return vector([Value(result, values[0].dtype) for result in results])

    return apply


_NAMES: dict[str, Any] = {
    **{"i32": i32, "u32": u32, "i64": i64, "u64": u64, "f64": f64, "not_a_number": math.nan, "unwrap": _unwrap},
    **{"divide": divide, "fmax": fmax, "fmin": fmin, "square_root": partial(call, "sqrt")},
    **{"expm1": _lane_by_lane(math.expm1), "atan2": _lane_by_lane(math.atan2)},
    "per_count": lambda numerator, count, scale: divide(numerator, count) * scale,
    "if_positive": lambda test, then, otherwise: select(test > 0, then, otherwise),
}
