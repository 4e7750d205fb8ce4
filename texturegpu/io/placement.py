"""Where a volume lies in space. It goes wherever a plane's georeference does."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from texturegpu.spec.settings import Shape

MILLIMETRES = {"m": 1e3, "cm": 10.0, "mm": 1.0, "µm": 1e-3, "nm": 1e-6, "Å": 1e-7, "pm": 1e-9, "in": 25.4}  # in each
_UNITS = {"um": "µm", "μm": "µm", "\\u00B5m": "µm", "micron": "µm", "microns": "µm", "inch": "in", "meter": "m"}


@dataclass(frozen=True)
class Placement:
    """A grid of voxels. Points are ITK's and DICOM's: x grows to the patient's left, y to the back, z to the head."""

    spacing: tuple[float, ...] = (1.0, 1.0, 1.0)  # (z, y, x)
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)  # the point at the first voxel's centre
    direction: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)  # by rows; a column for x, y and z
    unit: str | None = None  # one of MILLIMETRES, if the file names it
    is_anchored: bool = False  # the file gives an origin and a direction, so masks are laid by them
    resampled_from: "tuple[Shape, Placement] | None" = field(default=None, repr=False, compare=False)

    @property
    def affine(self) -> np.ndarray:
        """The 4 × 4 matrix from a voxel's (x, y, z, 1) to its point."""
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([np.reshape(self.direction, (3, 3)) * self.spacing[::-1], self.origin])
        return matrix

    def regridded(self, first: np.ndarray, spacing: np.ndarray) -> "Placement":
        """The grid of this spacing whose first voxel is centred on our voxel `first`. Both are (z, y, x)."""
        origin = (self.affine @ (*first[::-1], 1))[:3]
        return replace(self, spacing=tuple(spacing.tolist()), origin=tuple(origin.tolist()))

    def check(self) -> None:
        numbers = (*self.spacing, *self.origin, *self.direction)
        if (len(self.spacing), len(self.origin), len(self.direction)) != (3, 3, 9) or not (
            all(map(math.isfinite, numbers))
            and min(self.spacing) > 0
            and abs(np.linalg.det(np.reshape(self.direction, (3, 3)))) > 1e-3
        ):
            raise ValueError(f"its spacing {self.spacing}, origin and direction make no grid in space")


def unit_named(name: object) -> str | None:
    """Our name of the unit of length that a file gives, if it is one."""
    unit = _UNITS.get(str(name), str(name))
    return unit if unit in MILLIMETRES else None
