"""Inputs whose right result is known by hand or from a published table, on every back end."""

import json
import math
from decimal import Decimal

import numpy as np
import pytest
from cases import DIRECTIONAL, noise
from tiers import tiered

import texturegpu as tg
from texturegpu.spec.config import read_config

pytestmark = pytest.mark.filterwarnings("error::texturegpu.errors.TextureWarning")
Y, X = np.indices((20, 24))


def close(value):
    return pytest.approx(value, rel=1e-5, abs=1e-5)


def as_levels(image, backend, levels=32, **settings):
    """The maps of an image whose values are its levels."""
    return tg.texture_maps(image, backend=backend, levels=levels, value_range=(0, levels), **settings)


@pytest.mark.parametrize(("ground", "levels"), [(254, 256), (0, 256), (65534, 65536)])
def test_one_bright_pixel_on_nearly_as_bright_ground(backend, ground, levels):
    # Of 20 pairs, 2 hold the bright pixel: so 2 of the 40 counted ends do, and none of the pairs has two.
    image = np.full((5, 5), ground, np.uint16)
    image[2, 2] += 1
    maps = as_levels(image, backend, levels, window=5, offsets=[(0, 1)])
    assert maps["correlation"][2, 2] == close(-1 / 19)
    assert maps["variance"][2, 2] == close(0.0475)
    assert maps["contrast"][2, 2] == close(0.1)


def test_every_pair_distinct(backend):
    maps = as_levels(np.arange(225, dtype=np.uint8).reshape(15, 15), backend, 256, window=15, offsets=[(0, 1)])
    assert maps["asm"][7, 7] == pytest.approx(1 / 420, rel=1e-5)
    assert maps["entropy"][7, 7] == close(math.log(420))


@tiered("window", [7, 17, 31], usually="17")
@pytest.mark.parametrize("value", [np.uint8(0), np.uint8(255), np.float32(-3.5)], ids=str)
def test_a_constant_image(backend, window, value):
    maps = tg.texture_maps(np.full((33, 34), value), window=window, backend=backend)
    assert maps["asm"] == close(1)
    assert (maps["entropy"] == 0).all()
    assert (maps["correlation"] == 1).all()


def test_every_feature_of_a_flat_window(backend):
    maps = as_levels(np.full((4, 5), 5), backend, features="all")
    ones = "homogeneity asm energy max_probability correlation difference_asm inverse_difference"
    expected = dict.fromkeys(ones.split(), 1) | {"mean": 5, "autocorrelation": 25, "sum_average": 10}
    expected |= {"inverse_difference_normalized": 1, "inverse_difference_moment_normalized": 1}
    for name in maps.names:
        assert maps[name] == close(expected[name]) if name in expected else not maps[name].any(), name


def test_correlation_is_one_where_only_one_side_of_the_pairs_is_flat(backend):
    # The first pixels are all 61, but their mean, summed in floats, need not be.
    image = np.stack([np.full(30, 61), noise(30, 0, 64)], axis=1)
    maps = as_levels(image, backend, 64, window=(13, 3), offsets=[(0, 1)], symmetric=False)
    assert (maps["correlation"] == 1).all()


def test_angles_turn_counter_clockwise_on_screen(backend):
    maps = as_levels((X - Y) % 4, backend, 4, features="contrast", window=9, combine="none")
    for band, contrast in zip(maps.array, (3, 4, 3, 0), strict=True):
        assert band[4:-4, 4:-4] == close(contrast)


def test_a_diagonal_is_not_shortened(backend):
    maps = as_levels(X, backend, features="contrast", angles=[45], distances=[1, 2], combine="none")
    assert maps.array[0] == close(1)
    assert maps.array[1] == close(4)


def test_the_mean_is_of_the_first_pixel_of_each_pair(backend):
    maps = as_levels(X, backend, features="mean", window=5, angles=[0, 180], symmetric=False, combine="none")
    assert maps.array[:, 9, 10] == close([9.5, 10.5])


def test_an_even_window_reaches_further_up_and_left(backend):
    image = np.zeros((8, 8), int)
    image[4, 4] = 1
    touched = as_levels(image, backend, features="contrast", window=(2, 4))["contrast"] > 0
    assert np.argwhere(touched).tolist() == [[y, x] for y in (4, 5) for x in (3, 4, 5, 6)]


