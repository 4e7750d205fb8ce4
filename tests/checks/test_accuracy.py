"""The accuracy rule: it passes what is within the tolerance, and nothing else."""

import numpy as np
import pytest
from cases import noise
from engines import maps_with_levels

import texturegpu as tg
from texturegpu.checks.verify import check_maps, expect
from texturegpu.engine import Engine
from texturegpu.quantize import Quantizer

Y, X = np.indices((5, 8))
RAMP = {"levels": 256, "window": 3}  # uint8 values are then their own levels


def error_of(planted, image, **settings):
    """The error, in tolerances, of maps that are right but for the last band of the cell (2, 3)."""
    image = image.astype(np.uint8)
    maps = tg.texture_maps(image, backend="reference", **RAMP | settings)
    array = maps.array.astype(np.float64)
    array[-1, 2, 3] = planted
    report = expect(maps.spec, image).check(array)
    assert report.passed == (report.worst_error <= 1)
    return report.worst_error


@pytest.mark.parametrize(
    ("planted", "image", "settings", "error"),
    [
        (0.9e-5, X, {"features": "contrast", "angles": [90]}, 0.9),
        (-1.1e-5, X, {"features": "contrast", "angles": [90]}, 1.1),
        (100.002, 10 * X, {"features": "contrast", "angles": [0]}, 2),
        # The least contrast is 0, but the tolerance is that of the largest, 100.
        (0.0005, 10 * X, {"features": "contrast", "combine": "min"}, 0.5),
        (0.0005, 10 * X, {"features": "contrast", "combine": "none", "angles": [0, 90]}, 50),
        # i + j is 50 or 70: the tendency is 100 and the shade 0.
        (0.005, 10 * X, {"features": "cluster_shade", "angles": [0]}, 0.5),
        (0.002, 0 * X, {"features": "imc2"}, 0.4),
        (0.004, 0 * X, {"features": "imc2"}, 1.6),
        (180 - 5e-6, Y, {"features": "orientation"}, 0.5),
        (180, Y, {"features": "orientation"}, 1.8e7),
        (np.nan, X, {"features": "contrast"}, np.inf),
        (np.inf, X, {"features": "imc2"}, np.inf),
        (0, 0 * X, {"features": "orientation"}, np.inf),
        (1e-9, X, {"features": "contrast", "window": 7, "border": "fill", "fill_value": 0}, np.inf),
    ],
)
def test_the_size_of_an_error(planted, image, settings, error):
    assert error_of(planted, image, **settings) == pytest.approx(error, rel=1e-3)


def test_the_report_says_where():
    image = noise((2, 3, 5, 6))
    maps = tg.texture_maps(image, features=["mean", "asm"], windows=[3, 5], backend="reference")
    maps.array[1, 2, 3, 4, 0] = 7
    report = check_maps(maps, image)
    assert (report.passed, report.worst["mean"].passed, report.cells) == (False, True, 180)
    assert "asm_w5 at (1, 2, 4, 0) is 7, not 0." in str(report)


def test_a_wrong_range_is_caught():
    image = noise((6, 7), 0, 1000, np.uint16)
    maps = maps_with_levels(Engine(tg.Spec(), "reference"), image, Quantizer(32, 0, 2000))
    assert not expect(tg.Spec(), image).check(maps.array).passed


def test_samples_take_in_the_corners_and_each_edge():
    cells = expect(tg.Spec(features="contrast"), noise((300, 500)), samples=40).cells[:, 1:]
    assert len(np.unique(cells, axis=0)) == 40
    assert {(0, 0), (0, 499), (299, 0), (299, 499)} <= set(map(tuple, cells))
    for axis, end in (0, 0), (0, 299), (1, 0), (1, 499):
        assert np.count_nonzero(cells[:, axis] == end) > 2


def test_maps_of_another_shape_are_refused():
    with pytest.raises(ValueError, match=r"\(8, 5, 7\).*\(8, 5, 8\)"):
        expect(tg.Spec(), X).check(np.zeros((8, 5, 7)))


def test_a_large_shade_does_not_widen_its_own_tolerance():
    # Two of 930 pairs hold the speck, so the shade is about √465 times the tendency^1.5 that it is judged on.
    image = np.zeros((31, 31), np.uint8)
    image[15, 15] = 255
    maps = tg.texture_maps(image, features="cluster_shade", window=31, step=31, angles=0, backend="reference")
    assert check_maps(maps, image).passed
    maps.array[...] *= 1 + 5e-6
    assert not check_maps(maps, image).passed
