"""Values to gray levels. A `Quantizer` is fitted once to a whole plane, and then serves each of its tiles."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np

from texturegpu.arrays import Patch
from texturegpu.errors import WrongArgument
from texturegpu.features import level_limit
from texturegpu.spec import Spec
from texturegpu.spec.settings import percentiles

INVALID = -1  # the level of a pixel that takes no part
Range = tuple[float, float]
Select = Callable[[np.ndarray], np.ndarray]  # ranks, from 0 and rising -> the valid values of those ranks


@dataclass(frozen=True)
class Quantizer:
    """A rule from values to levels, with nothing left to find from the data."""

    levels: int
    lo: float
    hi: float
    bin_width: float | None = None
    edges: tuple[float, ...] | None = None  # equal probability: a value's level is the number of edges below it

    @property
    def linear_terms(self) -> tuple[float, float, float]:
        """(shrink, times, over), for level = floor((v·shrink − lo·shrink) · times / over)."""
        shrink = shrink_for(self.lo, self.hi)
        if self.bin_width is not None:
            return shrink, 1.0, self.bin_width * shrink
        return (shrink, self.levels, self.hi * shrink - self.lo * shrink) if self.hi > self.lo else (shrink, 0.0, 1.0)

    def __call__(self, pixels: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """The int32 level of each pixel; `INVALID` where `valid` is false or the value is not finite."""
        if pixels.dtype == np.uint8:
            levels = self._levels_of_bytes.take(pixels, mode="wrap")  # which skips the check of bounds
        else:
            levels = self._levels_of(pixels.astype(np.float64))
        if valid is not None:
            np.putmask(levels, ~valid, INVALID)
        return levels

    @property
    def range_text(self) -> str:
        return f"({self.lo:g}, {self.hi:g})"

    @property
    def span(self) -> Range:
        """Values beyond these are clipped. Bins of a width end with the last one that the fitted plane reached."""
        return self.lo, self.hi if self.bin_width is None else self.lo + self.levels * self.bin_width

    def share_a_level(self, least: float, greatest: float) -> bool:
        # Most planes span many levels. Seeing that without NumPy keeps a batch of small ones quick.
        width = self.bin_width or (self.hi - self.lo) / self.levels
        if self.edges is None and min(greatest, self.hi) - max(least, self.lo) > 2 * width:
            return False
        return bool(np.ptp(self._levels_of(np.array([least, greatest]))) == 0)

    @cached_property
    def _levels_of_bytes(self) -> np.ndarray:
        return self._levels_of(np.arange(256.0))

    @cached_property
    def edge_array(self) -> np.ndarray:
        return np.array(self.edges, np.float64)

    def _levels_of(self, values: np.ndarray) -> np.ndarray:
        if self.edges is not None:
            levels = np.searchsorted(self.edge_array, values)
        else:
            levels = linear_levels(values, self.levels, self.lo, self.hi, *self.linear_terms)
        return np.where(np.isfinite(values), levels, INVALID).astype(np.int32)


def linear_levels(values: Any, levels: Any, lo: Any, hi: Any, shrink: Any, times: Any, over: Any) -> Any:
    """Of float64 values. The other arguments are numbers, or arrays with a number for each value."""
    with np.errstate(invalid="ignore"):
        return np.minimum(np.floor((values.clip(lo, hi) * shrink - lo * shrink) * times / over), levels - 1)


@dataclass(frozen=True)
class Survey:
    """What one pass over a plane, or over a part of one, finds out about its valid pixels."""

    count: int = 0
    least: float = math.inf
    greatest: float = -math.inf
    clipped: int = 0  # outside the Spec's explicit range, or the span of given levels

    @property
    def is_much_clipped(self) -> bool:
        return self.clipped > 0.05 * self.count

    def __add__(self, other: "Survey") -> "Survey":
        least, greatest = min(self.least, other.least), max(self.greatest, other.greatest)
        return Survey(self.count + other.count, least, greatest, self.clipped + other.clipped)


def shrink_for(*values: float) -> float:
    """A power of two, which changes no result, that keeps values near the limit of float64 from overflowing."""
    return 2.0**-32 if max(map(abs, values)) > 1e290 else 1.0


def explicit_range(spec: Spec) -> Range | None:
    return spec.value_range if isinstance(spec.value_range, tuple) and spec.quantize == "linear" else None


def valid_values(pixels: Any, valid: Any = None) -> Any:
    """The values of the valid pixels, in any shape. Takes NumPy and CuPy arrays."""
    if pixels.dtype.kind == "f":
        finite = np.isfinite(pixels)
        valid = finite if valid is None else finite & valid
    return pixels if valid is None or valid.all() else pixels[valid]


def survey(spec: Spec, chunks: Iterable[Patch], given: Quantizer | None = None) -> Survey:
    """Survey (pixels, valid) chunks, for levels that are to be fitted or are `given`."""
    span = given.span if given else explicit_range(spec)
    return reduce(Survey.__add__, (_survey_values(span, valid_values(*chunk)) for chunk in chunks), Survey())


def _survey_values(span: Range | None, values: np.ndarray) -> Survey:
    if values.size == 0:
        return Survey()
    least, greatest = float(values.min()), float(values.max())
    lo, hi = np.array(span or (least, greatest))  # float64 scalars, so that nothing is rounded
    clipped = np.count_nonzero((values < lo) | (values > hi)) if least < lo or greatest > hi else 0
    return Survey(values.size, least, greatest, int(clipped))


@lru_cache(maxsize=64)
def fixed_quantizer(spec: Spec, dtype: np.dtype, full_scale: int | None = None) -> Quantizer | None:
    """The quantizer, where it does not depend on the values. `full_scale` is a file's declared 2 ** depth."""
    declared = spec.value_range == "auto" and (full_scale or dtype == np.uint8)
    given = (0.0, float(full_scale or 256)) if declared else explicit_range(spec)
    return Quantizer(spec.levels, *given) if given and spec.quantize == "linear" and spec.bin_width is None else None


