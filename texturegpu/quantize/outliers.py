"""The range of `value_range="auto"`: from the least value to the greatest, but for far outliers.

Set aside the thousandth of the values at each end, and call the ends of the rest a and b. A value is a far outlier if
it lies more than b − a beyond them. So only the two tails matter, and those of an image's parts merge.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from texturegpu.arrays import to_host, unflushed
from texturegpu.spec import Range

NO_RANGE = math.inf, -math.inf  # that of no value
FEWEST_WITH_OUTLIERS = 16
VALUES_FOR_ONE_ASIDE = 1000


def set_aside(count: Any) -> Any:
    """Return how many of so many values are set aside at each end. `count` is a number or an array."""
    return (count + VALUES_FOR_ONE_ASIDE - 1) // VALUES_FOR_ONE_ASIDE * (count >= FEWEST_WITH_OUTLIERS)


def fences(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the least and the greatest that a value can be, where a and b differ."""
    return a - (b - a), b + (b - a)


def spanning(*ranges: Range) -> Range:
    return min(lo for lo, _ in ranges), max(hi for _, hi in ranges)


@dataclass(frozen=True)
class Tail:
    """The `length` least of some values. `parts` hold all those under `bound`, and at least `length` are up to it."""

    length: int
    bound: float = math.inf
    parts: tuple[np.ndarray, ...] = ()

    def __add__(self, other: "Tail") -> "Tail":
        parts = self.parts + other.parts
        bound = min(self.bound, other.bound)
        if sum(map(len, parts)) <= 2 * self.length:
            return Tail(self.length, bound, parts)
        least = np.partition(np.concatenate(parts), self.length - 1)[: self.length].copy()
        return Tail(self.length, min(bound, float(least[-1])), (least,))

    def rising(self) -> np.ndarray:
        return np.sort(np.concatenate([*self.parts, np.full(self.length, self.bound)]))


@dataclass(frozen=True)
class Tails:
    low: Tail
    high: Tail  # of the negated values

    @classmethod
    def for_count(cls, count: int, a: float = math.inf, b: float = -math.inf) -> "Tails":
        """Start those of at most so many values. If known, a and b each have a whole tail at or beyond them."""
        length = set_aside(count) + 1
        return cls(Tail(length, a), Tail(length, -b))

    def of(self, values: Any) -> "Tails":
        """Return the tails of further values, as far as they can matter beside these."""
        floats = np.result_type(values.dtype, np.float32)
        exact = unflushed(values)
        low = to_host(values[exact < np.float64(self.low.bound)]).astype(floats, copy=False)
        high = to_host(values[exact > np.float64(-self.high.bound)]).astype(floats, copy=False)
        empty = Tails(replace(self.low, parts=()), replace(self.high, parts=()))
        return empty + Tails(replace(self.low, parts=(low,)), replace(self.high, parts=(-high,)))

    def __add__(self, other: "Tails") -> "Tails":
        return Tails(self.low + other.low, self.high + other.high)

    def range(self, count: int) -> Range:
        """Return the range, once these are the tails of all `count` values."""
        lowest, highest = self.low.rising(), -self.high.rising()
        a, b = float(lowest[set_aside(count)]), float(highest[set_aside(count)])
        floor, ceiling = fences(a, b) if a < b else (-math.inf, math.inf)
        return float(lowest[lowest >= floor][0]), float(highest[highest <= ceiling][0])
