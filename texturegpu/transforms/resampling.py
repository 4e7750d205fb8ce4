"""A volume at another spacing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from texturegpu.arrays import Planes, array_module
from texturegpu.errors import InputError, Remark, sides
from texturegpu.image import Box, Image, box_shape
from texturegpu.image.geometry import Geometry
from texturegpu.spec import Spec
from .base import Transform
from .validity import valid_where

NUDGE = 2e-3  # voxels of the new grid, so that a tie goes the same way however a mask's axes run and its header rounds
_MOST_ALONG_AN_AXIS, _MOST_VOXELS = 2**20, 2**38


class Resampled(Transform):
    """The volume on the grid of the Spec's `spacing` that has its centre, and the fewest voxels that cover it.

    Values are interpolated linearly, and a segmentation's by nearest neighbour. A voxel is invalid where any that it
    draws on is.
    """

    def __init__(self, source: Image, spec: Spec) -> None:
        super().__init__(source)
        name, own = source.metadata.name, source.geometry
        assert spec.spacing and own and own.spacing
        ratios = np.divide(spec.spacing, own.spacing)
        ratios[abs(ratios - 1) < 1e-6] = 1  # but for a header's rounding
        counts = np.maximum(np.ceil(np.round(source.shape / ratios, 3)), 1)
        if counts.max() > _MOST_ALONG_AN_AXIS or counts.prod() > _MOST_VOXELS:
            lengths = " x ".join(f"{length:g}" for length in own.spacing)
            cause = f"spacing={spec.spacing} would make {counts.prod():.3g} voxels of it; its own is {lengths}"
            raise InputError(f"{name}: {cause}")
        firsts = (np.subtract(source.shape, 1) - (counts - 1) * ratios) / 2
        self.shape = tuple(map(int, counts))
        self.block_shape = None
        self.geometry = replace(own.regridded(firsts).with_spacing(spec.spacing), resampled_from=(source.shape, own))

        # Positions are those in the whole source, so that no bit depends on the box.
        self._positions = []
        for first, ratio, count, size in zip(firsts, ratios, self.shape, source.shape, strict=True):
            positions = first + ratio * np.arange(count)
            if source.metadata.segments:
                positions = np.floor(positions + 0.5 + NUDGE * ratio)
            self._positions.append(positions.round(9).clip(0, size - 1))
        if not source.metadata.segments:
            self.dtype = np.promote_types(source.dtype, np.float32)
            self.full_scale = None if source.metadata.full_scales else source.full_scales[0]
        if own == Geometry.of_volume():
            said = f"{name}: it declares no spacing, so its {sides(source.shape)} voxels are taken to be 1 apart"
            self.metadata = replace(self.metadata, remarks=(*self.metadata.remarks, Remark(said, "warning")))

    def with_halo(self, box: Box) -> Box:
        runs = zip(self._positions, box, strict=True)
        return tuple(slice(math.floor(at[run.start]), math.ceil(at[run.stop - 1]) + 1) for at, run in runs)

    def _read(self, box: Box, channels: Sequence[int]) -> Planes:
        """Go slice by slice, since the source of a box can be many times its size."""
        _, rows, columns = self.with_halo(box)

        @lru_cache(maxsize=2)
        def resampled_slice(z: int) -> Any:
            planes = self.source.read((slice(z, z + 1), rows, columns), channels)[:, 0]
            values = Planes(planes.pixels.astype(np.float64), planes.valid).filled(np.nan)
            values = _interpolate(values, self._positions[1][box[1]] - rows.start, axis=1)
            return _interpolate(values, self._positions[2][box[2]] - columns.start, axis=2)

        depths = self._positions[0][box[0]].tolist()
        with np.errstate(invalid="ignore"):  # infinities
            xp = array_module(resampled_slice(math.floor(depths[0])))
            pixels = xp.empty((len(channels), *box_shape(box)), self.dtype)
            valid = xp.empty(pixels.shape, bool)
            for index, z in enumerate(depths):
                values = _between(resampled_slice(math.floor(z)), resampled_slice(math.ceil(z)), z % 1)
                valid[:, index] = np.isfinite(values)
                pixels[:, index] = values if self.dtype.kind == "f" else np.nan_to_num(values)
        return valid_where(Planes(pixels), valid)


def _interpolate(values: Any, positions: np.ndarray, axis: int) -> Any:
    xp = array_module(values)
    below = values.take(xp.asarray(np.floor(positions).astype(np.intp)), axis)
    above = values.take(xp.asarray(np.ceil(positions).astype(np.intp)), axis)
    return _between(below, above, xp.asarray(positions % 1).reshape(-1, *[1] * (values.ndim - 1 - axis)))


def _between(below: Any, above: Any, share: Any) -> Any:
    # By hand, since SciPy's weights do not sum to exactly 1, which puts noise on a flat area at the edge of a bin.
    return below + (above - below) * share
