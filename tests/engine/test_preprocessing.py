"""The Spec's nodata, spacing and valid_range, on every kind of array, and transforms under any cut into boxes."""

from dataclasses import replace

import numpy as np
import pytest
from command_line import noise
from scipy import ndimage

import texturegpu as tg
from texturegpu.arrays import Planes
from texturegpu.image import strips, whole_box
from texturegpu.transforms import preprocess
from texturegpu.transforms.base import Transform

pytestmark = pytest.mark.filterwarnings("ignore::texturegpu.TextureWarning")
VOLUME = noise(0, (7, 10, 13), 40, np.int16)
LABELS = (VOLUME % 3).astype(np.uint8)
CUBE = {"window": (3, 3, 3), "features": ["contrast", "mean"]}
PREPROCESSED = {"nodata": [3, 5], "spacing": (1, 1.5, 0.7), "valid_range": (8, 30)}


def test_nodata_and_a_valid_range_are_a_mask(fast_backend):
    counted = (VOLUME != 12) & (VOLUME != 20) & (VOLUME >= 8)
    settings = {"nodata": [12, 20], "valid_range": (8, None), "backend": fast_backend}
    expected = tg.texture_maps(VOLUME, mask=counted, backend=fast_backend)
    np.testing.assert_array_equal(tg.texture_maps(VOLUME, **settings).array, expected.array)
    expected = tg.region_table(VOLUME, LABELS, mask=counted, backend=fast_backend)
    np.testing.assert_equal(tg.region_table(VOLUME, LABELS, **settings), expected)


def test_a_value_is_compared_as_the_pixels_hold_it():
    image = np.float32([[0.1, 0.3, 0.7, 0.9]] * 2)
    assert tg.region_table(image, image > 0, nodata=0.3)["pixels"] == 6
    assert tg.region_table(image, image > 0, valid_range=(0.3, 0.7))["pixels"] == 4


def test_resampling_is_linear_about_the_centre():
    luma = tg.Luma(VOLUME.astype(float), spacing=(2, 1, 1))
    image = preprocess(luma, tg.Spec(spacing=(1, 1.5, 0.7)))
    assert image.shape == (14, 7, 19)  # the fewest that cover 14, 10 and 13
    ratios = 0.5, 1.5, 0.7
    along = [(old - 1) / 2 + (np.arange(n) - (n - 1) / 2) * r for old, n, r in zip(VOLUME.shape, image.shape, ratios)]  # noqa: B905
    expected = ndimage.map_coordinates(luma.pixels, np.meshgrid(*along, indexing="ij"), order=1, mode="nearest")
    np.testing.assert_allclose(image.read().pixels[0], expected, atol=1e-7)
    assert image.geometry.spacing == (1, 1.5, 0.7)
    np.testing.assert_allclose(image.geometry.affine[2::-1, 3], np.multiply([each[0] for each in along], (2, 1, 1)))


def test_nodata_is_not_interpolated_and_a_valid_range_is_of_the_result():
    row = np.array([[[0, 10, 99, 30, 40]]])
    spec = tg.Spec(nodata=99, spacing=(1, 1, 0.5), valid_range=(1, 39))
    planes = preprocess(tg.Luma(row, spacing=(1, 1, 1)), spec).read()
    assert planes.pixels[planes.valid].tolist() == [2.5, 7.5, 32.5, 37.5]


class Dilated(Transform):
    halo = 2

    def compute(self, planes):
        return Planes(ndimage.maximum_filter(planes.pixels, (1, 5, 5, 5), mode="nearest"), planes.valid)


@pytest.mark.parametrize("most_pixels", [1, 50, 400])
def test_boxes_have_the_bits_of_the_whole(most_pixels):
    image = Dilated(preprocess(tg.Luma(VOLUME, spacing=(2, 1, 1)), tg.Spec(spacing=(1, 1.5, 0.7), valid_range=(8, 30))))
    whole = image.read()
    for box in strips((*whole_box(image.shape[:2]), slice(4, 11)), most_pixels):
        np.testing.assert_array_equal(image.read(box).pixels, whole.pixels[:, *box])
        np.testing.assert_array_equal(image.read(box).filled(-1), whole[:, *box].filled(-1))


@pytest.mark.parametrize("is_mask_lazy", [False, True])
def test_dask_chunks_have_the_bits_of_the_whole(is_mask_lazy):
    da = pytest.importorskip("dask.array")
    expected = tg.texture_maps(VOLUME, mask=LABELS, backend="cpu", **CUBE, **PREPROCESSED)
    mask = da.from_array(LABELS, chunks=6) if is_mask_lazy else LABELS
    lazy = tg.texture_maps(da.from_array(VOLUME, chunks=4), mask=mask, backend="cpu", **CUBE, **PREPROCESSED)
    np.testing.assert_array_equal(lazy.array.compute(), expected.array)
    assert lazy.header == expected.header
    assert np.isfinite(expected.array).any()


@pytest.mark.gpu
@pytest.mark.parametrize("are_labels_on_the_card", [False, True])
def test_arrays_on_the_card_stay_there_and_give_the_bits_of_the_hosts(are_labels_on_the_card):
    import cupy

    on_host = tg.Luma(VOLUME, spacing=(2, 1, 1))
    on_card = replace(on_host, pixels=cupy.asarray(VOLUME))
    labels = cupy.asarray(LABELS) if are_labels_on_the_card else LABELS
    maps = tg.texture_maps(on_card, mask=labels, **CUBE, **PREPROCESSED)
    assert isinstance(maps.array, cupy.ndarray)
    np.testing.assert_array_equal(maps.array.get(), tg.texture_maps(on_host, mask=LABELS, **CUBE, **PREPROCESSED).array)
    expected = tg.region_table(on_host, LABELS, **PREPROCESSED)
    np.testing.assert_equal(tg.region_table(on_card, labels, **PREPROCESSED), expected)


def test_configs_and_stored_maps_hold_the_settings(tmp_path):
    (tmp_path / "a.toml").write_text('nodata = [3, 5]\nspacing = "1x1.5x0.7"\nvalid_range = [8, 30]')
    maps = tg.texture_maps(VOLUME, config=tmp_path / "a.toml", backend="cpu", **CUBE)
    assert tg.read_maps(maps.save(tmp_path / "a.nii")).spec == tg.Spec(**CUBE, **PREPROCESSED)


def test_a_tables_settings_file_holds_them(tmp_path):
    np.save(tmp_path / "a.npy", VOLUME)
    np.save(tmp_path / "labels.npy", LABELS)
    given = {"labels": tmp_path / "labels.npy", "backend": "cpu"}
    with pytest.warns(tg.TextureWarning, match="declares no spacing"):
        tg.batch.regions(tmp_path / "a.npy", tmp_path / "a.csv", **given, **PREPROCESSED | {"valid_range": "8:"})
        tg.batch.regions(tmp_path / "a.npy", tmp_path / "b.csv", config=tmp_path / "a.settings.toml", **given)
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()
    assert "valid_range" in (tmp_path / "b.settings.toml").read_text()
