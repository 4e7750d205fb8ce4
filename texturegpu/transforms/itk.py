"""Resampling as pyradiomics does it: by SimpleITK, on a grid that starts at the image's corner."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from texturegpu.arrays import Planes, check_memory, moved_beside, plain_samples
from texturegpu.errors import import_extra
from texturegpu.image import Box, Image, box_shape, whole_box
from texturegpu.spec import Spec
from .base import OncePerChannel, Transform
from .resampling import checked_shape, spacing_of, spacing_remarks
from .validity import valid_where

itk = import_extra("SimpleITK", "medical", "resampling or filtering as pyradiomics does")

_INTERPOLATORS = {"nearest": itk.sitkNearestNeighbor, "linear": itk.sitkLinear, "cubic": itk.sitkBSpline}
_BYTES_A_VOXEL = 24  # of either grid: ITK's copy, a spline's coefficients, and ours


class ItkResampled(Transform):
    """A box of the volume's grid at another spacing; by default, all of it at the Spec's.

    Integers stay integers, cut towards 0. So the last bit of a spline can count, and any box needs the whole source.
    """

    def __init__(
        self, source: Image, spec: Spec, spacing: Sequence[float] | None = None, box: Box | None = None
    ) -> None:
        super().__init__(source)
        own = source.geometry
        assert own and own.spacing
        self._own_spacing, self._spacing = own.spacing, tuple(spacing or spacing_of(source, spec))
        self._own_affine = own.affine
        self._interpolation, self._rounds = spec.interpolation, spec.round_values
        ratios = np.divide(own.spacing, self._spacing)
        box = box or whole_box(checked_shape(source, spec, np.ceil(source.shape * ratios)))
        self.shape, self.block_shape = box_shape(box), None
        self._first = 0.5 * np.subtract(self._spacing, own.spacing) / own.spacing + [run.start for run in box] / ratios
        grid = own.regridded(self._first).with_spacing(self._spacing)
        self.geometry = replace(grid, resampled_from=(source.shape, own), interpolates_masks=False)
        if self._rounds or source.dtype.kind not in "iu":
            self.dtype = np.promote_types(source.dtype, np.float32)
            self.full_scale = None if source.metadata.full_scales else source.full_scales[0]
        self.metadata = replace(self.metadata, remarks=(*self.metadata.remarks, *spacing_remarks(source)))
        self._kept = OncePerChannel[Planes]()

    def with_halo(self, box: Box) -> Box:
        return whole_box(self.source.shape)

    def _read(self, box: Box, channels: Sequence[int]) -> Planes:
        parts = [whole[box] for whole in self._kept.get(channels, self._resampled_channel)]
        return valid_where(Planes(np.stack([part.pixels for part in parts])), np.stack([part.valid for part in parts]))

    def _resampled_channel(self, channel: int) -> Planes:
        needed = _BYTES_A_VOXEL * (math.prod(self.source.shape) + math.prod(self.shape))
        what = f"{self.metadata.name}: its voxels, all of which pyradiomics' resampling takes at once,"
        check_memory(needed, what, "crop it, or take another convention")
        stored = self.source.read(None, [channel])[0]
        on_host = stored.on_host()
        pixels, is_valid = on_host.pixels, on_host.where(np.isfinite(on_host.pixels)).valid
        valid = np.ones(self.shape, bool)
        if not is_valid.all():
            pixels = _filled_from_nearest(pixels, is_valid)
            reach = "nearest" if self._interpolation == "nearest" else "linear"
            valid = self.resampled((~is_valid).astype(np.float32), reach) == 0
        values = self.resampled(pixels.astype(self.dtype, copy=False), self._interpolation)
        if self._rounds:
            values = np.rint(values)
        return Planes(moved_beside(stored.pixels, values), moved_beside(stored.pixels, valid))

    def resampled(self, voxels: np.ndarray, interpolation: str) -> np.ndarray:
        """Return an array of the source's grid on this one. What lies beyond the source is 0."""
        image = itk_image(voxels, self._own_spacing)
        image.SetOrigin(self._own_affine[:3, 3].tolist())
        image.SetDirection((self._own_affine[:3, :3] / self._own_spacing[::-1]).ravel().tolist())
        origin = image.TransformContinuousIndexToPhysicalPoint(self._first[::-1].tolist())
        grid = origin, self._spacing[::-1], image.GetDirection()
        result = itk.Resample(image, self.shape[::-1], itk.Transform(), _INTERPOLATORS[interpolation], *grid)
        return itk.GetArrayFromImage(result)


def itk_image(values: np.ndarray, spacing: Sequence[float]) -> Any:
    image = itk.GetImageFromArray(plain_samples(values))
    image.SetSpacing(tuple(spacing)[::-1])
    return image


def _filled_from_nearest(values: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    from scipy.ndimage import distance_transform_edt

    if not is_valid.any():
        return np.zeros_like(values)
    return values[*distance_transform_edt(~is_valid, return_distances=False, return_indices=True)]
