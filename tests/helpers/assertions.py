"""Comparisons that the tests of several back ends make."""

import numpy as np


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32))


def assert_moments_of(band, found):
    cells = band[~np.isnan(band)].astype(np.float64)
    scores = (cells - cells.mean()) / cells.std()
    assert (found.count, found.min, found.max) == (cells.size, cells.min(), cells.max())
    wanted = cells.mean(), cells.std(), np.mean(scores**3), np.mean(scores**4) - 3
    np.testing.assert_allclose((found.mean, found.std, found.skewness, found.kurtosis), wanted, rtol=1e-9)
