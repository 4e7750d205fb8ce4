"""Each feature once: its name, and its formula over the exact sums of a window.

The formulas run on symbolic numbers. `program.py` turns the record into source for both fast back ends.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from texturegpu.features.expressions import Int, Real, call, if_positive, sqrt, variable
from texturegpu.features.pairs import Cooccurrence

Formula = Callable[[Cooccurrence], Real]


@dataclass(frozen=True)
class Feature:
    definition: str  # as `texturegpu features` prints it
    formula: Formula


def _variance(w: Cooccurrence) -> Real:
    return w.per_total(w.spread_x, power=2)


def _asm(w: Cooccurrence, histogram: str = "joint") -> Real:
    return w.per_total(w.squares(histogram), histogram, power=2)


def _correlation(w: Cooccurrence) -> Real:
    ratio = w.cospread / w.deviation_product
    if not w.symmetric:  # the roots round
        ratio = call("max", -1, call("min", 1, ratio))
    return if_positive(w.deviation_product, ratio, 1)


def _mutual_information(w: Cooccurrence) -> Real:
    most = w.information("joint").high
    return call("max", 0, (w.information("x") + w.information("y") - w.information("joint")).within(-most, most))


def _imc1(w: Cooccurrence) -> Real:
    larger = call("max", w.information("x"), w.information("y"))
    return if_positive(larger, 0 - _mutual_information(w) / larger, 0)


def _imc2(w: Cooccurrence) -> Real:
    return sqrt(0 - call("expm1", w.per_total(_mutual_information(w)) * (-2 * w.log_unit())))


def _weighted(definition: str, weight: Callable) -> Feature:
    return Feature(definition, lambda w: w.mean_weight(weight))


COOCCURRENCE_FEATURES = {
    "contrast": Feature("Σ p·k²", lambda w: w.mean(w.k**2)),
    "dissimilarity": Feature("Σ p·k", lambda w: w.mean(w.k)),
    "homogeneity": _weighted("Σ p / (1 + k²)", lambda k, levels: 1 / (1 + k**2)),
    "asm": Feature("Σ p²", _asm),
    "energy": Feature("√asm", lambda w: sqrt(_asm(w))),
    "max_probability": Feature("max p", lambda w: w.per_total(w.peak("joint"))),
    "entropy": Feature("−Σ p·log p", lambda w: w.entropy("joint")),
    "mean": Feature("μx", lambda w: w.mean_x + w.first_level),
    "variance": Feature("σx²", _variance),
    "std": Feature("σx", lambda w: sqrt(_variance(w))),
    "correlation": Feature("Σ p·(i − μx)(j − μy) / (σx·σy); 1 where σx·σy = 0", _correlation),
    "autocorrelation": Feature("Σ p·i·j", lambda w: w.mean((w.i + w.first_level) * (w.j + w.first_level))),
    "cluster_tendency": Feature("Σ p·(i + j − μx − μy)²", lambda w: w.variance(w.i + w.j)),
    "cluster_shade": Feature("Σ p·(i + j − μx − μy)³", lambda w: w.central_moment(w.i + w.j, 3)),
    "cluster_prominence": Feature("Σ p·(i + j − μx − μy)⁴", lambda w: w.central_moment(w.i + w.j, 4)),
    "sum_average": Feature("mean of p₊", lambda w: w.mean(w.i + w.j) + 2 * w.first_level),
    "sum_variance": Feature("variance of p₊", lambda w: w.variance(w.i + w.j)),
    "sum_entropy": Feature("entropy of p₊", lambda w: w.entropy("sum")),
    "difference_average": Feature("mean of p₋", lambda w: w.mean(w.k)),
    "difference_variance": Feature("variance of p₋", lambda w: w.variance(w.k)),
    "difference_entropy": Feature("entropy of p₋", lambda w: w.entropy("difference")),
    "difference_asm": Feature("Σ p₋²", lambda w: _asm(w, "difference")),
    "inverse_difference": _weighted("Σ p / (1 + k)", lambda k, levels: 1 / (1 + k)),
    "inverse_difference_normalized": _weighted("Σ p / (1 + k/L)", lambda k, levels: 1 / (1 + k / levels)),
    "inverse_difference_moment_normalized": _weighted(
        "Σ p / (1 + (k/L)²)", lambda k, levels: 1 / (1 + (k / levels) ** 2)
    ),
    "inverse_variance": _weighted("Σ p / k² over k ≥ 1", lambda k, levels: (k > 0) / k.clip(1) ** 2),
    "imc1": Feature("(entropy − HX − HY) / max(HX, HY); 0 where that maximum is 0", _imc1),
    "imc2": Feature("√(1 − exp(−2·(HX + HY − entropy)))", _imc2),
}


# The directional features see the four directions pooled in one window, and take them apart by `offset`.
DIRECTIONAL_ANGLES = (0, 45, 90, 135)


def _direction_sums(w: Cooccurrence, angle: int) -> tuple[Int, Int]:
    """The sum of k², and the number of pairs, in one direction."""
    chosen = variable("offset", len(DIRECTIONAL_ANGLES) - 1).equals(DIRECTIONAL_ANGLES.index(angle))
    return w.sum(chosen * w.k**2), w.sum(chosen)


def _contrast_gap(w: Cooccurrence, first: int, second: int) -> Real:
    """One direction's contrast less another's: exactly 0 where they are equal, NaN where either has no pair."""
    (sum_1, pairs_1), (sum_2, pairs_2) = _direction_sums(w, first), _direction_sums(w, second)
    return if_positive(pairs_1 * pairs_2, (sum_1 * pairs_2 - sum_2 * pairs_1) / (pairs_1 * pairs_2), math.nan)


def _contrast_vector(w: Cooccurrence) -> tuple[Real, Real, Real]:
    """u, v and hypot(u, v)."""
    u, v = _contrast_gap(w, 0, 90), _contrast_gap(w, 45, 135) * 0.5
    return u, v, sqrt(u * u + v * v)


def _orientation(w: Cooccurrence) -> Real:
    u, v, length = _contrast_vector(w)
    # Turning the vector half a circle adds the 90° and keeps angles near 0° accurate.
    angle = call("atan2", 0 - v, 0 - u) * (90 / math.pi)
    last_float32_under_180 = 180 - 2**-16
    wrapped = if_positive(0 - angle, call("min", angle + 180, last_float32_under_180), angle)
    return if_positive(length, wrapped, math.nan)


def _anisotropy(w: Cooccurrence) -> Real:
    length = _contrast_vector(w)[2]
    (sum_0, pairs_0), (sum_90, pairs_90) = _direction_sums(w, 0), _direction_sums(w, 90)
    both = sum_0 / pairs_0 + sum_90 / pairs_90
    return if_positive(length, if_positive(both - length, length / both, 1), length)


DIRECTIONAL_FEATURES = {
    "orientation": Feature(
        "(atan2(v, u)/2 + 90°) mod 180°, with u = c0 − c90 and v = (c45 − c135)/2; NaN where u = v = 0", _orientation
    ),
    "anisotropy": Feature("min(1, hypot(u, v) / (c0 + c90)); 0 on a flat window", _anisotropy),
}

HISTOGRAM = "difference_histogram"
MAX_HISTOGRAM_LEVELS = 256


def histogram_bin(w: Cooccurrence, index: int = 0) -> Real:
    """p₋(first_bin + index). The back end supplies `first_bin`, so one program serves each run of bins."""
    return w.mean(w.k.equals(variable("first_bin", w.top_level) + index))


FEATURES = {
    **COOCCURRENCE_FEATURES,
    HISTOGRAM: Feature("p₋, one band for each k (at most 256 levels)", histogram_bin),
    **DIRECTIONAL_FEATURES,
}
DEFAULT_FEATURES = ("contrast", "dissimilarity", "homogeneity", "asm", "entropy", "mean", "variance", "correlation")
