"""First-order statistics of the levels. A `d` is a `backends.regions.distribution.LevelHistogram`."""

import math
from collections.abc import Callable
from typing import Any

from .expressions import Number, Real, if_positive, sqrt
from .family import MapKernel, Undirected, Window
from .first_order import Statistics, excess, first_order_features, textbook_statistics
from .pairs import Pairs, nats_per_unit


def _mode(d: Any) -> Any:
    is_commonest = d.counts == d.each(d.entries.max(d.counts))
    times_n = abs(d.values * d.each(d.n) - d.each(d.entries.sum(d.values * d.counts)))  # so that ties are exact
    return d.lowest_of_best(d.xp.where(is_commonest, -times_n, math.nan), d.values)


_OWN: Statistics = {
    "mode": ("the commonest x; of several, the nearest to μ, then the lowest", _mode),
    "entropy": ("−Σ p·log p", lambda d: d.expect(d.xp.log(1 / d.shares)) / nats_per_unit(d.convention)),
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
    "kurtosis": lambda w: _standard_moment(w, 4, excess(w.convention)),
    "min": lambda w: w.extremes[0] + w.first_level,
    "max": lambda w: w.extremes[1] + w.first_level,
    "range": lambda w: w.extremes[1] - w.extremes[0],
    "entropy": lambda w: w.entropy("x"),
    "uniformity": lambda w: w.squares("x") / w.n**2,
}


def _reference(window: Window) -> dict[str, float]:
    import numpy as np

    levels, first = window.levels[window.is_valid], window.first_level
    counts = np.bincount(levels, minlength=window.level_count)
    p = counts[counts > 0] / levels.size
    gradient = np.array(np.gradient(counts)) if len(counts) > 1 else np.zeros(1)
    modes = np.flatnonzero(counts == counts.max())
    own = {
        "mode": modes[np.abs(modes * levels.size - levels.sum()).argmin()] + first,
        **{"entropy": p @ np.log(1 / p) / math.log(window.log_base), "uniformity": p @ p},
        **{"max_gradient": gradient.max(), "max_gradient_level": gradient.argmax() + first},
        **{"min_gradient": gradient.min(), "min_gradient_level": gradient.argmin() + first},
    }
    return textbook_statistics("histogram", levels + float(first), window.spec.convention, **own)


HISTOGRAM = Undirected(
    "histogram",
    first_order_features("histogram", _OWN, _IN_A_WINDOW),
    notation="x is a pixel's level, and p the share of the pixels that have it.",
    count=lambda counter: counter.statistics(counter.level_histogram()),
    map_kernel=MapKernel.PAIRS,
    reference=_reference,
    by_slice=False,
)