@pytest.mark.parametrize(("border", "edge"), [("clip", 1), ("reflect", 1), ("fill", -2)])
def test_borders(backend, border, edge):
    # At x = 0 the clipped window holds 0 1 2, and the reflected one 2 1 0 1 2; at x = 1, 0 1 2 3 and 1 0 1 2 3.
    next_to_edge = {"clip": 1.5, "reflect": 1.25, "fill": -2}[border]
    fill = {"fill_value": -2} if border == "fill" else {}
    maps = as_levels(X, backend, features="mean", window=5, angles=[0], border=border, **fill)
    assert maps["mean"][9, :4] == close([edge, next_to_edge, 2, 3])


def test_a_stepped_cell_is_the_window_of_its_middle_pixel(backend):
    maps = as_levels(X, backend, features="mean", window=3, step=(3, 5))
    assert maps["mean"] == close(np.tile([2, 7, 12, 17], (6, 1)))


def test_a_stepped_cell_does_not_need_its_own_pixel(backend):
    maps = as_levels(X, backend, features="mean", window=3, step=(3, 5), mask=(Y % 3 != 1) | (X % 5 != 2))
    assert maps["mean"] == close(np.tile([2, 7, 12, 17], (6, 1)))


@pytest.mark.parametrize(("combine", "contrast"), [("mean", 1), ("min", 1), ("max", 1), ("range", 0), ("merged", 1)])
def test_an_offset_with_no_pair_is_left_out(backend, combine, contrast):
    found = as_levels(X, backend, features="contrast", combine=combine, mask=Y == 5)["contrast"]
    assert found[5] == close(contrast)
    assert np.isnan(np.delete(found, 5, axis=0)).all()


def test_merging_weighs_each_offset_by_its_pairs(backend):
    # In 3 × 5 pixels of a ramp there are 12 pairs along it, of contrast 1, and 10 across it, of contrast 0.
    maps = as_levels(X, backend, features="contrast", window=(3, 5), angles=[0, 90], combine="merged")
    assert maps["contrast"][9, 9] == close(12 / 22)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        (np.full(X.shape, np.nan), None),
        (np.full(X.shape, np.inf, np.float32), None),
        (X, np.zeros(X.shape, bool)),
        (X, (X % 2 == 0) & (Y % 2 == 0)),
        (np.where((X % 2 == 0) & (Y % 2 == 0), X, np.nan), None),
    ],
    ids=["NaN", "infinite", "masked", "apart by a mask", "apart by NaN"],
)
@pytest.mark.parametrize("settings", [{}, {"quantize": "equal"}, {"value_range": "p2:p98"}, {"bin_width": 2}], ids=str)
def test_no_pair_gives_nan(backend, image, mask, settings):
    maps = tg.texture_maps(image, mask=mask, backend=backend, **settings)
    assert maps.array.shape == (8, *X.shape)
    assert np.isnan(maps.array).all()


@pytest.mark.parametrize(("convention", "imc2"), [("skimage", math.sqrt(0.75)), ("ibsi", math.sqrt(1 - math.exp(-2)))])
def test_across_one_pixel_stripes(backend, convention, imc2):
    expected = {"asm": 0.5, "difference_variance": 0, "sum_variance": 0, "imc1": -1, "imc2": imc2, "correlation": -1}
    maps = as_levels(X % 2, backend, 2, features=list(expected), offsets=[(0, 1)], convention=convention)
    for name, value in expected.items():
        assert maps[name] == close(value), name


def test_the_difference_histogram(backend):
    # Along 0 1 2 3 0, three steps are 1 and one is 3; down a column all are 0.
    maps = as_levels(X % 4, backend, 4, features="difference_histogram", window=5, angles=[0, 90], combine="none")
    assert maps.array[0::2, 9, 10] == close([0, 0.75, 0, 0.25])
    assert maps.array[1::2, 9, 10] == close([1, 0, 0, 0])


@pytest.mark.parametrize(("image", "orientation"), [(Y, 0), (X + Y, 45), (X, 90), (X - Y + 19, 135)])
def test_orientation_is_the_way_that_stripes_run(backend, image, orientation):
    maps = as_levels(image, backend, 64, features=DIRECTIONAL)
    assert maps["orientation"] == close(orientation)
    assert maps["anisotropy"] == close(1)


