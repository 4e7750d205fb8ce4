"""What a DICOM file of many frames says of each, through pydicom. SimpleITK takes the first frame's word for all."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from texturegpu.errors import import_extra
from texturegpu.io.faults import Unreadable, quietly
from texturegpu.io.placement import Placement
from texturegpu.io.series import SAME_DIRECTION, DicomImage


class Frames:
    def __init__(self, image: DicomImage) -> None:
        self._image, self._pydicom = image, import_extra("pydicom", "medical", "DICOM of many frames")
        try:
            with quietly():
                tags = self._pydicom.dcmread(image.path, stop_before_pixels=True)
                self._points = _of_each(tags, image, "PlanePositionSequence", "ImagePositionPatient")
                self._axes = _of_each(tags, image, "PlaneOrientationSequence", "ImageOrientationPatient")
                self._spacings = _of_each(tags, image, "PixelMeasuresSequence", "PixelSpacing")
                rescales = _of_each(tags, image, "PixelValueTransformationSequence", "RescaleSlope", "RescaleIntercept")
                if dose := tags.get("DoseGridScaling"):
                    rescales = np.tile([float(dose), 0], (image.shape[0], 1))
        except Exception:  # whose text could quote the file
            raise Unreadable(f"the tags of the frames of {image.path.name} are damaged") from None
        self.is_rescaled = rescales is not None and bool((rescales != (1, 0)).any())
        # None where SimpleITK applies the right one
        self.rescales = rescales if rescales is not None and (dose or np.ptp(rescales, axis=0).any()) else None

    def as_slices(self) -> list[DicomImage] | None:
        """None where they have no place."""
        if self._points is None or self._axes is None or self._spacings is None:
            return None
        if max(np.ptp(each, axis=0).max() for each in (self._axes, self._spacings)) > SAME_DIRECTION:
            raise Unreadable("its frames differ in orientation or pixel spacing, so they make no volume")
        x, y = self._axes[0].reshape(2, 3)
        spacing = self._image.placement.spacing[0], *self._spacings[0].tolist()
        direction = tuple(np.column_stack([x, y, np.cross(x, y)]).ravel().tolist())
        placements = (Placement(spacing, tuple(point), direction, "mm", True) for point in self._points.tolist())
        return [replace(self._image, placement=each, instance_number=at) for at, each in enumerate(placements)]

    def rescaled(self, frame: int) -> np.ndarray:
        assert self.rescales is not None
        slope, intercept = self.rescales[frame]
        return self._stored[frame] * slope + intercept

    @cached_property
    def _stored(self) -> np.ndarray:
        """All at once, since pydicom parses every frame's tags for each call."""
        self._image.check_room()
        try:
            with quietly():
                return self._pydicom.pixels.pixel_array(self._image.path)
        except Exception:
            cause = "are damaged, or compressed in a way that pydicom cannot decode"
            raise Unreadable(f"the pixels of {self._image.path.name} {cause}") from None


def _of_each(tags: Any, image: DicomImage, group: str, *names: str) -> np.ndarray | None:
    """A row of numbers for each frame, from its own functional group or else the shared one."""
    shared = next((each.get(group) for each in tags.get("SharedFunctionalGroupsSequence") or ()), None)
    found: Any = [each.get(group) or shared for each in tags.get("PerFrameFunctionalGroupsSequence") or ()]
    found = found or [shared] * image.shape[0]
    if len(found) != image.shape[0] or not all(each and each[0].get(names[0]) is not None for each in found):
        return None
    return np.array([np.ravel([each[0].get(name) or 0 for name in names]) for each in found], np.float64)