def fit_quantizer(spec: Spec, found: Survey, select: Select) -> Quantizer:
    """The quantizer for a plane that has no fixed one. `select` is called only for percentiles and equal levels."""
    if found.count == 0:
        return Quantizer(spec.levels if spec.bin_width is None else 1, *(explicit_range(spec) or (0.0, 0.0)))
    if spec.quantize == "equal":
        # floor(L · below / count) reaches `level` just above the value of rank ceil(level · count / L) − 1.
        ranks = -(-np.arange(1, spec.levels) * found.count // spec.levels) - 1
        return Quantizer(spec.levels, found.least, found.greatest, edges=tuple(map(float, select(ranks))))
    if wanted := percentiles(spec.value_range):
        lo, hi = _percentile_range(wanted, found.count, select)
    else:
        lo, hi = explicit_range(spec) or (found.least, found.greatest)
    if spec.bin_width is None:
        return Quantizer(spec.levels, lo, hi)
    (levels,), (lo,) = (each.tolist() for each in fit_bins(spec, *np.array([[lo], [hi], [found.greatest]])))
    return Quantizer(levels, lo, hi, bin_width=spec.bin_width)


def fit_bins(spec: Spec, lo: Any, hi: Any, greatest: Any) -> tuple[Any, Any]:
    """The level counts that `bin_width` gives to arrays of ranges, and where their first bins start."""
    with np.errstate(over="ignore"):
        if spec.convention == "pyradiomics" and not explicit_range(spec):
            lo = np.minimum(np.floor(lo / spec.bin_width) * spec.bin_width, lo)
        top = (greatest.clip(lo, hi) - lo) / spec.bin_width
    most, widest = level_limit(spec.features)[0], int(top.argmax())
    if top[widest] >= most:
        values = f"values from {float(lo[widest]):g} to {float(hi[widest]):g}"
        allowed = f"{values} would take over {most} levels; widen the bins or narrow value_range"
        raise WrongArgument("bin_width", spec.bin_width, allowed)
    return np.floor(top).astype(np.int64) + 1, lo


def _percentile_range(wanted: Range, count: int, select: Select) -> Range:
    """As `numpy.percentile`: linear between the two nearest values."""
    positions = np.array(wanted) / 100 * (count - 1)
    ranks, order = np.unique([np.floor(positions), np.ceil(positions)], return_inverse=True)
    below, above = select(ranks.astype(np.int64)).astype(np.float64)[order.reshape(2, 2)]
    shrink = shrink_for(*below, *above)
    lo, hi = (
        float(np.quantile([below[end] * shrink, above[end] * shrink], positions[end] % 1) / shrink) for end in (0, 1)
    )
    return lo, hi


def scale_hint(scaling: tuple[float, float] | None) -> str:
    """The likely cause of a range that misses the values of a file with a scale and an offset."""
    hint = "; ranges are in stored counts, before the file's scale of {:g} and offset of {:g}"
    return hint.format(*scaling) if scaling else ""


def poor_fit(
    quantizer: Quantizer, found: Survey, scaling: tuple[float, float] | None = None, results: str = "maps"
) -> str | None:
    """Why these levels probably do not suit the surveyed plane, if so."""
    reasons = []
    if found.least < found.greatest and quantizer.share_a_level(found.least, found.greatest):
        reasons.append(
            f"values from {found.least:g} to {found.greatest:g} all fall into one level of the range "
            f"{quantizer.range_text}, so the {results} are flat; use value_range='minmax' or more levels"
        )
    if found.is_much_clipped:
        reasons.append(
            f"value_range={quantizer.range_text} clips {found.clipped / found.count:.1%} of the valid pixels"
            + scale_hint(scaling)
        )
    return "; ".join(reasons) or None