@pytest.mark.parametrize("image", [0 * X, (X + Y) % 2], ids=["flat", "checkerboard"])
def test_no_direction_stands_out(backend, image):
    maps = as_levels(image, backend, 64, features=DIRECTIONAL)
    assert np.isnan(maps["orientation"]).all()
    assert (maps["anisotropy"] == 0).all()


@pytest.mark.parametrize("combine", ["max", "range", "merged", "none"])
def test_directions_are_not_combined_and_ignore_the_angles(backend, combine):
    with pytest.warns(tg.TextureWarning, match="angles has no effect"):
        maps = as_levels(X, backend, 64, features=DIRECTIONAL, angles=[0, 45], combine=combine)
    assert maps.array[:, 9, 9] == close([90, 1])


def test_directions_need_a_pair_each(backend):
    assert np.isnan(as_levels(X, backend, 64, features=DIRECTIONAL, mask=Y == 5).array).all()


@tiered("period", [8, 11.3, 16, 24], usually="11.3")
def test_the_orientation_of_gratings_is_within_two_degrees(backend, period):
    angles = np.arange(0, 180, 7.5)[:, None, None]
    y, x = np.indices((23, 24))
    across = x * np.sin(np.radians(angles)) + y * np.cos(np.radians(angles))
    gratings = np.rint(127.5 + 127.5 * np.sin(2 * np.pi * across / period)).astype(np.uint8)
    found = tg.texture_maps(gratings, features=DIRECTIONAL, window=21, backend=backend)["orientation"]
    assert ((found >= 0) & (found < 180)).all()
    assert np.abs((found - angles + 90) % 180 - 90)[:, 10:-10, 10:-10].max() <= 2


IBSI_NAMES = {
    "Joint maximum": "max_probability",
    "Joint average": "mean",
    "Joint variance": "variance",
    "Joint entropy": "entropy",
    "Angular second moment": "asm",
    "Normalised inverse difference": "inverse_difference_normalized",
    "Inverse difference moment": "homogeneity",
    "Normalised inverse difference moment": "inverse_difference_moment_normalized",
    "Information correlation 1": "imc1",
    "Information correlation 2": "imc2",
}


@pytest.mark.parametrize(("combine", "aggregation"), [("mean", "2D, averaged"), ("merged", "2D, slice-merged")])
def test_the_ibsi_phantom(backend, shared, combine, aggregation):
    phantom = json.loads((shared / "ibsi" / "digital_phantom.json").read_text(encoding="utf-8"))
    one_window = {"window": (4, 5), "step": (4, 5), "levels": 6, "value_range": (1, 7), "combine": combine}
    plan = tg.Plan(tg.Spec(**read_config("ibsi") | one_window), backend)
    maps = plan(np.array(phantom["image"]), np.array(phantom["mask"]))
    published = {
        IBSI_NAMES.get(title, title.lower().replace(" ", "_")): Decimal(values[aggregation])
        for title, values in phantom["glcm"].items()
    }
    assert list(published) == maps.names
    assert len(published) == 25
    for name, value in published.items():
        # The manual gives three significant digits, and drops trailing zeros.
        assert Decimal(f"{maps[name].mean():.3g}") == value, name


@pytest.mark.parametrize(
    ("low", "changes", "high"), [(1, 2, 1), (4, 4, 1), (9, 6, 1), (3, 6, 3), (4, 12, 9), (8, 8, 2)]
)
def test_imc2_is_0_where_levels_are_independent(fast_backend, low, changes, high):
    # So many pairs are (0, 0), unlike and (1, 1), and changes² = 4·low·high. Offsets combine before any squaring.
    row = [0] * (low + 1) + [8] * (high + 1) + ([0, 8] * changes)[: changes - 1]
    image = np.full((2, 32), np.nan)
    image[0, : len(row)] = row
    blocks = {"window": image.shape, "step": image.shape, "value_range": (0, 256)}
    assert tg.texture_maps(image, features="imc2", angles=0, backend=fast_backend, **blocks)["imc2"].item() < 5e-6
