"""What the formulas of tone differences see. Sums over two levels are rearranged, to cost less than levels squared."""

from functools import cached_property
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from .segments import Partition, ratio, running_totals, zero_unless

_MEETINGS_AT_A_TIME = 2**22


class ToneDifferences:
    """An entry for each level of each region, rising: its pixels that have a neighbour, and their summed distances."""

    ratio = staticmethod(ratio)

    def __init__(self, entries: Partition, levels: Any, counts: Any, distances: Any) -> None:
        self.entries, self.levels, self.counts, self.distances = entries, levels + 1, counts, distances
        self.n, self.occupied = entries.sum(counts), entries.sizes
        self.shares = counts / entries.each(self.n)
        self.total, self.weighted = entries.sum(distances), entries.sum(self.shares * distances)

    def mean(self, terms: Any) -> Any:
        return self.entries.sum(terms * self.counts) / self.n

    @cached_property
    def squared_deviations(self) -> Any:
        return (self.levels - self.entries.each(self.mean(self.levels))) ** 2

    def weighted_gaps(self) -> Any:
        """Return Σ |g·p − g′·p′|. In rising order, the gap after the r-th lies between r·(occupied − r) pairs."""
        entries, xp = self.entries, self.entries.xp
        products = self.levels * self.counts
        rising = products[xp.lexsort(xp.stack([products, entries.owners]))]
        rank = entries.count_from(xp.ones_like(entries.sizes))
        gaps = (xp.roll(rising, -1) - rising).astype(np.float64) * rank * (entries.each(self.occupied) - rank)
        return 2 * entries.sum(gaps) / self.n

    def complexity(self) -> Any:
        """Return the complexity. A level meets all those of one count at once, and N pixels have under √(2N) counts."""
        xp, arrays = self.entries.xp, self.entries.arrays
        span = int(self.counts.max()) + 1
        classes = arrays.pool(self.entries.owners * span + self.counts, len(self.entries) * span)[0]
        regions, sums = classes // span, xp.empty(len(classes))
        batches = Partition.of_equal(arrays, running_totals(xp, self.occupied[regions])[:-1] // _MEETINGS_AT_A_TIME)
        for batch in starmap(slice, pairwise(batches.starts.tolist())):
            meetings = Partition.of_sizes(arrays, self.occupied[regions[batch]])
            met = meetings.count_from(self.entries.firsts[regions[batch]])
            levels, counts, class_counts = self.levels[met], self.counts[met], meetings.each(classes[batch] % span)
            is_member = counts == class_counts
            signed = []  # over the members: those below a level, less the others
            for totals in running_totals(xp, is_member), running_totals(xp, zero_unless(is_member, levels)):
                signed.append(2 * totals[:-1] - meetings.each(totals[meetings.firsts] + totals[meetings.starts[1:]]))
            apart = levels * signed[0] - signed[1]  # Σ |g − g′|
            sums[batch] = meetings.sum(self.distances[met] * counts * apart / (counts + class_counts))
        return 2 * Partition.of_equal(arrays, regions).sum(sums) / self.n
