"""Symbolic numbers. Running a formula on them records it, so that it can be printed for each back end.

An `Int` is exact and carries the bounds of its value, from which the width of every sum and product is derived.
A `Real` is a floating-point number. Dividing gives a `Real`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Int:
    """An exact integer between `low` and `high`, however many bits that takes."""

    op: str
    args: tuple[Any, ...]
    low: int
    high: int

    def __add__(self, other: Int | int) -> Int:
        other = _as_int(other)
        if ZERO in (self, other):
            return other if self == ZERO else self
        return Int("+", (self, other), self.low + other.low, self.high + other.high)

    def __sub__(self, other: Int | int) -> Int:
        other = _as_int(other)
        return Int("-", (self, other), self.low - other.high, self.high - other.low)

    def __mul__(self, other: Int | int) -> Int:
        other = _as_int(other)
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Int("*", (self, other), min(corners), max(corners)) if other != ONE else self

    __radd__ = __add__
    __rmul__ = __mul__

    def __pow__(self, exponent: int) -> Int:
        return self if exponent == 1 else self ** (exponent // 2) * self ** (exponent - exponent // 2)

    def __abs__(self) -> Int:
        return Int("abs", (self,), 0, max(-self.low, self.high))

    def __truediv__(self, other: Int | Real) -> Real:
        return real(self) / other

    def bits(self, first: int, count: int) -> Int:
        """`count` bits of a non-negative value, from bit `first` up."""
        return Int("bits", (self, first, count), 0, min(self.high >> first, 2**count - 1))

    def equals(self, other: Int | int) -> Int:
        """1 where the two are equal, else 0."""
        return Int("equals", (self, _as_int(other)), 0, 1)

    def within(self, low: int, high: int) -> Int:
        """The same value, with bounds that algebra gives and interval arithmetic cannot see."""
        return replace(self, low=max(low, self.low), high=min(high, self.high))


@dataclass(frozen=True)
class Real:
    """A floating-point number."""

    op: str
    args: tuple[Any, ...]

    def __add__(self, other: Number) -> Real:
        return Real("+", (self, real(other))) if other != 0 else self

    def __sub__(self, other: Number) -> Real:
        return Real("-", (self, real(other)))

    def __rsub__(self, other: Number) -> Real:
        return real(other) - self

    def __mul__(self, other: Number) -> Real:
        if self.op == "call" and self.args[0] == "per_count" and isinstance(other, int | float):
            _, numerator, count, scale = self.args  # the constant joins the reciprocal, at no cost
            return call("per_count", numerator, count, scale.args[0] * other)
        return Real("*", (self, real(other))) if other != 1 else self

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Int | Real) -> Real:
        # Many features divide by the same count, which is often a constant, so that case has a function of its own.
        return call("per_count", self, other, 1) if isinstance(other, Int) else call("divide", self, other)


Number = Int | Real | float
ZERO = Int("constant", (0,), 0, 0)
ONE = Int("constant", (1,), 1, 1)


def _as_int(value: Int | int) -> Int:
    return value if isinstance(value, Int) else Int("constant", (value,), value, value)


def variable(name: str, high: int) -> Int:
    """A value from 0 to `high` that the back end supplies."""
    return Int("variable", (name,), 0, high)


def real(value: Number) -> Real:
    """`value`, rounded to floating point."""
    if isinstance(value, Real):
        return value
    return Real("convert", (value,)) if isinstance(value, Int) else Real("constant", (float(value),))


def call(function: str, *args: Number) -> Real:
    """A function that both back ends define under this name."""
    return Real("call", (function, *map(real, args)))


def sqrt(value: Number) -> Real:
    return call("sqrt", value)


def if_positive(test: Number, then: Number, otherwise: Number) -> Real:
    return call("if_positive", test, then, otherwise)


def nearest(value: Real, high: int) -> Int:
    """The integer nearest to `value`, which lies between 0 and `high`; 0 for the NaN of an empty window."""
    return Int("truncate", (if_positive(value, value + 0.5, 0),), 0, high)


def find(op: str, roots: list[Real]) -> list[Int]:
    """The distinct nodes of one kind that `roots` depend on, in order of first use."""
    found: dict[Int, None] = {}
    seen: set[int] = set()

    def visit(node: object) -> None:
        if isinstance(node, Int | Real) and id(node) not in seen:
            seen.add(id(node))
            if isinstance(node, Int) and node.op == op:
                found[node] = None
            for argument in node.args:
                visit(argument)

    for root in roots:
        visit(root)
    return list(found)
