"""What a family's reference is given: one window or region, and plain ways to count in it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from texturegpu.features.family import Offsets
from texturegpu.quantize import INVALID
from texturegpu.spec import Spec
from texturegpu.spec.settings import Shape
from . import cooccurrence


@dataclass
class ReferenceWindow:
    """A window of a map, or the bounding box of a region or of one of its slices. It has a valid pixel."""

    spec: Spec
    names: list[str]  # of the family's features that are asked for
    offsets: Offsets  # the family's
    axes: int  # pixels are neighbours along so many of the last axes
    levels: np.ndarray  # counted from 0; `INVALID` where a pixel is invalid or outside the region
    level_count: int
    values: np.ndarray | None = None  # in a table, the stored values
    inside: np.ndarray | None = None  # in a table, the region's pixels, invalid ones included

    def __post_init__(self) -> None:
        self.is_valid = self.levels != INVALID
        self.first_level = int(self.spec.convention != "skimage")
        self.log_base = 2 if self.first_level else math.e

    def pairs(self, offset: Shape) -> tuple[np.ndarray, np.ndarray]:
        return cooccurrence.pairs(self.levels, offset)

    def cooccurrence_features(self, formula: Callable[[Any, str], np.ndarray]) -> dict[str, np.ndarray]:
        """Return `formula(matrices, name)` for each feature, with NaN for an offset that has no pair."""
        spec = self.spec
        parts: dict[str, list[np.ndarray]] = {name: [] for name in self.names}
        with np.errstate(invalid="ignore", divide="ignore"):  # empty matrices, and the unused side of a `where`
            for entries in cooccurrence.count(self.levels, self.offsets, spec.symmetric, spec.combine == "merged"):
                matrices = cooccurrence.CooccurrenceMatrices(entries, self.level_count, self.first_level, self.log_base)
                for name, values in parts.items():
                    values.append(np.where(matrices.pairs > 0, formula(matrices, name), np.nan))
        return {name: np.concatenate(values, axis=-1) for name, values in parts.items()}

    def structure(self, connectivity: int = 3) -> np.ndarray:
        """Return a pixel and its neighbours, as a structuring element of `scipy.ndimage`."""
        near = ndimage.generate_binary_structure(self.axes, connectivity)
        if near.ndim < self.levels.ndim:
            return np.pad(near[None], ((1, 1), (0, 0), (0, 0)))
        return near

    def neighbours(self) -> np.ma.MaskedArray:
        """Return the levels of each pixel's neighbours, along a new first axis. Invalid ones are masked."""
        padded = np.pad(self.levels, 1, constant_values=INVALID)
        corners = [corner for corner in np.argwhere(self.structure()) if (corner != 1).any()]
        return np.ma.masked_equal([padded[*map(slice, at, at + self.levels.shape)] for at in corners], INVALID)

    def zones(self, size: Callable[[np.ndarray], int], image: np.ndarray) -> list[tuple[int, int]]:
        """Return the level of each connected zone, and the `size` of its pixels in `image`."""
        found = []
        for level in np.unique(self.levels[self.is_valid]):
            zones, count = ndimage.label(self.levels == level, self.structure())
            sizes = ndimage.labeled_comprehension(image, zones, range(1, count + 1), size, int, 0)
            found += [(level, each) for each in sizes]
        return found
