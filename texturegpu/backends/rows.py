"""What a back end is asked for a region table, and what it gives."""

from typing import Any, NamedTuple

import numpy as np

from texturegpu.quantize import Quantizer, Survey
from texturegpu.spec import Spec
from texturegpu.spec.bands import bands


class Request(NamedTuple):
    spec: Spec
    quantizer: Quantizer | None  # None: each region gets its own
    axes: int  # along which pixels are neighbours
    by_slice: bool


class Rows(NamedTuple):
    """NumPy arrays, by region."""

    label: np.ndarray
    pixels: np.ndarray
    levels: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    features: np.ndarray  # (bands, regions), with the bands of the greatest level count
    survey: Survey | None = None  # of the labelled pixels, where they share their levels
    has_lone_pixels: bool = False  # which tone differences leave out, for want of a neighbour

    @property
    def columns(self) -> tuple[np.ndarray, ...]:
        return self[:6]

    @classmethod
    def empty(cls, request: Request, labels: np.ndarray, band_count: int | None = None) -> "Rows":
        """Return the rows of regions with no valid pixel."""
        spec = request.spec
        given = request.quantizer or Quantizer(0 if spec.bin_width else spec.levels, np.nan, np.nan)
        pixels, levels, lo, hi = (np.full(len(labels), each) for each in (0, given.levels, given.lo, given.hi))
        band_count = band_count or len(bands(spec, max(given.levels, 1)))
        return cls(labels, pixels, levels, lo, hi, np.full((band_count, len(labels)), np.nan))

    @classmethod
    def of_some(cls, request: Request, labels: np.ndarray, chosen: Any, *columns: np.ndarray) -> "Rows":
        """Return rows for all the labels, from the `columns` of the chosen ones. The others are empty."""
        if len(columns[0]) == len(labels):
            return cls(labels, *columns)  # type: ignore[arg-type]
        rows = cls.empty(request, labels, len(columns[-1]))
        for whole, part in zip(rows.columns[1:], columns, strict=True):
            whole[..., chosen] = part
        return rows
