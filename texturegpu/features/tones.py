"""Neighbourhood gray tone differences: how far each pixel's level is from the mean level of its neighbours.

The sums over two levels are rearranged, so that their cost does not grow with the square of the levels.
"""

from functools import cached_property
from typing import Any

import numpy as np

from .family import Feature, Undirected
from .segments import Segments, ratio, running_totals

_MOST_COARSENESS = 1e6


class Tones:
    """An entry for each level of each region, rising: its pixels that have a neighbour, and their summed distances."""

    def __init__(self, entries: Segments, levels: Any, counts: Any, distances: Any) -> None:
        self.entries, self.levels, self.counts, self.distances = entries, levels + 1, counts, distances
        self.n, self.occupied = entries.sum(counts), entries.sizes
        self.shares = counts / entries.each(self.n)
        self.total, self.weighted = entries.sum(distances), entries.sum(self.shares * distances)

    def mean(self, terms: Any) -> Any:
        return self.entries.sum(terms * self.counts) / self.n

    @cached_property
    def squared_deviations(self) -> Any:
        return (self.levels - self.entries.each(self.mean(self.levels))) ** 2


def _coarseness(t: Tones) -> Any:
    return np.minimum(1 / t.weighted, _MOST_COARSENESS)


def _contrast(t: Tones) -> Any:
    return ratio(2 * t.mean(t.squared_deviations), t.occupied * (t.occupied - 1), 0) * t.total / t.n


def _busyness(t: Tones) -> Any:
    """In rising order of g·p, the gap after the r-th lies between r·(occupied − r) pairs of levels."""
    entries, xp, products = t.entries, t.entries.xp, t.levels * t.counts
    rising = products[xp.lexsort(xp.stack([products, entries.owners]))]
    rank = xp.arange(1, entries.total + 1) - entries.each(entries.firsts)
    gaps = (xp.roll(rising, -1) - rising).astype(np.float64) * rank * (entries.each(t.occupied) - rank)
    return ratio(t.weighted * t.n, 2 * entries.sum(gaps), 0)


def _complexity(t: Tones) -> Any:
    """Levels with equal counts are taken together, and N pixels have at most √(2N) distinct counts."""
    xp, entries = t.entries.xp, t.entries
    sums = xp.zeros(entries.total)  # for each level g: Σ |g − h| / (count of g + count of h)
    active, levels, counts, done = xp.arange(entries.total), t.levels, t.counts, xp.zeros(len(entries))
    while True:
        done = entries.min(np.where(counts > entries.each(done), counts, np.nan))
        if 2 * (left := int(entries.sizes[goes_on := done > 0].sum())) < entries.total:
            if not left:
                return 2 * t.entries.sum(t.counts * t.distances * sums) / t.n
            kept, done = entries.each(goes_on), done[goes_on]
            active, levels, counts = active[kept], levels[kept], counts[kept]
            entries = Segments.of_sizes(entries.arrays, entries.sizes[goes_on])
        is_member = counts == (count := entries.each(done))
        signed = []  # over the members: those below a level, less the others
        for totals in running_totals(xp, is_member), running_totals(xp, levels * is_member):
            signed.append(2 * totals[:-1] - entries.each(totals[entries.firsts] + totals[entries.starts[1:]]))
        sums[active] += (levels * signed[0] - signed[1]) / (counts + np.fmax(count, 0))


def _strength(t: Tones) -> Any:
    return ratio(2 * (t.entries.sum(t.squared_deviations) + t.occupied * t.mean(t.squared_deviations)), t.total, 0)


_FEATURES = (
    Feature("ngtdm_coarseness", "1 / Σ p·d, at most 1e6", statistic=_coarseness),
    Feature("ngtdm_contrast", "Σ p·p′·(g − g′)² / (G·(G − 1)) · Σ d / N", statistic=_contrast),
    Feature("ngtdm_busyness", "Σ p·d / Σ |g·p − g′·p′|", statistic=_busyness),
    Feature("ngtdm_complexity", "Σ |g − g′|·(p·d + p′·d′) / (p + p′) / N", statistic=_complexity),
    Feature("ngtdm_strength", "Σ (p + p′)·(g − g′)² / Σ d", statistic=_strength),
)
TONES = Undirected("ngtdm", _FEATURES, counts="tones")
