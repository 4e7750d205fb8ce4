"""A volume at another spacing, and a mask on its image's grid.

Each voxel is worked out from its index in the whole volume, so that no bit depends on how the work is cut into tiles.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from texturegpu.arrays import Patch
from texturegpu.errors import InputError, Remark
from texturegpu.spec.settings import Shape
from .channels import all_of
from .faults import Unreadable
from .limits import MAX_PIXELS
from .options import within
from .placement import MILLIMETRES, Placement
from .volume import Volume, sides

_SAME_GRID = 0.01  # voxels, at any corner: NIfTI and DICOM round
_NUDGE = 2e-3  # voxels of the image, so that a tie goes the same way however a mask's axes run and its header rounds
_VOXELS_AT_A_TIME = 2**22


class Resampled(Volume):
    """The grid has the volume's centre, and the fewest voxels that cover it. Values are interpolated linearly."""

    def __init__(self, source: Volume, spacing: tuple[float, ...], valid_range: tuple[float, float] | None) -> None:
        vars(self).update(vars(source))
        own, self._source, self._valid_range = source.georeference, source, valid_range
        ratios = np.divide(spacing, own.spacing)
        ratios[abs(ratios - 1) < 1e-6] = 1  # but for a header's rounding
        counts = np.maximum(np.ceil(np.round(source.shape / ratios, 3)), 1)
        if counts.max() > 2**20 or counts.prod() > MAX_PIXELS:
            sizes = " x ".join(f"{each:g}" for each in own.spacing)
            raise Unreadable(f"spacing={spacing} would make {counts.prod():.3g} voxels of it; its own is {sizes}")
        self.shape = tuple(map(int, counts))
        first = (np.subtract(source.shape, 1) - (counts - 1) * ratios) / 2
        self.georeference = replace(own.regridded(first, np.array(spacing)), resampled_from=(source.shape, own))
        places = (start + ratio * np.arange(n) for start, ratio, n in zip(first, ratios, self.shape, strict=True))
        if source.stack.holds_labels:
            places = (np.floor(each + 0.5 + _NUDGE * ratio) for each, ratio in zip(list(places), ratios, strict=True))
        else:
            self.dtype = np.promote_types(source.dtype, np.float32)
            self.full_scale = source.full_scale or (256 if source.dtype == np.uint8 else None)
        self._places = [each.round(9).clip(0, size - 1) for each, size in zip(places, source.shape, strict=True)]
        if own == Placement():
            said = f"{self.name}: it declares no spacing, so its {sides(source.shape)} voxels are taken to be 1 apart"
            self.remarks = [*source.remarks, Remark(said, "warning")]

    def _patches(self, slices: range, rows: range, columns: range) -> Iterator[Patch]:
        depths, down, across = (
            each[span.start : span.stop] for each, span in zip(self._places, (slices, rows, columns), strict=True)
        )
        area = [slice(math.floor(each[0]), math.ceil(each[-1]) + 1) for each in (down, across)]

        @lru_cache(maxsize=2)
        def in_plane(z: int) -> np.ndarray:
            pixels, valid = self._source.read_patch(slice(z, z + 1), *area)
            values = pixels[0].astype(np.float64) if valid is None else np.where(valid[0], pixels[0], np.nan)
            return _between(_between(values, down - area[0].start).T, across - area[1].start).T

        for z in depths.tolist():
            below, above = in_plane(math.floor(z)), in_plane(math.ceil(z))
            values = below + (above - below) * (z % 1)
            pixels = (values if self.dtype.kind == "f" else np.nan_to_num(values)).astype(self.dtype)
            yield pixels, all_of([np.isfinite(values), *within(pixels, self._valid_range)])


def _between(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    below, above = values[np.floor(places).astype(int)], values[np.ceil(places).astype(int)]
    return below + (above - below) * (places % 1)[:, None]


def resampler(read: Callable[..., np.ndarray], mask: Volume, shape: Shape, image: Placement) -> "Nearest | None":
    """None where the grids are the same, or where only the shapes can be compared."""
    own = mask.georeference
    if not (own.is_anchored and image.is_anchored):
        if image.resampled_from is None or image.resampled_from[0] != mask.shape:
            return None
        own = image.resampled_from[1]
    scale = MILLIMETRES[image.unit] / MILLIMETRES[own.unit] if image.unit and own.unit else 1
    matrix = np.linalg.inv(own.affine) @ np.diag([scale] * 3 + [1]) @ image.affine
    turn, shift = matrix[2::-1, 2::-1], matrix[2::-1, 3]  # from the image's (z, y, x) to the mask's
    turn = np.where(abs(turn) * shape < _NUDGE / 10, 0, turn)  # so that axes that agree are taken one at a time
    corners = np.array(list(itertools.product(*((-0.5, size - 0.5) for size in shape))))
    moved = corners @ turn.T + shift
    if mask.shape == shape and np.allclose(moved, corners, rtol=0, atol=_SAME_GRID):
        return None
    if (np.minimum(moved.max(0) + 0.5, mask.shape) - np.maximum(moved.min(0) + 0.5, 0) < _SAME_GRID).any():
        raise InputError(f"its mask {mask.name} lies in another place, and covers none of it")
    return Nearest(read, mask.shape, shape, turn, shift)


class Nearest:
    """A mask by nearest neighbour. It is 0 beyond its edge."""

    def __init__(
        self, read: Callable[..., np.ndarray], own_shape: Shape, shape: Shape, turn: np.ndarray, shift: np.ndarray
    ) -> None:
        self._read, self._own_shape, self._shape, self._turn, self._shift = read, own_shape, shape, turn, shift
        self.block_shape = (1, 1, shape[2])

    def read(self, *area: slice) -> np.ndarray:
        slices, rows, columns = (np.arange(size)[run] + _NUDGE for size, run in zip(self._shape, area, strict=True))
        laid = np.zeros((len(slices), len(rows), len(columns)), self._read(*[slice(0)] * 3).dtype)
        depth = max(int(_VOXELS_AT_A_TIME / max(laid[0].size * max(abs(np.linalg.det(self._turn)), 1), 1)), 1)
        for first in range(0, len(slices), depth):
            self._fill(laid[first : first + depth], np.ix_(slices[first : first + depth], rows, columns))
        return laid

    def _fill(self, out: np.ndarray, grid: tuple[np.ndarray, ...]) -> None:
        box, indices, inside = [], [], np.array(True)
        for weights, shift, size in zip(self._turn, self._shift, self._own_shape, strict=True):
            index = np.floor(sum(w * axis for w, axis in zip(weights, grid, strict=True) if w) + shift + 0.5)
            start, stop = max(int(index.min()), 0), min(int(index.max()) + 1, size)
            if start >= stop:
                return
            box.append(slice(start, stop))
            indices.append(index.clip(start, stop - 1).astype(np.intp) - start)
            inside = inside & (index >= 0) & (index < size)
        np.copyto(out, self._read(*box)[*indices], where=inside)
