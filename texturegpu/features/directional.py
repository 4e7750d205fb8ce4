"""The direction and strength of stripes, from the contrasts in four directions."""

import math
from collections.abc import Sequence

from .expressions import Int, Real, atan2, if_positive, minimum, sqrt, variable
from .family import ANGLES, Feature, Offsets, PairFamily, Window, offsets_at
from .pairs import Pairs

_LAST_FLOAT32_UNDER_180 = 180 - 2**-16


class _Directional(PairFamily):
    """Its formulas see the four directions pooled in one window, and take them apart by the variable "offset"."""

    def offsets(self, asked: Offsets, distances: Sequence[int]) -> Offsets:
        return offsets_at(distances[:1], ANGLES, len(asked[0]))

    def combine(self, asked: str) -> str:
        return "merged"


def _direction_sums(w: Pairs, angle: int) -> tuple[Int, Int]:
    """Return the sum of k², and the number of pairs, in one direction."""
    chosen = variable("offset", len(ANGLES) - 1) == ANGLES.index(angle)
    return w.sum(chosen * w.k**2), w.sum(chosen)


def _contrast_gap(w: Pairs, first: int, second: int) -> Real:
    """Return one direction's contrast less another's: exactly 0 where they are equal, NaN where either has no pair."""
    sum_1, pairs_1 = _direction_sums(w, first)
    sum_2, pairs_2 = _direction_sums(w, second)
    return if_positive(pairs_1 * pairs_2, (sum_1 * pairs_2 - sum_2 * pairs_1) / (pairs_1 * pairs_2), math.nan)


def _contrast_vector(w: Pairs) -> tuple[Real, Real, Real]:
    """Return u, v and hypot(u, v)."""
    u = _contrast_gap(w, 0, 90)
    v = _contrast_gap(w, 45, 135) * 0.5
    return u, v, sqrt(u * u + v * v)


def _orientation(w: Pairs) -> Real:
    u, v, length = _contrast_vector(w)
    # Turning the vector half a circle adds the 90° and keeps angles near 0° accurate.
    angle = atan2(-v, -u) * (90 / math.pi)
    wrapped = if_positive(-angle, minimum(angle + 180, _LAST_FLOAT32_UNDER_180), angle)
    return if_positive(length, wrapped, math.nan)


def _anisotropy(w: Pairs) -> Real:
    length = _contrast_vector(w)[2]
    sum_0, pairs_0 = _direction_sums(w, 0)
    sum_90, pairs_90 = _direction_sums(w, 90)
    both = sum_0 / pairs_0 + sum_90 / pairs_90
    return if_positive(length, if_positive(both - length, length / both, 1), length)


def _reference(window: Window) -> dict[str, float]:
    """Return the textbook's values. The contrasts are exact fractions, so that equal ones cancel."""
    from fractions import Fraction

    differences = [i - j for i, j in map(window.pairs, window.offsets)]
    if not all(map(len, differences)):
        return {"orientation": math.nan, "anisotropy": math.nan}
    c0, c45, c90, c135 = (Fraction(int((each**2).sum()), len(each)) for each in differences)
    u, v = c0 - c90, (c45 - c135) / 2
    if u == v == 0:
        return {"orientation": math.nan, "anisotropy": 0.0}
    return {
        "orientation": min((math.degrees(math.atan2(v, u)) / 2 + 90) % 180, _LAST_FLOAT32_UNDER_180),
        "anisotropy": min(1.0, math.hypot(u, v) / (c0 + c90)) if c0 + c90 else 1.0,
    }


_ORIENTATION = "(atan2(v, u)/2 + 90°) mod 180°, with u = c0 − c90 and v = (c45 − c135)/2; NaN where u = v = 0"
_ANISOTROPY = "min(1, hypot(u, v) / (c0 + c90)); 0 on a flat window"
_FEATURES = (
    Feature("orientation", _ORIENTATION, _orientation, float32_pairs=math.inf, period=180),
    Feature("anisotropy", _ANISOTROPY, _anisotropy, float32_pairs=math.inf),
)
_NOTATION = "c0, c45, c90 and c135 are the contrasts at those angles, at the first distance."
DIRECTIONAL = _Directional("directional", _FEATURES, notation=_NOTATION, reference=_reference, by_slice=False)
