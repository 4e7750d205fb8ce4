"""The work of the region benchmarks."""

import numpy as np

import texturegpu as tg
from texturegpu.checks.mosaic import mosaic

TEXTURE_FAMILIES = ("glcm", "glrlm", "glszm", "gldzm", "ngldm", "ngtdm")
ALL_FAMILIES = (*TEXTURE_FAMILIES, "intensity", "histogram")


def discs(across):
    """The mosaic, and the labels of across² discs, each 31 pixels wide."""
    y, x = np.indices((32, 32)) - 15
    numbers = np.arange(1, across**2 + 1, dtype=np.int32).reshape(across, across)
    return mosaic(32 * across), np.kron(numbers, y**2 + x**2 <= 15.5**2)


def check_rows(table, image, labels, features, backend="reference", **settings):
    """Holds a few rows of a timed table to another back end."""
    rows = np.unique(np.linspace(0, len(table["label"]) - 1, 12).astype(int))
    some = np.where(np.isin(labels, table["label"][rows]), labels, 0)
    for name, exact in tg.region_table(image, some, features=features, backend=backend, **settings).items():
        np.testing.assert_allclose(table[name][rows], exact, 1e-5, 1e-5, err_msg=f"the timed {name} is wrong")
