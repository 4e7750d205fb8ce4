"""The slow, plain back end: scikit-image and the textbook formulas, window by window, in float64.

It shares no formula with the fast back ends, which are tested against it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from skimage.feature import graycomatrix, graycoprops

from texturegpu.backends.base import Backend, Planes
from texturegpu.grid import Span, Tile
from texturegpu.quantize import INVALID, Quantizer
from texturegpu.spec import Spec
from texturegpu.spec.settings import Pair

_MOST_ROWS = 256  # of a full matrix; with more levels in a window, only the entries that occur are listed
_MOST_ROWS_WITH_EMPTY_ONES = 64  # past this, the levels that a window lacks get no row
_CELLS_AT_A_TIME = 256
_LAST_FLOAT32_UNDER_180 = float(np.nextafter(np.float32(180), 0))
_DIRECTIONAL = ("orientation", "anisotropy")
_GRAYCOPROPS = ("contrast", "dissimilarity", "homogeneity", "asm", "energy", "entropy", "mean", "variance", "std")
_REDUCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda values: np.nansum(values, axis=2) / np.count_nonzero(~np.isnan(values), axis=2),
    "max": lambda values: np.fmax.reduce(values, axis=2),
    "min": lambda values: np.fmin.reduce(values, axis=2),
    "range": lambda values: np.fmax.reduce(values, axis=2) - np.fmin.reduce(values, axis=2),
}


class ReferenceBackend(Backend):
    name = "reference"

    def compute(
        self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer], out: Any, *, all_valid: bool = False
    ) -> None:
        for index, maps in enumerate(out):
            quantizer = quantizers[index % len(quantizers)]
            for part in tile.split(1, _CELLS_AT_A_TIME):
                found = measure(self.spec, planes[(index, *part.source_in(tile))], part, quantizer)
                combined = [combine(self.spec, feature, values) for feature, values in found.items()]
                maps[(slice(None), *part.cells_in(tile))] = np.concatenate(combined)


def measure(spec: Spec, plane: Planes, tile: Tile, quantizer: Quantizer) -> dict[str, np.ndarray]:
    """Each feature before its offsets are combined, shaped (bins, windows, offsets, rows, columns).

    `plane` holds the tile's source pixels. A value is NaN where it has no pair, or where the cell is invalid.
    """
    levels = _pad(quantizer(plane.pixels, plane.valid), tile, spec.border)
    offsets = 1 if spec.combine == "merged" else len(spec.all_offsets)
    found = {}
    for feature in spec.features:
        bins = quantizer.levels if feature == "difference_histogram" else 1
        shape = (bins, len(spec.all_windows), 1 if feature in _DIRECTIONAL else offsets, *tile.shape)
        found[feature] = np.full(shape, np.nan)
    for row, column in np.ndindex(tile.shape):
        y, x = _centre(tile.rows, row), _centre(tile.columns, column)
        if spec.step == (1, 1) and levels[y, x] == INVALID:
            continue
        for index, (height, width) in enumerate(spec.all_windows):
            top, left = y - height // 2, x - width // 2
            window = levels[top : top + height, left : left + width]
            if window.max() != INVALID:
                for feature, values in _measure_window(spec, window, quantizer.levels).items():
                    found[feature][:, index, :, row, column] = values
    return found


def combine(spec: Spec, feature: str, values: np.ndarray, how: str | None = None) -> np.ndarray:
    """One feature of `measure` as (bands, rows, columns). `how` stands in for a Spec's mean, max, min or range."""
    if spec.combine in _REDUCTIONS and feature not in _DIRECTIONAL:
        with np.errstate(invalid="ignore"):  # no offset has a pair
            values = _REDUCTIONS[how or spec.combine](values)
    return values.reshape(-1, *values.shape[-2:])


def _centre(span: Span, cell: int) -> int:
    """The position of a cell's own pixel in the padded levels."""
    return (span.start + cell) * span.step + span.step // 2 - span.padded.start


def _pad(levels: np.ndarray, tile: Tile, border: str) -> np.ndarray:
    """The levels under the tile's windows, continued past the image's edge."""
    spans = tile.rows, tile.columns
    margins = [(max(-span.padded.start, 0), max(span.padded.stop - span.size, 0)) for span in spans]
    if border == "reflect":
        padded = np.pad(levels, margins, "reflect")
    else:
        padded = np.pad(levels, margins, constant_values=INVALID)
    top, left = (max(span.padded.start, 0) - span.source.start for span in spans)
    return padded[top:, left:]


