"""What formulas see of runs, zones and dependences, and of a whole region."""

import math
from dataclasses import dataclass

from .expressions import WINDOW, Int, Real, integer, real, variable, whole
from .pairs import Pairs, Weight

MOST_IN_A_REGION = 2**31 - 1  # pairs or items in one matrix
_GUARD_BITS = 20  # of a ratio, below its least value
_MOST_FRACTION_BITS = 64


@dataclass(frozen=True)
class Items(Pairs):
    """Pairs of a level, i, and a size less one, j."""

    top_j: int = 0

    @property
    def j(self) -> Int:
        return variable("j", self.top_j)

    @property
    def pixels(self) -> Int:
        """Return the number of valid pixels in a region."""
        return integer("pixels", (), 0, self.most_pairs, WINDOW)

    def mean_ratio(self, numerator: Int | int, denominator: Int) -> Real:
        """Return the mean of a ratio of terms. The denominator is at least 1."""
        fraction_bits = min(denominator.high.bit_length() + _GUARD_BITS, _MOST_FRACTION_BITS)
        return self._mean_in_fixed_point(numerator / real(denominator), whole(numerator).high, fraction_bits)

    def mean_product(self, first: Int, second: Int) -> Real:
        """Return the mean of a product, whose sum can be too wide for a whole number."""
        product = first * second
        if product.high * self.most_pairs < 2**64:
            return self.mean(product)
        return self._mean_in_fixed_point(real(product), product.high, 0)

    def _mean_in_fixed_point(self, term: Real, most: int, fraction_bits: int) -> Real:
        """Return a term's mean. It is cut into as many whole numbers as it takes to sum it exactly in any order."""
        limb_bits = 63 - self.most_pairs.bit_length()
        left = most.bit_length() + fraction_bits
        rest, mean = term * 2.0**fraction_bits, real(0)
        while left > 0:
            bits = min(left, limb_bits)
            left -= bits
            limb = integer("truncate", (rest * 2.0**-left,), 0, 2**bits)
            rest = rest - real(limb) * 2.0**left
            mean = self.mean(limb) * 2.0 ** (left - fraction_bits) + mean
        return mean


class RegionItems(Items):
    """Each region has a level count of its own, and its features are kept in float64."""

    def mean_weight(self, weight: Weight) -> Real:
        levels = variable("levels", self.top_level + 1)
        return self._mean_in_fixed_point(real(weight(self.k, levels)), 1, self.weight_bits)  # type: ignore[arg-type]

    def log_bits(self, histogram: str = "joint") -> int:
        return min(40, 62 - self._whole_log_bits)

    def _in_nats(self, bits: Int, fraction: int) -> Int:
        """Convert with more digits of ln 2 than the fraction holds, or its rounding would be in every pair."""
        upper, lower = divmod(round(math.log(2) * 2 ** (fraction + 20)), 2**20)
        return bits * upper + (bits * lower + 2**19).bits(20, 44)
