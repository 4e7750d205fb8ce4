"""The families that are measured one region at a time, against derivations by hand and plain sums over pairs."""

import csv
import math
import threading

import nibabel
import numpy as np
import pytest
import tifffile
from command_line import noise
from engines import table_of
from scipy.spatial.distance import pdist, squareform
from skimage.feature import graycomatrix

import texturegpu as tg
from texturegpu.backends.reference import ReferenceBackend
from texturegpu.engine import Engine
from texturegpu.features import FEATURES
from texturegpu.features.names import other_names
from texturegpu.image.geometry import Geometry

pytestmark = pytest.mark.filterwarnings("ignore::texturegpu.TextureWarning")
VOLUME = noise(0, (7, 10, 13), 40, np.int16)


def row(image, labels=None, **settings):
    return {name: column.item() for name, column in tg.region_table(image, labels, **settings).items()}


def test_other_threads_can_have_the_back_end_while_a_shape_is_measured(monkeypatch):
    engine = Engine(tg.Spec(features=["contrast", "shape_area"], window=None), "cpu")
    engine.turns = threading.Semaphore(1)
    measure, was_free = ReferenceBackend.rows, []

    def rows(*arguments):
        was_free.append(engine.turns.acquire(blocking=False))
        engine.turns.release()
        return measure(*arguments)

    monkeypatch.setattr(ReferenceBackend, "rows", rows)
    table_of(engine, VOLUME[0], np.ones(VOLUME[0].shape, bool), None, print)
    assert was_free == [True]


@pytest.mark.parametrize("seed", range(6))
def test_diameters_in_planes_are_the_greatest_distances_between_the_middles_of_faces(seed):
    inside = np.random.default_rng(seed).random(VOLUME.shape) < 0.6 / (1 + seed**2)
    padded, spacing = np.pad(inside, 1), (2.5, 0.7, 1.1)
    middles = np.vstack([np.argwhere(np.diff(padded, axis=axis)) + np.eye(3)[axis] / 2 for axis in range(3)])
    found = row(tg.Luma(VOLUME, spacing=spacing), inside, features="shape")
    for along, name in zip(middles.T, ("slice", "column", "row"), strict=True):
        greatest = max(pdist(middles[along == place] * spacing).max(initial=0) for place in np.unique(along))
        assert found[f"shape_diameter_{name}"] == pytest.approx(greatest, rel=1e-12)


def test_a_lone_voxel_is_an_octahedron():
    labels = np.zeros(VOLUME.shape, bool)
    labels[2, 3, 4] = True
    found = row(tg.Luma(VOLUME, spacing=(6, 2, 2)), labels, features="shape")
    assert found["shape_volume"] == pytest.approx(24 / 6)
    assert found["shape_voxel_volume"] == pytest.approx(24)
    assert found["shape_surface_area"] == pytest.approx(4 * math.sqrt(1 + 9 + 9))  # with half axes of 1, 1 and 3
    assert [found[f"shape_diameter{each}"] for each in ("", "_slice", "_column", "_row")] == [6, 2, 6, 6]
    assert [found[f"shape_centroid_{axis}"] for axis in "xyz"] == [8, 6, 12]
    assert found["shape_major_axis"] == 0
    assert math.isnan(found["shape_elongation"]) and math.isnan(found["shape_moran_i"])
    assert "shape_perimeter" not in found


def test_a_rectangle_with_a_hole_on_the_ground():
    labels = np.zeros((8, 9), bool)
    labels[1:6, 2:9] = True
    labels[3, 5] = False
    place = Geometry.of_plane([10, 0, 500, 0, -10, 900])
    found = row(tg.Luma(np.ones(labels.shape), georeference=place), labels, features="shape")
    # Each outer corner loses an eighth of a pixel, and the hole is a diamond of half a pixel.
    assert found["shape_area"] == pytest.approx(100 * (35 - 0.5 - 0.5))
    assert found["shape_pixel_area"] == pytest.approx(3400)
    assert found["shape_perimeter"] == pytest.approx(10 * (2 * (4 + 6) + 8 * math.sqrt(0.5)))
    assert found["shape_solidity"] == pytest.approx(34 / 34.5)
    assert found["shape_extent"] == pytest.approx(34 / 35)
    assert (found["shape_centroid_x"], found["shape_centroid_y"]) == pytest.approx((555, 865))
    assert "shape_volume" not in found


def test_a_feature_of_the_other_axes_is_refused_by_name():
    with pytest.raises(ValueError, match=r"shape_volume.*volumes only"):
        tg.region_table(VOLUME[0], features=["shape_volume", "contrast"])


def test_shape_counts_what_a_range_leaves_out_but_not_what_a_mask_does():
    everything, mask = np.ones(VOLUME.shape, bool), VOLUME > 30
    assert (
        row(VOLUME, everything, features="shape_voxel_volume", valid_range=(5, 9), outliers=1)["shape_voxel_volume"]
        == 910
    )
    assert row(VOLUME, everything, features="shape_voxel_volume", mask=mask)["shape_voxel_volume"] == mask.sum()


