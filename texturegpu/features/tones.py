"""Neighbourhood gray tone differences: how far each pixel's level is from the mean level of its neighbours.

The formulas take a `backends.regions.tones.Tones`.
"""

from typing import Any

from .family import Feature, Undirected


def _contrast(t: Any) -> Any:
    return t.ratio(2 * t.mean(t.squared_deviations), t.occupied * (t.occupied - 1), 0) * t.total / t.n


def _strength(t: Any) -> Any:
    return t.ratio(2 * (t.entries.sum(t.squared_deviations) + t.occupied * t.mean(t.squared_deviations)), t.total, 0)


_FORMULAS = {
    "coarseness": ("1 / Σ p·d, at most 1e6", lambda t: (1 / t.weighted).clip(0, 1e6)),
    "contrast": ("Σ p·p′·(g − g′)² / (G·(G − 1)) · Σ d / N", _contrast),
    "busyness": ("Σ p·d / Σ |g·p − g′·p′|", lambda t: t.ratio(t.weighted, t.weighted_gaps(), 0)),
    "complexity": ("Σ |g − g′|·(p·d + p′·d′) / (p + p′) / N", lambda t: t.complexity()),
    "strength": ("Σ (p + p′)·(g − g′)² / Σ d", _strength),
}
_FEATURES = tuple(Feature(f"ngtdm_{name}", text, statistic=formula) for name, (text, formula) in _FORMULAS.items())
TONES = Undirected("ngtdm", _FEATURES, counts="tones")
