"""The language of formulas: symbolic numbers. Running a formula on them records it, to be printed for each back end.

An `Int` is exact and carries the bounds of its value, from which the width of every sum and product is derived.
A `Real` is a floating-point number; dividing, or meeting a float, gives one. Both take + − * / ** and `abs`, and
comparing two `Int`s gives 0 or 1. Dividing by 0 gives NaN. What cannot be computed raises `FormulaError`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NoReturn

WINDOW = frozenset({"window"})  # what a sum or a count reads, where a term reads the variables of one pair
_MOST_BITS = 110  # past this, float64 cannot tell how often an integer has wrapped round 2⁶⁴


class FormulaError(ValueError):
    """The back ends could not compute this formula rightly."""


@dataclass(frozen=True, eq=False)
class _Node:
    """Equal expressions are one object, so `is` compares them."""

    op: str
    args: tuple[Any, ...]
    reads: frozenset[str]

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise FormulaError("Python cannot branch on a symbolic number: use if_positive, minimum or maximum")

    def __eq__(self, other: object) -> Any:
        raise FormulaError("only whole numbers can be compared: use if_positive")

    def __radd__(self, other: Any) -> Any:
        return self + other  # type: ignore[operator]

    def __rmul__(self, other: Any) -> Any:
        return self * other  # type: ignore[operator]

    def __rtruediv__(self, other: float) -> Real:
        return real(other) / self  # type: ignore[operator]

    def __neg__(self) -> Any:
        return 0 - self  # type: ignore[operator]

    def __pow__(self, exponent: float) -> Any:
        if not isinstance(exponent, int):
            raise FormulaError("an exponent must be a plain whole number; for a root, use sqrt")
        if exponent < 0:
            return 1 / self**-exponent
        if exponent < 2:
            return self if exponent else ONE
        return self ** (exponent // 2) * self ** (exponent - exponent // 2)


@dataclass(frozen=True, eq=False)
class Int(_Node):
    """An exact integer between `low` and `high`."""

    low: int
    high: int

    __hash__ = object.__hash__

    def __add__(self, other: Number) -> Any:
        if not isinstance(other, Int | int):
            return real(self) + other
        other = whole(other)
        if self is ZERO:
            return other
        if other is ZERO:
            return self
        return integer("+", (self, other), self.low + other.low, self.high + other.high)

    def __sub__(self, other: Number) -> Any:
        if not isinstance(other, Int | int):
            return real(self) - other
        other = whole(other)
        if other is ZERO:
            return self
        return integer("-", (self, other), self.low - other.high, self.high - other.low)

    def __rsub__(self, other: float) -> Any:
        return (whole(other) if isinstance(other, int) else real(other)) - self

    def __mul__(self, other: Number) -> Any:
        if not isinstance(other, Int | int):
            return real(self) * other
        other = whole(other)
        if other is ONE:
            return self
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        low = max(min(corners), 0) if other is self else min(corners)
        return integer("*", (self, other), low, max(corners))

    def __truediv__(self, other: Number) -> Real:
        return real(self) / other

    def __abs__(self) -> Int:
        if self.low >= 0:
            return self
        return integer("abs", (self._in_a_word(),), 0, max(-self.low, self.high))

    def __eq__(self, other: Any) -> Any:
        return integer("== 0", ((self - whole(other))._in_a_word(),), 0, 1)

    def __ne__(self, other: Any) -> Any:
        return 1 - (self == other)

    def __gt__(self, other: Int | int) -> Int:
        return integer("> 0", ((self - whole(other))._in_a_word(),), 0, 1)

    def __ge__(self, other: Int | int) -> Int:
        return self > whole(other) - 1

    def __lt__(self, other: Int | int) -> Int:
        return whole(other) > self

    def __le__(self, other: Int | int) -> Int:
        return whole(other) >= self

    def bits(self, first: int, count: int) -> Int:
        """Return `count` bits of a value, from bit `first` up."""
        if self.low < 0:
            raise FormulaError("only a number that is never negative has bits")
        return integer("bits", (self._in_a_word(), first, count), 0, min(self.high >> first, 2**count - 1))

    def within(self, low: int, high: int) -> Int:
        """Return the same value, with bounds that algebra gives and interval arithmetic cannot see."""
        return integer(self.op, self.args, max(low, self.low), min(high, self.high), self.reads)

    @property
    def machine_type(self) -> str | None:
        """Return the narrowest type that holds the value and its negation, if any does."""
        limits = {"i32": (2**31, 2**31), "u32": (1, 2**32), "i64": (2**63, 2**63), "u64": (1, 2**64)}
        return next((name for name, (under, over) in limits.items() if -under < self.low and self.high < over), None)

    def _in_a_word(self) -> Int:
        if not self.machine_type:
            raise FormulaError("a whole number of over 64 bits can only be added, multiplied and divided")
        return self


class Real(_Node):
    """A floating-point number."""

    def __add__(self, other: Number) -> Real:
        return self if real(other) is real(0) else _real("+", (self, real(other)))

    def __sub__(self, other: Number) -> Real:
        if self is real(0):
            return _real("negate", (real(other),))
        return _real("-", (self, real(other)))

    def __rsub__(self, other: float) -> Real:
        return real(other) - self

    def __mul__(self, other: Number) -> Real:
        if self.op == "per_count" and isinstance(other, int | float):
            numerator, count, scale = self.args  # the constant joins the reciprocal, at no cost
            return _call("per_count", numerator, count, scale.args[0] * other)
        return self if real(other) is real(1) else _real("*", (self, real(other)))

    def __truediv__(self, other: Number) -> Real:
        if isinstance(other, Int):  # many features divide by the same count, which is often a constant
            return _call("per_count", self, other, 1)
        return _call("divide", self, other)

    def __abs__(self) -> Real:
        return maximum(self, -self)


Number = Int | Real | float


def _reads(args: tuple[Any, ...]) -> frozenset[str]:
    reads = frozenset().union(*(each.reads for each in args if isinstance(each, _Node)))
    if reads > WINDOW:
        raise FormulaError("it mixes a pair's own levels with a sum over the window: expand it into sums of terms")
    return reads


def integer(op: str, args: tuple[Any, ...], low: int, high: int, reads: frozenset[str] | None = None) -> Int:
    """Return a node of the record. Unless told, it reads what its arguments do."""
    if max(-low, high).bit_length() > _MOST_BITS:
        raise FormulaError(f"a whole number in it can pass {_MOST_BITS} bits: divide sooner")
    reads = reads or _reads(args)
    if low == high:
        return _interned("constant", (), frozenset(), low, high)
    return _interned(op, args, reads, low, high)


_interned = cache(Int)


@cache
def _real(op: str, args: tuple[Any, ...]) -> Real:
    return Real(op, args, _reads(args))


def whole(value: Any) -> Int:
    if isinstance(value, Int):
        return value
    if isinstance(value, int):
        return integer("constant", (), int(value), int(value))
    raise FormulaError("only whole numbers can be summed over pairs or compared: scale the sum, or use mean_weight")


ZERO, ONE = whole(0), whole(1)


def variable(name: str, high: int, reads: frozenset[str] | None = None) -> Int:
    """Return a value from 0 to `high` that the back end supplies: for each pair, unless it reads the `WINDOW`."""
    return integer("variable", (name,), 0, high, reads or frozenset({name}))


def real(value: Number) -> Real:
    """Return `value`, rounded to floating point."""
    if isinstance(value, Real):
        return value
    if isinstance(value, Int):
        return _real("convert", (value,))
    if abs(value) > 2.0**127:
        raise FormulaError(f"the constant {value} is too large for float32")
    return _real("constant", (math.nan if math.isnan(value) else float(value),))


def _call(function: str, *args: Number) -> Real:
    """Record a call of a function that both back ends define under this name."""
    return _real(function, tuple(map(real, args)))


def sqrt(value: Number) -> Real:
    return _call("square_root", value)


def expm1(value: Number) -> Real:
    return _call("expm1", value)


def atan2(y: Number, x: Number) -> Real:
    return _call("atan2", y, x)


def minimum(first: Number, second: Number) -> Real:
    """Return the lesser, or the one that is not NaN."""
    return _call("fmin", first, second)


def maximum(first: Number, second: Number) -> Real:
    return _call("fmax", first, second)


def if_positive(test: Number, then: Number, otherwise: Number) -> Real:
    return _call("if_positive", test, then, otherwise)


def nodes(roots: Iterable[Any], seen: set[Any] | None = None) -> Iterator[Any]:
    """Yield each node that `roots` depend on, once, in order of first use."""
    seen = seen or set()
    for node in roots:
        if isinstance(node, _Node) and node not in seen:
            seen.add(node)
            yield node
            yield from nodes(node.args, seen)
