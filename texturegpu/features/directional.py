"""The direction and strength of stripes, from the contrasts in four directions."""

import math
from collections.abc import Sequence

from .expressions import Int, Real, atan2, if_positive, minimum, sqrt, variable
from .family import ANGLES, Family, Feature, Offsets, offsets_at
from .pairs import Pairs


class _Directional(Family):
    """Its formulas see the four directions pooled in one window, and take them apart by the variable "offset"."""

    def offsets(self, asked: Offsets, distances: Sequence[int]) -> Offsets:
        return offsets_at(distances[:1], ANGLES, len(asked[0]))

    def combine(self, asked: str) -> str:
        return "merged"


def _direction_sums(w: Pairs, angle: int) -> tuple[Int, Int]:
    """The sum of k², and the number of pairs, in one direction."""
    chosen = variable("offset", len(ANGLES) - 1) == ANGLES.index(angle)
    return w.sum(chosen * w.k**2), w.sum(chosen)


def _contrast_gap(w: Pairs, first: int, second: int) -> Real:
    """One direction's contrast less another's: exactly 0 where they are equal, NaN where either has no pair."""
    (sum_1, pairs_1), (sum_2, pairs_2) = _direction_sums(w, first), _direction_sums(w, second)
    return if_positive(pairs_1 * pairs_2, (sum_1 * pairs_2 - sum_2 * pairs_1) / (pairs_1 * pairs_2), math.nan)


def _contrast_vector(w: Pairs) -> tuple[Real, Real, Real]:
    """u, v and hypot(u, v)."""
    u, v = _contrast_gap(w, 0, 90), _contrast_gap(w, 45, 135) * 0.5
    return u, v, sqrt(u * u + v * v)


def _orientation(w: Pairs) -> Real:
    u, v, length = _contrast_vector(w)
    # Turning the vector half a circle adds the 90° and keeps angles near 0° accurate.
    angle = atan2(-v, -u) * (90 / math.pi)
    last_float32_under_180 = 180 - 2**-16
    wrapped = if_positive(-angle, minimum(angle + 180, last_float32_under_180), angle)
    return if_positive(length, wrapped, math.nan)


def _anisotropy(w: Pairs) -> Real:
    length = _contrast_vector(w)[2]
    (sum_0, pairs_0), (sum_90, pairs_90) = _direction_sums(w, 0), _direction_sums(w, 90)
    both = sum_0 / pairs_0 + sum_90 / pairs_90
    return if_positive(length, if_positive(both - length, length / both, 1), length)


_ORIENTATION = "(atan2(v, u)/2 + 90°) mod 180°, with u = c0 − c90 and v = (c45 − c135)/2; NaN where u = v = 0"
_ANISOTROPY = "min(1, hypot(u, v) / (c0 + c90)); 0 on a flat window"
_FEATURES = (
    Feature("orientation", _ORIENTATION, _orientation, float32_pairs=math.inf, period=180),
    Feature("anisotropy", _ANISOTROPY, _anisotropy, float32_pairs=math.inf),
)
DIRECTIONAL = _Directional("directional", _FEATURES, by_slice=False)
