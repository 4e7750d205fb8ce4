"""First-order statistics: of a region's stored values, and of the levels of a region or a window.

A `d` is a `backends.regions.distribution.Distribution`.
"""

import math
from collections.abc import Callable
from typing import Any

from .expressions import Number, Real, if_positive, sqrt
from .family import Feature, Undirected
from .pairs import Pairs


def _excess(convention: str) -> int:
    return 0 if convention == "pyradiomics" else 3


def _robust_deviation(d: Any) -> Any:
    counts = d.counts * ((d.values >= d.each(d.p10)) & (d.values <= d.each(d.p90)))
    values = d.values - d.each(d.median)
    return d.expect(abs(values - d.each(d.expect(values, counts))), counts)


def _mode(d: Any) -> Any:
    is_commonest = d.counts == d.each(d.entries.max(d.counts))
    times_n = abs(d.values * d.each(d.n) - d.each(d.entries.sum(d.values * d.counts)))  # so that ties are exact
    return d.lowest_of_best(d.xp.where(is_commonest, -times_n, math.nan), d.values)


def _entropy(d: Any) -> Any:
    return d.expect(d.xp.log(1 / d.shares)) / (math.log(2) if d.first_level else 1)


_Statistics = dict[str, tuple[str, Callable[[Any], Any]]]
_COMMON: _Statistics = {
    "mean": ("μ", lambda d: d.mean),
    "variance": ("σ²", lambda d: d.variance),
    "skewness": ("mean of ((x − μ)/σ)³; 0 where flat", lambda d: d.standard_moment(3)),
    "kurtosis": ("mean of ((x − μ)/σ)⁴, less 3; 0 where flat", lambda d: d.standard_moment(4, _excess(d.convention))),
    "median": ("P50", lambda d: d.median),
    "min": ("the least x", lambda d: d.min),
    "p10": ("P10", lambda d: d.p10),
    "p90": ("P90", lambda d: d.p90),
    "max": ("the greatest x", lambda d: d.max),
    "interquartile_range": ("P75 − P25", lambda d: d.p75 - d.p25),
    "range": ("max − min", lambda d: d.max - d.min),
    "mean_absolute_deviation": ("mean of |x − μ|", lambda d: d.expect(abs(d.deviations))),
    "robust_mean_absolute_deviation": ("the same, of the x from P10 to P90", _robust_deviation),
    "median_absolute_deviation": ("mean of |x − P50|", lambda d: d.expect(abs(d.values - d.each(d.median)))),
    "coefficient_of_variation": ("σ / μ", lambda d: d.ratio(d.xp.sqrt(d.variance), d.mean)),
    "quartile_coefficient_of_dispersion": (
        "(P75 − P25) / (P75 + P25)",
        lambda d: d.ratio(d.p75 - d.p25, d.p75 + d.p25),
    ),
}
_OF_VALUES: _Statistics = {
    "energy": ("Σ x²", lambda d: d.entries.sum(d.values * d.values * d.counts)),
    "root_mean_square": ("√(mean of x²)", lambda d: d.xp.sqrt(d.expect(d.values * d.values))),
}
_OF_LEVELS: _Statistics = {
    "mode": ("the commonest x; of several, the nearest to μ, then the lowest", _mode),
    "entropy": ("−Σ p·log p", _entropy),
    "uniformity": ("Σ p²", lambda d: d.expect(d.shares)),
    "max_gradient": ("the greatest numpy.gradient of the L counts", lambda d: d.steepest["max"][0]),
    "max_gradient_level": ("the lowest level that has it", lambda d: d.steepest["max"][1]),
    "min_gradient": ("the least gradient", lambda d: d.steepest["min"][0]),
    "min_gradient_level": ("the lowest level that has it", lambda d: d.steepest["min"][1]),
}


def _standard_moment(w: Pairs, order: int, less: int = 0) -> Real:
    return if_positive(w.spread(w.i), w.central_moment(w.i, order) / sqrt(w.variance(w.i)) ** order - less, 0)


_IN_A_WINDOW: dict[str, Callable[[Pairs], Number]] = {
    "mean": lambda w: w.mean(w.i + w.first_level),
    "variance": lambda w: w.variance(w.i),
    "skewness": lambda w: _standard_moment(w, 3),
    "kurtosis": lambda w: _standard_moment(w, 4, _excess(w.convention)),
    "min": lambda w: w.extremes[0] + w.first_level,
    "max": lambda w: w.extremes[1] + w.first_level,
    "range": lambda w: w.extremes[1] - w.extremes[0],
    "entropy": lambda w: w.entropy("x"),
    "uniformity": lambda w: w.squares("x") / w.n**2,
}


def _family(prefix: str, own: _Statistics, formulas: dict[str, Callable[[Pairs], Number]], counts: str) -> Undirected:
    features = tuple(
        Feature(f"{prefix}_{name}", definition, formulas.get(name), statistic=statistic)
        for name, (definition, statistic) in (_COMMON | own).items()
    )
    return Undirected(prefix, features, counts=counts, by_slice=False)


INTENSITY = _family("intensity", _OF_VALUES, {}, "values")
HISTOGRAM = _family("histogram", _OF_LEVELS, _IN_A_WINDOW, "levels")
