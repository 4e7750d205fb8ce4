"""A plane of luma, with what its file says about it."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Luma:
    """One plane, as `read_luma` returns it.

    Attributes
    ----------
    pixels : ndarray
        The (H, W) samples, in their stored type.
    valid : ndarray of bool, or None
        False where a pixel is nodata or fully transparent; None where all are valid.
    full_scale : int or None
        One more than the greatest sample that the file can hold, where it declares a depth under 16 bits.
    georeference : object or None
        Where the plane lies on the ground. It is carried into stored maps.
    """

    pixels: np.ndarray
    valid: np.ndarray | None = None
    full_scale: int | None = None
    georeference: Any = None
