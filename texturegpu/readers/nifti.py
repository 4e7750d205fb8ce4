"""NIfTI-1 and NIfTI-2, whose headers nibabel reads."""

import logging
from pathlib import Path

import nibabel
import numpy as np

from texturegpu.image import Image
from texturegpu.image.metadata import usual_colours
from texturegpu.image.stacking import slice_of, stack_slices
from .samples import with_values
from .voxels import GZIP_OR_ZLIB, VoxelReader, itk_geometry

_UNITS = {1: "m", 2: "mm", 3: "µm"}
_TO_LPS = np.diag([-1.0, -1, 1, 1])  # NIfTI's x grows to the right, and its y to the front
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


class NiftiReader(VoxelReader):
    def read_header(self) -> None:
        head = self.file.read(0, 2**16)
        decompressor = None
        if head.startswith(b"\x1f\x8b"):
            decompressor = GZIP_OR_ZLIB
            head = decompressor().decompress(head, nibabel.Nifti2Header.sizeof_hdr)
        kind = nibabel.Nifti1Header
        if nibabel.Nifti2Header.may_contain_header(head):
            kind = nibabel.Nifti2Header
        header = kind(head[: kind.sizeof_hdr], check=False)  # `nibabel.load` goes by the name, and prints what it mends
        header.check_fix(_SILENT)
        sizes, dtype = header.get_data_shape(), header.get_data_dtype()
        self.metadata = usual_colours(len(dtype) or 1, maps_format="nifti")
        self._slope, self._intercept = None, None
        if dtype.names:  # of red, green, blue and perhaps alpha
            self.set_axes((len(dtype), *sizes), dtype[0], channel_axis=0)
        else:
            self.set_axes(sizes, dtype, channel_axis=4 if len(sizes) > 4 else None)
            self._slope, self._intercept = header.get_slope_inter()
        self._place(header)
        if header["magic"] == kind.pair_magic:
            self.open_samples(data_file_of(self.path), 0, header.get_data_offset(), decompressor)
        else:
            self.open_samples(None, 0, max(header.get_data_offset(), kind.single_vox_offset), decompressor)

    def _place(self, header: nibabel.Nifti1Header) -> None:
        """Place it as ITK and its viewers do, in which masks are drawn. nibabel would always take the sform."""
        sform = _TO_LPS @ header.get_sform()
        affine = np.eye(4)
        if header["sform_code"]:
            affine = sform
        axes = _direction(sform)
        is_orthogonal = np.allclose(axes @ axes.T, np.eye(3), atol=1e-4)
        if header["qform_code"] and not (header.get_value_label("sform_code") == "scanner" and is_orthogonal):
            qform = _TO_LPS @ header.get_qform()
            if not (header["sform_code"] and np.allclose(sform, qform, atol=1e-4)):  # a quaternion is less exact
                affine = qform
        unit = _UNITS.get(header["xyzt_units"] & 7)
        is_anchored = bool(header["qform_code"] or header["sform_code"])
        self.geometry = itk_geometry(header.get_zooms(), affine[:3, 3], _direction(affine), unit, is_anchored)
        if header["sform_code"] and not np.allclose(sform, self.geometry.affine, rtol=1e-3, atol=1e-2):
            self.warn("its sform disagrees with its qform or spacing; it is placed as in ITK, and not as in nibabel")

    def frame(self, index: int) -> Image:
        stored = super().frame(index)
        if self._slope is None or (self._slope, self._intercept) == (1, 0):
            return stored
        dtype = np.promote_types(stored.dtype, np.float32)

        def scaled_slice(z: int) -> Image:  # so that only one at a time is held as float64
            slope = np.float64(self._slope)
            return with_values(slice_of(stored, z), dtype, lambda values: values * slope + self._intercept)

        return stack_slices(stored.shape[0], scaled_slice, geometry=stored.geometry)


def data_file_of(path: Path) -> Path:
    return path.with_suffix(".IMG" if path.suffix.isupper() else ".img")


def _direction(affine: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # an axis of no length is refused later
        return affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
