"""The gray level co-occurrence matrix (GLCM): Haralick's features and their kin."""

import math
from collections.abc import Callable
from typing import Any

from .expressions import Real, expm1, if_positive, maximum, minimum, real, sqrt
from .family import Feature, PairFamily
from .pairs import Pairs, Weight

_NOTATION = """\
p(i, j) is the share of the pairs with level i at a pixel and level j at that pixel + offset.
k = |i − j|. p₊ and p₋ are the distributions of i + j and of k.
μx, σx and HX are the mean, deviation and entropy of i; μy, σy and HY are those of j."""


def _variance(w: Pairs) -> Real:
    return w.per_total(w.spread_x, power=2)


def _asm(w: Pairs, histogram: str = "joint") -> Real:
    return w.per_total(w.squares(histogram), histogram, power=2)


def _correlation(w: Pairs) -> Real:
    most = w.spread_x.high  # the covariance and the deviations are scaled as `spread_x` is
    if w.symmetric:
        covariance = w.spread(w.i + w.j) - w.n * w.sum(w.k**2)
        return if_positive(w.spread_x, covariance.within(-most, most) / real(w.spread_x), 1)
    covariance = w.n * w.sum(w.i * w.j) - w.sum(w.i) * w.sum(w.j)
    deviations = sqrt(w.spread_x) * sqrt(w.spread(w.j))
    ratio = covariance.within(-most, most) / deviations
    return if_positive(deviations, maximum(-1, minimum(1, ratio)), 1)  # the roots round


def _mutual_information(w: Pairs) -> Real:
    most = w.information("joint").high
    return maximum(0, (w.information("x") + w.information("y") - w.information("joint")).within(-most, most))


def _imc1(w: Pairs) -> Real:
    larger = maximum(w.information("x"), w.information("y"))
    return if_positive(larger, -(_mutual_information(w) / larger), 0)


def _imc2(w: Pairs) -> Real:
    return sqrt(-expm1(w.per_total(_mutual_information(w)) * (-2 * w.log_unit())))


def _weighted(name: str, definition: str, weight: Weight) -> Feature:
    return Feature(name, definition, lambda w: w.mean_weight(weight))


_FEATURES = (
    Feature("contrast", "Σ p·k²", lambda w: w.mean(w.k**2)),
    Feature("dissimilarity", "Σ p·k", lambda w: w.mean(w.k)),
    _weighted("homogeneity", "Σ p / (1 + k²)", lambda k, L: 1 / (1 + k**2)),
    Feature("asm", "Σ p²", _asm),
    Feature("energy", "√asm", lambda w: sqrt(_asm(w))),
    Feature("max_probability", "max p", lambda w: w.per_total(w.peak("joint"))),
    Feature("entropy", "−Σ p·log p", lambda w: w.entropy("joint")),
    Feature("mean", "μx", lambda w: w.mean_x + w.first_level, float32_pairs=math.inf),
    Feature("variance", "σx²", _variance),
    Feature("std", "σx", lambda w: sqrt(_variance(w))),
    Feature("correlation", "Σ p·(i − μx)(j − μy) / (σx·σy); 1 where σx·σy = 0", _correlation),
    Feature("autocorrelation", "Σ p·i·j", lambda w: w.mean((w.i + w.first_level) * (w.j + w.first_level))),
    Feature("cluster_tendency", "Σ p·(i + j − μx − μy)²", lambda w: w.variance(w.i + w.j)),
    Feature(
        "cluster_shade",
        "Σ p·(i + j − μx − μy)³",
        lambda w: w.central_moment(w.i + w.j, 3),
        float32_pairs=255,  # it can reach √pairs times the size that it is judged on
        cancels_from=("cluster_tendency", 1.5),
    ),
    Feature(
        "cluster_prominence", "Σ p·(i + j − μx − μy)⁴", lambda w: w.central_moment(w.i + w.j, 4), float32_pairs=math.inf
    ),
    Feature("sum_average", "mean of p₊", lambda w: w.mean(w.i + w.j) + 2 * w.first_level, float32_pairs=math.inf),
    Feature("sum_variance", "variance of p₊", lambda w: w.variance(w.i + w.j)),
    Feature("sum_entropy", "entropy of p₊", lambda w: w.entropy("sum")),
    Feature("difference_average", "mean of p₋", lambda w: w.mean(w.k)),
    Feature("difference_variance", "variance of p₋", lambda w: w.variance(w.k)),
    Feature("difference_entropy", "entropy of p₋", lambda w: w.entropy("difference")),
    Feature("difference_asm", "Σ p₋²", lambda w: _asm(w, "difference")),
    _weighted("inverse_difference", "Σ p / (1 + k)", lambda k, L: 1 / (1 + k)),
    _weighted("inverse_difference_normalized", "Σ p / (1 + k/L)", lambda k, L: 1 / (1 + k / L)),
    _weighted("inverse_difference_moment_normalized", "Σ p / (1 + (k/L)²)", lambda k, L: 1 / (1 + (k / L) ** 2)),
    _weighted("inverse_variance", "Σ p / k² over k ≥ 1", lambda k, L: (k > 0) / (k**2 + (k == 0))),
    Feature("imc1", "(entropy − HX − HY) / max(HX, HY); 0 where that maximum is 0", _imc1, precise_logs=True),
    Feature("imc2", "√(1 − exp(−2·(HX + HY − entropy)))", _imc2, precise_logs=True, compared_squared=True),
)
ALL_FEATURES = tuple(feature.name for feature in _FEATURES[:28])  # "all" in stored configs; new features go after them
DEFAULT_FEATURES = ("contrast", "dissimilarity", "homogeneity", "asm", "entropy", "mean", "variance", "correlation")


