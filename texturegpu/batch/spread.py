"""Levels that an outlier or a wide range leaves nearly unused, which destroys the texture."""

import math

import numpy as np

from texturegpu.arrays import Patch
from texturegpu.quantize import Quantizer, valid_values

_SAMPLED_PIXELS = 2**15
_MANY_VALUES = 16  # fewer are classes or labels, which no range would spread


class Sample:
    """Some values of a plane, the same however it is cut into strips."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._every = max(math.prod(shape) // _SAMPLED_PIXELS, 1)
        while math.gcd(self._every, 2 * shape[-1]) > 1:  # so that it does not keep to some columns
            self._every += 1
        self._left, self._first = math.prod(shape), 0
        self._values: list[np.ndarray] = []
        self.has_valid = False

    def add(self, strip: Patch) -> Patch:
        """Take in the next strip, and pass it on. Further passes over the plane are ignored."""
        if self._left:
            taken = (None if each is None else each.ravel()[self._first :: self._every].copy() for each in strip)
            self._values.append(valid_values(*taken))
            self.has_valid = self.has_valid or bool(self._values[-1].size or valid_values(*strip).size)
            self._left, self._first = self._left - strip[0].size, (self._first - strip[0].size) % self._every
        return strip

    def crowding(self, quantizer: Quantizer) -> str | None:
        """A warning, if the middle 98 % of many distinct values fall into an eighth of the levels or fewer."""
        values = np.sort(np.concatenate(self._values), kind="stable").astype(np.float64)
        middle = values[len(values) // 100 : len(values) - len(values) // 100]
        if len(distinct := middle[np.diff(middle, prepend=-np.inf) > 0]) < _MANY_VALUES:
            return None
        levels = quantizer(distinct)
        # Equal levels leave gaps beside a common value, which no setting would fill.
        used = np.ptp(levels) + 1 if quantizer.edges else len(np.unique(levels))
        if 8 * used > quantizer.levels or 2 * used > len(distinct):  # the latter: the values are mostly kept apart
            return None
        return (
            f"98 % of the values, {middle[0]:g} to {middle[-1]:g}, fall into {used} of the {quantizer.levels} levels "
            f"of the range {quantizer.range_text}, so most texture is lost; "
            "use --value-range p2:p98 or --quantize equal"
        )
