"""The slow, plain back end: scikit-image and the textbook formulas, window by window, in float64.

It shares no formula with the fast back ends, which are tested against it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.ndimage import convolve, find_objects

from texturegpu.arrays import Planes, to_host
from texturegpu.backends.base import Backend
from texturegpu.backends.rows import Request, Rows
from texturegpu.features import FAMILY_OF, by_family
from texturegpu.grid import Tile
from texturegpu.quantize import INVALID, Quantizer, fit_quantizer, survey
from texturegpu.spec import Spec
from . import cooccurrence, directional, sized, statistics

# For each family, (spec, one window's levels, their count, features) -> each feature's (bins, offsets), or else NaN
MEASURES: dict[str, Callable[[Spec, np.ndarray, int, list[str]], Mapping[str, Any]]] = {
    "glcm": cooccurrence.measure,
    "differences": cooccurrence.measure,
    "directional": directional.measure,
    "histogram": statistics.of_levels,
    "ngtdm": statistics.of_tones,
    **dict.fromkeys(("glrlm", "glszm", "ngldm"), sized.measure),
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

    def rows(self, request: Request, volume: Planes, labels: Any) -> Rows:
        volume, labels, spec = volume.on_host(), to_host(labels), self.spec
        found = np.unique(labels[labels > 0])
        numbers = np.searchsorted(found, labels, side="right")
        columns: list[list[Any]] = []
        near, has_lone = np.ones((3 if request.axes == 3 else 1, 3, 3)), False
        for number, box in enumerate(find_objects(numbers), 1):
            part, inside = volume[box], numbers[box] == number
            valid = inside & np.isfinite(part.pixels) & (True if part.valid is None else part.valid)
            has_lone = has_lone or 1 in convolve(valid * 1, near, mode="constant")[valid]
            values = np.sort(part.pixels[valid])
            rule = request.quantizer or fit_quantizer(spec, survey(spec, [(values, None)]), values.take)
            row = list(_row(request, part.pixels, rule(part.pixels, valid), inside, rule.levels)) if values.size else []
            columns.append([values.size, rule.levels, rule.lo, rule.hi, row])
        if not (filled := [each for each in columns if each[0]]):
            return Rows.empty(request, found)
        *scales, rows = zip(*filled, strict=True)
        features = np.concatenate([_side_by_side(each) for each in zip(*rows, strict=True)])
        chosen = [bool(each[0]) for each in columns]
        labelled = survey(spec, [(volume.pixels, (labels > 0) & (True if volume.valid is None else volume.valid))])
        table = Rows.of_some(request, found, chosen, *map(np.array, scales), features)
        return table._replace(survey=labelled, has_lone_pixels=has_lone)


def measure(spec: Spec, plane: Planes, tile: Tile, quantizer: Quantizer) -> dict[str, np.ndarray]:
    """Each feature before its offsets are combined, shaped (bins, windows, offsets, *cells).

    `plane` holds the tile's source pixels. A value is NaN where it has no pair, or where the cell is invalid.
    """
    levels, found = _pad(quantizer(plane.pixels, plane.valid), tile, spec.border), {}
    for name in spec.features:
        found[name] = _room(spec, name, quantizer.levels, len(spec.all_windows), tile.shape)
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


def _room(spec: Spec, feature: str, levels: int, windows: int, cells: tuple[int, ...] = ()) -> np.ndarray:
    family = FAMILY_OF[feature]
    offsets = 1 if family.combine(spec.combine) == "merged" else len(family.offsets(spec.all_offsets, spec.distances))
    return np.full((len(family.bins(levels)), windows, offsets, *cells), np.nan)


def _side_by_side(regions: Sequence[np.ndarray]) -> np.ndarray:
    """One feature's (bins, offsets) as (bands, regions). A region with fewer levels has 0 in its further bins."""
    bins = max(map(len, regions))
    padded = [np.pad(each, ((0, bins - len(each)), (0, 0))) + 0 * each[0] for each in regions]  # or NaN, with no pair
    return np.reshape(padded, (len(regions), -1)).T


def _row(request: Request, values: np.ndarray, levels: np.ndarray, inside: np.ndarray, count: int) -> Iterator[Any]:
    """The bands of one region, from its bounding box. Its features are combined over slices as over offsets."""
    spec = request.spec
    found: dict[str, np.ndarray] = {}
    for family, features in by_family(spec.features).items():
        names = [each.name for each in features]
        if family.by_slice and request.by_slice:
            parts: list[Any] = [slice(at, at + 1) for at in np.flatnonzero(levels.max(axis=(1, 2)) != INVALID)]
        else:
            parts = [slice(None)] if spec.axes == 3 else [0]
        found |= {name: _room(spec, name, count, len(parts)) for name in names}
        for number, part in enumerate(parts):
            if family.name == "intensity":
                own: Mapping[str, Any] = statistics.of_values(spec, values[levels != INVALID].astype(np.float64))
            elif family.name == "gldzm":
                own = sized.measure(spec, levels[part], count, names, inside[part])
            else:
                own = MEASURES[family.name](spec, levels[part], count, names)
            for name in names:
                found[name][:, number] = own.get(name, np.nan)
    for name in spec.features:
        family, each = FAMILY_OF[name], found[name]
        asked = spec.combine if family.by_slice and request.by_slice else family.combine(spec.combine)
        # (bins, offsets that stay apart, all that is combined)
        each = each.swapaxes(1, 2) if asked == "none" else each.reshape(len(each), 1, -1)
        with np.errstate(invalid="ignore"):
            yield _REDUCTIONS.get(asked, _REDUCTIONS["mean"])(each)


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