# The reference. It uses none of the formulas above. An `m` is a `backends.reference.window.CooccurrenceMatrices`.


def _textbook_correlation(m: Any) -> Any:
    covariance = m.expect((m.i - m.x.mean[:, None]) * (m.j - m.y.mean[:, None]))
    deviations = (m.x.central_moment(2) * m.y.central_moment(2)) ** 0.5
    return m.divide(covariance, deviations, by_zero=1)


def _textbook_imc1(m: Any) -> Any:
    larger = m.x.entropy.clip(min=m.y.entropy)
    return m.divide(m.joint.entropy - m.x.entropy - m.y.entropy, larger, by_zero=0)


def _textbook_imc2(m: Any) -> Any:
    import numpy as np

    return np.sqrt(np.maximum(1 - np.exp(-2 * (m.x.entropy + m.y.entropy - m.joint.entropy)), 0))


_TEXTBOOK: dict[str, Callable[[Any], Any]] = {
    "contrast": lambda m: m.expect(m.k**2),
    "dissimilarity": lambda m: m.expect(m.k),
    "homogeneity": lambda m: m.expect(1 / (1 + m.k**2)),
    "asm": lambda m: m.expect(m.joint.p),
    "energy": lambda m: m.expect(m.joint.p) ** 0.5,
    "max_probability": lambda m: m.joint.p.max(axis=1, initial=0),
    "entropy": lambda m: m.joint.entropy,
    "mean": lambda m: m.x.mean,
    "variance": lambda m: m.x.central_moment(2),
    "std": lambda m: m.x.central_moment(2) ** 0.5,
    "correlation": _textbook_correlation,
    "autocorrelation": lambda m: m.expect(m.i * m.j),
    "cluster_tendency": lambda m: m.expect((m.i + m.j - (m.x.mean + m.y.mean)[:, None]) ** 2),
    "cluster_shade": lambda m: m.plus.central_moment(3),
    "cluster_prominence": lambda m: m.plus.central_moment(4),
    "sum_average": lambda m: m.plus.mean,
    "sum_variance": lambda m: m.plus.central_moment(2),
    "sum_entropy": lambda m: m.plus.entropy,
    "difference_average": lambda m: m.minus.mean,
    "difference_variance": lambda m: m.minus.central_moment(2),
    "difference_entropy": lambda m: m.minus.entropy,
    "difference_asm": lambda m: m.minus.expect(m.minus.p),
    "inverse_difference": lambda m: m.expect(1 / (1 + m.k)),
    "inverse_difference_normalized": lambda m: m.expect(1 / (1 + m.k / m.levels)),
    "inverse_difference_moment_normalized": lambda m: m.expect(1 / (1 + (m.k / m.levels) ** 2)),
    "inverse_variance": lambda m: m.expect(m.divide(1, m.k**2, by_zero=0)),
    "imc1": _textbook_imc1,
    "imc2": _textbook_imc2,
}

GLCM = PairFamily("glcm", _FEATURES, notation=_NOTATION, reference=lambda window: window.cooccurrence(_TEXTBOOK))