def test_sums_over_pairs_and_spheres_on_a_sheared_grid():
    labels = VOLUME % 5 < 3
    geometry = Geometry.of_volume((3, 2, 1.5), direction=[[1, 0, 0], [0, 1, 0.6], [0, 0, 0.8]])
    scan = tg.Luma(VOLUME, georeference=geometry, spacing=geometry.spacing)
    found = row(scan, labels, features="shape,peak", valid_range=(0, 35))
    places = np.argwhere(np.ones(VOLUME.shape))[:, ::-1] @ geometry.affine[:3, :3].T
    distances, counted = squareform(pdist(places)), (labels & (VOLUME <= 35)).ravel()
    x = VOLUME.ravel()[counted] - VOLUME.ravel()[counted].mean()
    w = squareform(1 / pdist(places[counted]))
    assert found["shape_moran_i"] == pytest.approx(x @ w @ x / (x.var() * w.sum()))
    assert found["shape_geary_c"] == pytest.approx(
        (w * np.subtract.outer(x, x) ** 2).sum() / (2 * x.var(ddof=1) * w.sum())
    )
    assert found["shape_voxel_volume"] == pytest.approx(labels.sum() * 9 * 0.8)
    near = distances[counted] <= 6.2035
    means = near @ VOLUME.ravel() / near.sum(axis=1)
    assert (found["peak_local"], found["peak_global"]) == pytest.approx((means[x == x.max()].max(), means.max()))


@pytest.mark.parametrize(
    ("scale", "settings", "expected"),
    [
        (1, {}, [0.9, 0.1, 19, 3]),  # of 1 to 20: 18 reach 2.9 and 2 reach 18.1; 2 reach 19 and 18 reach 3
        (0.25, {}, [0.9, 0.1, 4.5, 0.5]),  # any value above these is reached by few enough
        (1, {"valid_range": (0, 100)}, [0.55, 0, 19, 3]),
        (1, {"valid_range": (0, 20), "ivh_bin_width": 5}, [0.8, 0.3, 17.5, 7.5]),  # bins of 4, 5, 5 and 6 values
        (1, {"ivh_levels": 2}, [0.5, 0.5, 2, 2]),
    ],
)
def test_the_intensity_volume_histogram(scale, settings, expected):
    found = row(np.arange(1, 21).reshape(4, 5) * scale, features="ivh", **settings)
    assert [found[f"ivh_{name}_{percent}"] for name in ("volume", "intensity") for percent in (10, 90)] == expected


@pytest.mark.parametrize("symmetric", [True, False])
def test_mcc_is_haralick_s(symmetric):
    image = noise(1, (20, 20), 6)
    p = graycomatrix(image, [1], [0], 6, symmetric, normed=True)[..., 0, 0]
    q = (p / p.sum(axis=1, keepdims=True)) @ (p / p.sum(axis=0)).T
    expected = math.sqrt(np.sort(np.linalg.eigvals(q).real)[-2])
    assert row(image, features="mcc", angles=0, symmetric=symmetric)["mcc"] == pytest.approx(expected)
    assert row(image * 0, features="mcc")["mcc"] == 1


def test_columns_keep_the_order_that_was_asked_for(fast_backend):
    features = ["peak_global", "contrast", "mcc", "intensity_max", "shape_diameter"]
    settings = {"combine": "none", "offsets": [(0, 0, 1), (1, 0, 0)], "backend": fast_backend}
    table = tg.region_table(VOLUME, VOLUME % 3, features=features, **settings)
    apart = {}
    for feature in features:
        apart |= tg.region_table(VOLUME, VOLUME % 3, features=feature, **settings)
    assert list(table) == list(apart)
    np.testing.assert_equal(table, apart)


def test_the_command_gives_the_library_s_bits_in_groups_and_in_workers(tmp_path):
    image = noise(2, (40, 90, 90), 900, np.int16)
    labels = np.zeros(image.shape, np.uint8)
    labels[1:9, 2:20, 3:9], labels[30:, 60:, 70:] = 1, 2
    for name, voxels in ("ct", image), ("labels", labels):
        nibabel.save(nibabel.Nifti1Image(voxels.T, np.diag([1, 1, 2, 1])), tmp_path / f"{name}.nii")
    (tmp_path / "fields").mkdir()
    for number in range(40):
        tifffile.imwrite(tmp_path / f"fields/{number:02}.tif", image[number])
    tifffile.imwrite(tmp_path / "cells.tif", labels[5] + labels[35])
    settings = {"features": "shape,peak,ivh,mcc,contrast", "outliers": 1.5, "levels": 8, "value_range": "minmax"}
    jobs = ("ct.nii", "labels.nii", "ct.nii", {"max_memory": "20MB"}), ("fields", "cells.tif", "fields/39.tif", {})
    for source, drawn, last, options in jobs:
        out = tmp_path / f"{source}.csv"
        assert not tg.batch.regions(tmp_path / source, out, labels=tmp_path / drawn, **settings, **options).failed
        rows = list(csv.DictReader(out.read_text().splitlines()))[-2:]
        for name, column in tg.region_table(tmp_path / last, tmp_path / drawn, **settings).items():
            assert [float(each[name]) for each in rows] == column.tolist(), name


@pytest.mark.parametrize("whose", ["ibsi", "pyradiomics"])
def test_other_names_are_distinct_and_of_our_features(whose):
    names = other_names(whose)
    assert names.keys() <= FEATURES.keys()
    assert len(set(names.values())) == len(names)


def test_maps_and_planes_go_by_other_names():
    maps = tg.texture_maps(VOLUME[0], features=["asm", "energy"], names="pyradiomics")
    assert maps.names == ["original_glcm_JointEnergy", "energy"]
    np.testing.assert_array_equal(maps["original_glcm_JointEnergy"], maps["asm"])
    table = tg.region_table(VOLUME[0], features=["shape_diameter", "shape_area"], names="pyradiomics")
    assert list(table)[5:] == ["original_shape2D_MaximumDiameter", "original_shape2D_MeshSurface"]
