"""The work of the region benchmarks."""

import numpy as np

from texturegpu.checks.mosaic import mosaic

TEXTURE_FAMILIES = ("glcm", "glrlm", "glszm", "gldzm", "ngldm", "ngtdm")
ALL_FAMILIES = (*TEXTURE_FAMILIES, "intensity", "histogram")


def discs(across):
    """The mosaic, and the labels of across² discs, each 31 pixels wide."""
    y, x = np.indices((32, 32)) - 15
    numbers = np.arange(1, across**2 + 1, dtype=np.int32).reshape(across, across)
    return mosaic(32 * across), np.kron(numbers, y**2 + x**2 <= 15.5**2)
