"""The textbook formulas over a co-occurrence matrix, the difference histogram among them."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from skimage.feature import graycoprops

from texturegpu.spec import Spec
from .counting import Entries, count, pool

_GRAYCOPROPS = ("contrast", "dissimilarity", "homogeneity", "asm", "energy", "entropy", "mean", "variance", "std")


def measure(spec: Spec, window: np.ndarray, levels: int, features: list[str]) -> dict[str, np.ndarray]:
    parts: dict[str, list[np.ndarray]] = {feature: [] for feature in features}
    with np.errstate(invalid="ignore", divide="ignore"):  # empty matrices, and the unused side of a `where`
        for entries in count(window, spec.all_offsets, spec.symmetric, spec.combine == "merged"):
            matrices = Matrices(entries, levels, spec.convention != "skimage")
            for feature, values in parts.items():
                values.append(np.where(matrices.pairs > 0, matrices.feature(feature), np.nan))
    return {feature: np.concatenate(values, axis=-1) for feature, values in parts.items()}


class Distribution:
    """How likely each value is, in each of several matrices. Every result has one number for each matrix."""

    def __init__(self, values: np.ndarray, counts: np.ndarray, log_base: float) -> None:
        self.values = values.astype(np.float64)
        self.p = counts / counts.sum(axis=1, keepdims=True)
        self.log_base = log_base

    def expect(self, terms: np.ndarray) -> np.ndarray:
        return (self.p * terms).sum(axis=1)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.expect(self.values)

    def central_moment(self, order: int) -> np.ndarray:
        return self.expect((self.values - self.mean[:, None]) ** order)

    @cached_property
    def entropy(self) -> np.ndarray:
        return self.expect(np.log(1 / np.where(self.p > 0, self.p, 1))) / math.log(self.log_base)


class Matrices:
    """Co-occurrence matrices of one window, in the notation of docs/features.md."""

    def __init__(self, entries: Entries, levels: int, ibsi: bool) -> None:
        i, j, self.counts, self._full = entries
        self.first_level, self.log_base = (1, 2.0) if ibsi else (0, math.e)
        self.i, self.j, self.k = i + self.first_level, j + self.first_level, np.abs(i - j)
        self.levels = levels
        self.pairs = self.counts.sum(axis=1)
        self.joint = Distribution(self.k, self.counts, self.log_base)
        self.expect = self.joint.expect

    def _distribution(self, keys: np.ndarray) -> Distribution:
        return Distribution(*pool(keys, self.counts), self.log_base)

    x = cached_property(lambda self: self._distribution(self.i))
    y = cached_property(lambda self: self._distribution(self.j))
    plus = cached_property(lambda self: self._distribution(self.i + self.j))
    minus = cached_property(lambda self: self._distribution(self.k))

    def feature(self, name: str) -> np.ndarray:
        """From scikit-image where it has the feature and can hold the matrix."""
        if self._full is None or name not in (*_GRAYCOPROPS, "correlation"):
            return TEXTBOOK[name](self)
        lowest, full = self._full
        values = graycoprops(full, "ASM" if name == "asm" else name)[0]
        if name == "correlation":  # its own test, a deviation under 1e-15, is defeated by the rounding of the mean
            one_row, one_column = (np.count_nonzero(full.any(axis=axis), axis=0)[0] == 1 for axis in (1, 0))
            return np.where(one_row | one_column, 1, values)
        if name == "mean":
            return values + lowest + self.first_level
        return values / math.log(self.log_base) if name == "entropy" else values


def _correlation(m: Matrices) -> np.ndarray:
    covariance = m.expect((m.i - m.x.mean[:, None]) * (m.j - m.y.mean[:, None]))
    deviations = np.sqrt(m.x.central_moment(2) * m.y.central_moment(2))
    return np.where(deviations == 0, 1, covariance / deviations)


def _imc1(m: Matrices) -> np.ndarray:
    larger = np.maximum(m.x.entropy, m.y.entropy)
    return np.where(larger == 0, 0, (m.joint.entropy - m.x.entropy - m.y.entropy) / larger)


def _difference_histogram(m: Matrices) -> np.ndarray:
    histogram = np.zeros((m.levels, len(m.pairs)))
    histogram[m.minus.values.astype(int)] = m.minus.p.T
    return histogram


TEXTBOOK: dict[str, Callable[[Matrices], np.ndarray]] = {
    "contrast": lambda m: m.expect(m.k**2),
    "dissimilarity": lambda m: m.expect(m.k),
    "homogeneity": lambda m: m.expect(1 / (1 + m.k**2)),
    "asm": lambda m: m.expect(m.joint.p),
    "energy": lambda m: np.sqrt(m.expect(m.joint.p)),
    "max_probability": lambda m: m.joint.p.max(axis=1, initial=0),
    "entropy": lambda m: m.joint.entropy,
    "mean": lambda m: m.x.mean,
    "variance": lambda m: m.x.central_moment(2),
    "std": lambda m: np.sqrt(m.x.central_moment(2)),
    "correlation": _correlation,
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
    "inverse_variance": lambda m: m.expect(np.where(m.k > 0, 1 / m.k**2, 0)),
    "imc1": _imc1,
    "imc2": lambda m: np.sqrt(np.maximum(1 - np.exp(-2 * (m.x.entropy + m.y.entropy - m.joint.entropy)), 0)),
    "difference_histogram": _difference_histogram,
}
