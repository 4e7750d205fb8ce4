"""The histogram of the differences between a pair's levels, with a band for each difference."""

from .family import Family, Feature


class _Differences(Family):
    def bins(self, levels: int) -> range:
        return range(levels)


_HISTOGRAM = Feature(
    "difference_histogram", "p₋, one band for each k (at most 256 levels)", lambda w: w.mean(w.k == w.bin)
)
DIFFERENCES = _Differences("differences", (_HISTOGRAM,), most_levels=256)
