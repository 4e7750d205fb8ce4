"""Neighbourhood gray tone differences: how far each pixel's level is from the mean level of its neighbours.

The sums over two levels are rearranged, so that their cost does not grow with the square of the levels.
"""

from functools import cached_property
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from .family import Feature, Undirected
from .segments import Segments, ratio, running_totals

_MOST_COARSENESS = 1e6
_MEETINGS_AT_A_TIME = 2**22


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
    """Each level meets a class of levels with equal counts at once, and N pixels have at most √(2N) such classes."""
    xp, arrays, span = t.entries.xp, t.entries.arrays, int(t.counts.max()) + 1
    classes = arrays.pool(t.entries.owners * span + t.counts, len(t.entries) * span)[0]
    regions, sums = classes // span, xp.empty(len(classes))
    batches = Segments.of_equal(arrays, running_totals(xp, t.occupied[regions])[:-1] // _MEETINGS_AT_A_TIME)
    for batch in starmap(slice, pairwise(batches.starts.tolist())):
        meetings = Segments.of_sizes(arrays, t.occupied[regions[batch]])
        met = meetings.each(t.entries.firsts[regions[batch]] - meetings.firsts) + xp.arange(meetings.total)
        levels, counts, class_counts = t.levels[met], t.counts[met], meetings.each(classes[batch] % span)
        is_member, signed = counts == class_counts, []  # over the members: those below a level, less the others
        for totals in running_totals(xp, is_member), running_totals(xp, levels * is_member):
            signed.append(2 * totals[:-1] - meetings.each(totals[meetings.firsts] + totals[meetings.starts[1:]]))
        apart = levels * signed[0] - signed[1]  # Σ |g − g′|
        sums[batch] = meetings.sum(t.distances[met] * counts * apart / (counts + class_counts))
    return 2 * Segments.of_equal(arrays, regions).sum(sums) / t.n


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
