"""The slow, plain back end: scikit-image and the textbook formulas, window by window, in float64.

It shares no formula with the fast back ends, which are tested against it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from texturegpu.arrays import Planes
from texturegpu.backends.base import Backend
from texturegpu.features import FAMILY_OF, by_family
from texturegpu.grid import Tile
from texturegpu.quantize import INVALID, Quantizer
from texturegpu.spec import Spec
from . import cooccurrence, directional

# For each family, (spec, one window's levels, their count, features) -> each feature's (bins, offsets), or else NaN
MEASURES: dict[str, Callable[[Spec, np.ndarray, int, list[str]], Mapping[str, Any]]] = {
    "glcm": cooccurrence.measure,
    "differences": cooccurrence.measure,
    "directional": directional.measure,
}
_CELLS_AT_A_TIME = 256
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
            for part in tile.split(*[1] * (len(tile.shape) - 1), _CELLS_AT_A_TIME):
                found = measure(self.spec, planes[index, *part.source_in(tile)], part, quantizer)
                combined = [combine(self.spec, feature, values) for feature, values in found.items()]
                maps[:, *part.cells_in(tile)] = np.concatenate(combined)


def measure(spec: Spec, plane: Planes, tile: Tile, quantizer: Quantizer) -> dict[str, np.ndarray]:
    """Each feature before its offsets are combined, shaped (bins, windows, offsets, *cells).

    `plane` holds the tile's source pixels. A value is NaN where it has no pair, or where the cell is invalid.
    """
    levels, found = _pad(quantizer(plane.pixels, plane.valid), tile, spec.border), {}
    for name in spec.features:
        family = FAMILY_OF[name]
        offsets = (
            1 if family.combine(spec.combine) == "merged" else len(family.offsets(spec.all_offsets, spec.distances))
        )
        found[name] = np.full((len(family.bins(quantizer.levels)), len(spec.all_windows), offsets, *tile.shape), np.nan)
    families = {family.name: [each.name for each in chosen] for family, chosen in by_family(spec.features).items()}
    for cell in np.ndindex(tile.shape):
        centre = [
            (span.start + index) * span.step + span.step // 2 - span.padded.start
            for index, span in zip(cell, tile.spans, strict=True)
        ]
        if max(spec.step) == 1 and levels[*centre] == INVALID:
            continue
        for number, sides in enumerate(spec.all_windows):
            window = levels[*(slice(at - n // 2, at - n // 2 + n) for at, n in zip(centre, sides, strict=True))]
            for family_name, names in families.items() if window.max() != INVALID else ():
                values = MEASURES[family_name](spec, window, quantizer.levels, names)
                for name in names:
                    found[name][..., *cell][:, number] = values.get(name, np.nan)
    return found


def combine(spec: Spec, feature: str, values: np.ndarray, how: str | None = None) -> np.ndarray:
    """One feature of `measure` as (bands, *cells). `how` stands in for a Spec's mean, max, min or range."""
    cells = values.shape[3:]
    if (asked := FAMILY_OF[feature].combine(spec.combine)) in _REDUCTIONS:
        with np.errstate(invalid="ignore"):  # no offset has a pair
            values = _REDUCTIONS[how or asked](values)
    return values.reshape(-1, *cells)


def _pad(levels: np.ndarray, tile: Tile, border: str) -> np.ndarray:
    """The levels under the tile's windows, continued past the image's edge."""
    margins = [(max(-span.padded.start, 0), max(span.padded.stop - span.size, 0)) for span in tile.spans]
    if border == "reflect":
        padded = np.pad(levels, margins, "reflect")
    else:
        padded = np.pad(levels, margins, constant_values=INVALID)
    return padded[*(slice(max(span.padded.start, 0) - span.source.start, None) for span in tile.spans)]