def _measure_window(spec: Spec, window: np.ndarray, levels: int) -> dict[str, Any]:
    parts: dict[str, list[np.ndarray]] = {feature: [] for feature in spec.features if feature not in _DIRECTIONAL}
    if parts:
        with np.errstate(invalid="ignore", divide="ignore"):  # empty matrices, and the unused side of a `where`
            for entries in _count(window, spec.all_offsets, spec.symmetric, spec.combine == "merged"):
                matrices = Matrices(entries, levels, spec.convention == "ibsi")
                for feature, values in parts.items():
                    values.append(np.where(matrices.pairs > 0, matrices.feature(feature), np.nan))
    found: dict[str, Any] = {feature: np.concatenate(values, axis=-1) for feature, values in parts.items()}
    if len(parts) < len(spec.features):
        both = zip(_DIRECTIONAL, _direction(window, spec.directional_offsets), strict=True)
        found |= {feature: value for feature, value in both if feature in spec.features}
    return found


# Counting pairs

# The levels i and j of the entries that occur; their counts, (matrices, entries); and the same matrices as
# graycoprops takes them, where their rows are consecutive levels from the lowest that occurs.
Entries = tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, np.ndarray] | None]


def _count(window: np.ndarray, offsets: Sequence[Pair], symmetric: bool, merged: bool) -> Iterator[Entries]:
    """The window's matrices in the order of the offsets: all at once where they are small, else one by one."""
    rows = np.unique(window[window != INVALID]).astype(np.int64)
    if rows[-1] - rows[0] < _MOST_ROWS_WITH_EMPTY_ONES:
        rows = np.arange(rows[0], rows[-1] + 1)
    if len(rows) <= _MOST_ROWS:
        yield _count_with_skimage(window, rows, offsets, symmetric, merged)
        return
    for group in [offsets] if merged else [[offset] for offset in offsets]:
        yield _count_by_sorting(window, group, symmetric)


def _count_with_skimage(
    window: np.ndarray, rows: np.ndarray, offsets: Sequence[Pair], symmetric: bool, merged: bool
) -> Entries:
    compact = np.searchsorted(rows, window, side="right").astype(np.uint16)  # invalid pixels get row 0, cut below
    # scikit-image takes an offset in polar form, turning clockwise on screen, and rounds it to whole pixels.
    polar = [([math.hypot(dy, dx)], [math.atan2(dy, dx)]) for dy, dx in offsets]
    full = np.concatenate([graycomatrix(compact, *each, len(rows) + 1, symmetric) for each in polar], axis=3)[1:, 1:]
    if merged:
        full = full.sum(axis=3, keepdims=True)
    i, j = np.nonzero(full.any(axis=(2, 3)))
    consecutive = rows[-1] - rows[0] + 1 == len(rows)
    return rows[i], rows[j], full[i, j, 0].T, (rows[0], full) if consecutive else None


def _count_by_sorting(window: np.ndarray, offsets: Sequence[Pair], symmetric: bool) -> Entries:
    """One matrix, which pools these offsets."""
    found = []
    for offset in offsets:
        i, j = _pairs(window, offset)
        codes = np.concatenate([i << 16 | j, j << 16 | i]) if symmetric else i << 16 | j
        found.append(np.unique(codes, return_counts=True))
    codes, counts = map(np.concatenate, zip(*found, strict=True))
    codes, counts = _pool(codes, counts[None])
    return codes >> 16, codes & 0xFFFF, counts, None


def _pairs(window: np.ndarray, offset: Pair) -> tuple[np.ndarray, np.ndarray]:
    """The levels at each pixel and at that pixel + offset, where both are valid and in the window."""
    (height, width), (dy, dx) = window.shape, offset
    first = window[max(-dy, 0) : height - max(dy, 0), max(-dx, 0) : width - max(dx, 0)]
    second = window[max(dy, 0) : height - max(-dy, 0), max(dx, 0) : width - max(-dx, 0)]
    both = (first != INVALID) & (second != INVALID)
    return first[both].astype(np.int64), second[both].astype(np.int64)


def _pool(keys: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and for each matrix the summed counts of each."""
    distinct, index = np.unique(keys, return_inverse=True)
    return distinct, np.array([np.bincount(index, row, len(distinct)) for row in counts])


# The features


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
        return Distribution(*_pool(keys, self.counts), self.log_base)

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


def _direction(window: np.ndarray, offsets: Sequence[Pair]) -> tuple[float, float]:
    """Orientation and anisotropy. The contrasts are exact fractions, so that equal ones cancel."""
    differences = [np.subtract(*_pairs(window, offset)) for offset in offsets]
    if not all(map(len, differences)):
        return math.nan, math.nan
    c0, c45, c90, c135 = (Fraction(int((each**2).sum()), len(each)) for each in differences)
    u, v = c0 - c90, (c45 - c135) / 2
    if u == v == 0:
        return math.nan, 0.0
    orientation = (math.degrees(math.atan2(v, u)) / 2 + 90) % 180
    anisotropy = min(1.0, math.hypot(u, v) / (c0 + c90)) if c0 + c90 else 1.0
    return min(orientation, _LAST_FLOAT32_UNDER_180), anisotropy
