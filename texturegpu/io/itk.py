"""SimpleITK, which says where a medical volume lies, as it does in 3D Slicer and ITK-SNAP."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from texturegpu.errors import import_extra
from .faults import Unreadable
from .placement import Placement

_calling = threading.RLock()


@contextmanager
def simple_itk(kind: str) -> Iterator[Any]:
    """The module, with its warnings off: they go straight to the terminal, and can quote a patient's details."""
    sitk = import_extra("SimpleITK", "medical", kind)
    with _calling:
        was_on = sitk.ProcessObject.GetGlobalWarningDisplay()
        sitk.ProcessObject.SetGlobalWarningDisplay(False)
        try:
            yield sitk
        finally:
            sitk.ProcessObject.SetGlobalWarningDisplay(was_on)


def read_information(path: Path, kind: str, image_io: str) -> Any:
    """A `SimpleITK.ImageFileReader` that has read the header. Its faults are RuntimeErrors."""
    with simple_itk(kind) as sitk:
        if os.fsencode(path).decode(errors="replace") != str(path):  # which would end the process
            raise Unreadable("SimpleITK cannot open a path that is not UTF-8; rename it")
        reader = sitk.ImageFileReader()
        reader.SetImageIO(image_io)
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        return reader


def sample_type(reader: Any) -> np.dtype:
    with simple_itk("it") as sitk:
        return sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype


def placement_of(reader: Any, unit: str | None, is_anchored: bool, scale: float = 1.0) -> Placement:
    """Of the first three axes, with lengths multiplied by `scale`."""
    count = reader.GetDimension()
    direction = np.eye(max(count, 3))
    direction[:count, :count] = np.reshape(reader.GetDirection(), (count, count))
    spacing, origin = (*reader.GetSpacing(), 1 / scale)[:3], (*reader.GetOrigin(), 0.0)[:3]
    direction = direction[:3, :3] * np.where(np.less(spacing, 0), -1, 1) + 0.0
    sizes, point = (tuple(each * scale for each in lengths) for lengths in (map(abs, spacing[::-1]), origin))
    return Placement(sizes, point, tuple(direction.ravel().tolist()), unit, is_anchored)
