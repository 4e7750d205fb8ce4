"""The reference against scikit-image as its users call it, and each of its ways of counting against the others."""

import numpy as np
import pytest
from cases import holes, noise, real
from skimage.feature import graycomatrix, graycoprops

import texturegpu as tg
from texturegpu.backends.reference import window
from texturegpu.checks.verify import expect

PROPERTIES = [
    "contrast",
    "dissimilarity",
    "homogeneity",
    "ASM",
    "energy",
    "correlation",
    "mean",
    "variance",
    "std",
    "entropy",
]


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("levels", [16, 256, 1024])
def test_a_window_is_what_scikit_image_gives_on_the_whole_matrix(symmetric, levels):
    image = (
        noise((24, 23), levels // 4, levels, np.uint16) if levels > 256 else real("grass", 24, 23) // (256 // levels)
    )
    # scikit-image turns clockwise on screen.
    matrices = graycomatrix(image, [1], np.radians([0, -45, -90, -135]), levels, symmetric=symmetric)
    settings = {"window": image.shape, "step": image.shape, "symmetric": symmetric, "combine": "none"}
    maps = tg.texture_maps(
        image, features=PROPERTIES, levels=levels, value_range=(0, levels), backend="reference", **settings
    )
    for name in PROPERTIES:
        assert maps[name].ravel() == pytest.approx(graycoprops(matrices, name)[0], rel=1e-5, abs=1e-5), name


@pytest.mark.parametrize("way", [{"_MOST_ROWS": 0}, {"_MOST_ROWS_WITH_EMPTY_ONES": 0}], ids=["sorted", "compacted"])
@pytest.mark.parametrize(
    "settings", [{"combine": "none", "symmetric": False}, {"combine": "merged", "convention": "ibsi"}]
)
def test_the_textbook_formulas_agree_with_graycoprops(monkeypatch, way, settings):
    spec = tg.Spec(features=["all", "difference_histogram"], window=(3, 4), **settings)
    image, mask = noise((6, 9), 30, 200), holes((6, 9))
    with_graycoprops = expect(spec, image, mask)
    for name, value in way.items():
        monkeypatch.setattr(window, name, value)
    other = expect(spec, image, mask).exact
    imc2 = np.array([band.feature.name == "imc2" for band in with_graycoprops.bands])
    np.testing.assert_allclose(other ** (1 + imc2), with_graycoprops.exact ** (1 + imc2), rtol=1e-12, atol=1e-12)
