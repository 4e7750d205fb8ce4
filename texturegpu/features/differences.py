"""The histogram of the differences between a pair's levels, with a band for each difference."""

from typing import Any

from .family import Feature, PairFamily


class _Differences(PairFamily):
    def bins(self, levels: int) -> range:
        return range(levels)


def _textbook(m: Any) -> Any:
    import numpy as np

    histogram = np.zeros((m.levels, len(m.pairs)))
    histogram[m.minus.values.astype(int)] = m.minus.p.T
    return histogram


DIFFERENCES = _Differences(
    "differences",
    (Feature("difference_histogram", "p₋, one band for each k (at most 256 levels)", lambda w: w.mean(w.k == w.bin)),),
    notation="k and p₋ are as in glcm.",
    reference=lambda window: window.cooccurrence({"difference_histogram": _textbook}),
    most_levels=256,
)
