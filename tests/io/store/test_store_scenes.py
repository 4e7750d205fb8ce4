"""Several input bands in one GeoTIFF, and cloud-optimised files, as rasterio reads them."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from command_line import files_in, noise
from rasters import CRS, grid, rasterio, write
from stored_maps import save_with_provenance, writer_of

import texturegpu as tg
from texturegpu.writers.atomic import OutputError
from texturegpu.writers.stored import is_own_output, read_header

PIXELS = noise(0, (3, 40, 600), 1000, np.uint16) * np.uint16([1, 2, 3])[:, None, None]
NAMES = "b3_contrast", "b3_mean", "b2_contrast", "b2_mean"
SETTINGS = {"features": ["contrast", "mean"], "backend": "cpu"}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    path = write(tmp_path_factory.mktemp("scene") / "a.tif", PIXELS, nodata=0)
    return tg.read_luma(path, [3, 2])


@pytest.fixture(scope="module")
def maps(scene):
    return tg.texture_maps(scene, **SETTINGS)


@pytest.mark.parametrize("how", [{}, {"compress": "zstd"}, {"format": "cog"}, {"format": "cog", "compress": "zstd"}])
def test_gdal_opens_all_the_bands(tmp_path, maps, how):
    alone = [tg.texture_maps(band, mask=band, **SETTINGS).array for band in PIXELS[[2, 1]]]
    with rasterio.open(path := maps.save(tmp_path / "a.tif", **how)) as file:
        assert (file.descriptions, file.subdatasets, np.isnan(file.nodata)) == (NAMES, [], True)
        assert (file.crs, file.transform) == (CRS, grid()["transform"])
        np.testing.assert_array_equal(file.read(), np.concatenate(alone))
        record = json.loads(file.tags()["TIFFTAG_IMAGEDESCRIPTION"])
    assert (record["format_version"], record["input_bands"]) == (5, [3, 2])
    assert [each["value_range"] for each in record["quantizers"]] == [[3, 2997], [2, 1998]]
    stored = tg.read_maps(path)
    assert stored.header == maps.header and is_own_output(path)
    np.testing.assert_array_equal(stored.array, alone)
    np.testing.assert_array_equal(stored["b2_contrast"], alone[1][0])
    assert files_in(tmp_path) == ["a.tif"]


@pytest.mark.parametrize(
    ("name", "how"), [("a.tif", {}), ("a.tif", {"compress": "zstd"}), ("a.tif", {"format": "cog"}), ("a.npy", {})]
)
@pytest.mark.parametrize("band_by_band", [True, False])
def test_tiles_of_one_input_band_at_a_time(tmp_path, maps, name, how, band_by_band):
    parts = [(plane, top) for top in range(0, 40, 15) for plane in (1, 0)]
    with writer_of(tmp_path / name, maps.header, **how) as write_tile:
        for plane, top in sorted(parts) if band_by_band else parts:
            write_tile(maps.array[None, plane, :, top : top + 15], plane, (top, 0))
    np.testing.assert_array_equal(tg.read_maps(tmp_path / name).array, maps.array)


def test_a_plain_batch_keeps_its_pages(tmp_path):
    maps = tg.texture_maps(PIXELS, **SETTINGS)
    with tifffile.TiffFile(maps.save(tmp_path / "a.tif")) as file:
        assert len(file.pages) == 3
    with pytest.raises(ValueError, match=r"format='cog'.*batch"):
        maps.save(tmp_path / "b.tif", format="cog")


def test_bands_must_fit_the_pixels(scene):
    for image, window in (replace(scene, bands=(1, 2, 3)), 3), (replace(scene, bands=(1, 1)), 3), (scene, (2, 3, 3)):
        with pytest.raises(ValueError, match="bands="):
            tg.texture_maps(image, window=window)


def test_a_plot_names_every_band(scene, maps):
    assert set(NAMES) < {axes.get_label() for axes in maps.plot(scene).axes}


def test_a_cog_has_tiles_overviews_and_statistics(tmp_path, maps):
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset/>")
    path = save_with_provenance(maps, tmp_path / "a.tif", {"input": "<é&>"}, format="cog")
    with rasterio.open(path) as file:
        assert file.tags(ns="IMAGE_STRUCTURE").items() >= {"LAYOUT": "COG", "COMPRESSION": "DEFLATE"}.items()
        assert (file.block_shapes[0], file.overviews(4)) == ((512, 512), [2])
        band = maps["b2_mean"].astype(float)
        found = [float(file.tags(4)[f"STATISTICS_{name}"]) for name in ("MINIMUM", "MAXIMUM", "MEAN", "STDDEV")]
        assert found == pytest.approx([each(band) for each in (np.nanmin, np.nanmax, np.nanmean, np.nanstd)])
        halved = np.nanmean(band.reshape(20, 2, 300, 2), axis=(1, 3))
        np.testing.assert_allclose(file.read(4, out_shape=(20, 300)), halved, rtol=1e-6)
    assert (files_in(tmp_path), read_header(path).provenance) == (["a.tif"], {"input": "<é&>"})


@pytest.mark.filterwarnings("error")
def test_a_cog_of_nothing_valid_and_no_place(tmp_path, capfd):
    maps = tg.texture_maps(np.full((9, 9), np.nan), **SETTINGS)
    assert np.isnan(tg.read_maps(maps.save(tmp_path / "a.tif", format="cog")).array).all()
    assert capfd.readouterr().err == ""


def test_a_cog_that_cannot_be_finished_leaves_the_former_file(tmp_path, maps, monkeypatch):
    resource, copy = pytest.importorskip("resource"), rasterio.shutil.copy
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def copy_to_a_full_disk(*arguments, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        try:
            copy(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(rasterio.shutil, "copy", copy_to_a_full_disk)
    (path := tmp_path / "a.tif").write_text("former")
    with pytest.raises(OutputError, match=r"cannot write .*a\.tif"):
        maps.save(path, format="cog")
    assert (files_in(tmp_path), path.read_text()) == (["a.tif"], "former")
