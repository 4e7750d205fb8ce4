"""The histogram of the differences between a pair's levels, with a band for each difference."""

from typing import Any

from .family import Family, Feature, MapKernel


class _Differences(Family):
    def bins(self, levels: int) -> range:
        return range(levels)


def _textbook(m: Any, name: str) -> Any:
    import numpy as np

    histogram = np.zeros((m.levels, len(m.pairs)))
    histogram[m.minus.values.astype(int)] = m.minus.p.T
    return histogram


DIFFERENCES = _Differences(
    "differences",
    (Feature("difference_histogram", "p₋, one band for each k (at most 256 levels)", lambda w: w.mean(w.k == w.bin)),),
    notation="k and p₋ are as in glcm.",
    count=lambda counter: counter.matrix_features(counter.paired_levels),
    map_kernel=MapKernel.PAIRS,
    reference=lambda window: window.cooccurrence_features(_textbook),
    counts_pairs=True,
    most_levels=256,
)
