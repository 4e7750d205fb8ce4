"""Files that rasterio wrote, against GDAL's own pixels, mask and place."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from command_line import call, files_in, noise, save
from rasters import CRS, assert_as_gdal_reads, grid, rasterio, write

import texturegpu as tg
from texturegpu.batch import identity
from texturegpu.readers import gdal, open_reader
from texturegpu.readers.options import ReadOptions

pytestmark = pytest.mark.filterwarnings("error::texturegpu.errors.TextureWarning")
IMAGE = noise(0, (20, 36), 200) + 1
HOLE = np.pad(np.ones((5, 7), bool), ((3, 12), (20, 9)))
ANY, WHOLE = ("u1", "i2", "u2", "i4", "f4", "f8"), ("u1", "u2")
PREDICTED = ANY if np.lib.NumpyVersion(rasterio.__version__) >= "1.4.4" else ANY[:-1]  # which it can write
KINDS = [  # name, options, types
    *[("a.tif", {"compress": each}, ANY) for each in ("none", "lzw", "zstd", "lerc", "lerc_deflate")],
    ("a.tif", {"driver": "COG", "compress": "lerc_zstd"}, ANY),
    ("a.tif", {"compress": "deflate", "predictor": 2, "tiled": True, "blockxsize": 16, "blockysize": 16}, PREDICTED),
    ("a.tif", {"compress": "jpeg"}, ("u1",)),
    ("a.png", {"driver": "PNG"}, WHOLE),
    ("a.jp2", {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100}, WHOLE),
    *[(name, {"driver": driver}, ANY) for name, driver in (("a.dat", "ENVI"), ("a.img", "HFA"), ("a.zarr", "Zarr"))],
    ("a.bil", {"driver": "EHdr"}, ("u1", "i2", "f4")),
]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def place_of_maps(name, **settings):
    with rasterio.open(tg.texture_maps(tg.read_luma(name), backend="cpu", **settings).save("maps.tif")) as file:
        return file.crs, file.transform, file.rpcs


@pytest.mark.parametrize(("name", "options", "types"), KINDS)
def test_pixels_and_validity(tmp_path, name, options, types):
    for dtype in types:
        for nodata in None, 0, "mask", *[np.nan, -9999.9] * (dtype[0] == "f"):
            (folder := tmp_path / f"{dtype}{nodata}").mkdir()
            if nodata == "mask" and options.get("driver", "GTiff") not in ("GTiff", "ENVI", "HFA"):
                continue
            if nodata == 0 and options.get("driver") == "Zarr":  # where it is data
                continue
            if nodata == "mask":
                path = write(folder / name, IMAGE.astype(dtype), lambda file: file.write_mask(~HOLE), **options)
            else:
                path = write(folder / name, np.where(HOLE, nodata or 0, IMAGE).astype(dtype), nodata=nodata, **options)
            assert_as_gdal_reads(luma := tg.read_luma(path), path)
            assert luma.georeference


def test_sidecars_give_validity(tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write("a.tif", IMAGE, lambda file: file.write_mask(~HOLE))
    save(picture := tmp_path / "b.png", IMAGE * ~HOLE)
    nodata = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>0</NoDataValue></PAMRasterBand></PAMDataset>'
    picture.with_name("b.png.aux.xml").write_text(nodata)
    write(
        "c.tif", np.stack([IMAGE * ~HOLE, 0 * IMAGE, 0 * IMAGE]), lambda file: file.update_tags(NODATA_VALUES="0 0 0")
    )
    for name, band in ("a.tif", None), ("b.png", None), ("c.tif", None), ("c.tif", 2):
        np.testing.assert_array_equal(tg.read_luma(name, band).valid, ~HOLE)


def test_the_tags_are_kept_unless_a_sidecar_moves_the_scene(tmp_path):
    write("a.tif", IMAGE)
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset/>")
    assert tg.read_luma("a.tif").geometry.geotiff_tags["pixel_scale"] == (10, 10, 0)
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset><GeoTransform>1,2,0,3,0,-2</GeoTransform></PAMDataset>")
    geometry = tg.read_luma("a.tif").geometry
    assert (geometry.matrix, geometry.geotiff_tags) == (((2, 0, 1), (0, -2, 3)), {})


@pytest.mark.parametrize("layout", [{"blockysize": 4}, {"tiled": True, "blockxsize": 16, "blockysize": 16}])
def test_a_box_is_read_in_windows(monkeypatch, layout):
    monkeypatch.setattr(gdal, "_WINDOW_BYTES", 1)
    bands = np.stack([IMAGE * ~HOLE, IMAGE[::-1], IMAGE[:, ::-1]])
    with open_reader(write("a.tif", bands, nodata=0, **layout), ReadOptions((3, 1))) as reader:
        (scene,) = reader
        part = scene.read(np.s_[3:19, 7:33])
    np.testing.assert_array_equal(part.pixels, bands[[2, 0], 3:19, 7:33])
    np.testing.assert_array_equal(part.valid, part.pixels != 0)


def test_a_wrong_resolution_unit_does_no_harm():
    write("a.tif", IMAGE, lambda file: file.update_tags(TIFFTAG_RESOLUTIONUNIT=2))
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        file.pages.first.tags["ResolutionUnit"].overwrite(0)
    np.testing.assert_array_equal(tg.read_luma("a.tif").pixels, IMAGE)


def test_gray_bands_under_jpeg():
    write("a.tif", np.stack([IMAGE, IMAGE[::-1], 255 - IMAGE]), compress="jpeg", photometric="minisblack")
    for band in 1, 2, 3:
        assert_as_gdal_reads(tg.read_luma("a.tif", band), "a.tif", band)


def test_a_band_tagged_as_alpha_keeps_its_zeros():
    write("a.tif", np.stack([IMAGE] * 3 + [IMAGE * ~HOLE]), photometric="rgb", alpha="yes")
    assert tg.read_luma("a.tif", 4).valid is None
    np.testing.assert_array_equal(tg.read_luma("a.tif").valid, ~HOLE)


@pytest.mark.filterwarnings("error::rasterio.errors.NodataShadowWarning")
@pytest.mark.parametrize("name", ["a.tif", "a.vrt"])
def test_nodata_outranks_alpha(name):
    write("a.tif", np.stack([IMAGE] * 3 + [IMAGE * ~HOLE]), photometric="rgb", alpha="yes", nodata=int(IMAGE[0, 0]))
    rasterio.shutil.copy("a.tif", "a.vrt", driver="VRT")
    np.testing.assert_array_equal(tg.read_luma(name, 1).valid, IMAGE[0, 0] != IMAGE)
    with pytest.warns(tg.TextureWarning, match="only the colours"):
        np.testing.assert_array_equal(tg.read_luma(name).valid, IMAGE[0, 0] != IMAGE)


def test_many_bands_tagged_as_colour_need_a_choice():
    bands = np.stack([IMAGE + each for each in range(8)]).astype("u2")
    write("a.tif", bands, lambda file: file.set_band_description(7, "nir"), photometric="rgb")
    with pytest.raises(tg.InputError, match=r"8 bands.*--band.*nir"):
        tg.read_luma("a.tif")
    np.testing.assert_array_equal(tg.read_luma("a.tif", "nir").pixels, bands[6])
    write("b.tif", bands[:4], photometric="rgb")
    assert "note: b.tif: of its 4 bands, only the colours are used" in call("run", "b.tif", "--out", "out")


@pytest.mark.parametrize(
    ("name", "options", "kept"),
    [
        ("a.png", {"driver": "PNG"}, ()),
        ("a.jpg", {"driver": "JPEG", "worldfile": "yes"}, ("a.wld",)),
        ("a.tif", {"profile": "baseline", "tfw": "yes"}, ("a.tfw",)),
        ("a.jp2", {"driver": "JP2OpenJPEG", "geojp2": "no", "gmljp2": "yes"}, ("a.jp2",)),
        ("a.dat", {"driver": "ENVI"}, ("a.hdr",)),
    ],
)
def test_the_place_is_carried(tmp_path, name, options, kept):
    write(name, IMAGE, **options)
    if kept:
        (tmp_path / f"{name}.aux.xml").unlink(missing_ok=True)
    crs = None if kept in (("a.wld",), ("a.tfw",)) else CRS  # a world file has none
    assert place_of_maps(name)[:2] == (crs, grid()["transform"])
    assert place_of_maps(name, window=4, step=4)[:2] == (crs, grid(40)["transform"])


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("options", [{}, {"profile": "baseline", "rpb": "yes"}])
def test_rpcs_follow_the_step(options):
    one, east, south = (np.eye(20)[at] * sign for at, sign in ((0, 1), (1, 1), (2, -1)))
    ground = {"lat_off": 40, "lat_scale": 1, "long_off": 10, "long_scale": 1, "height_off": 0, "height_scale": 1}
    lines = {"line_off": 9, "line_scale": 10, "line_num_coeff": south, "line_den_coeff": one}
    samples = {"samp_off": 17, "samp_scale": 18, "samp_num_coeff": east, "samp_den_coeff": one}
    rpcs = rasterio.rpc.RPC(**ground, **lines, **samples)
    write("a.tif", IMAGE, crs=None, transform=None, rpcs=rpcs, **options)
    with (
        rasterio.transform.RPCTransformer(rpcs) as pixels,
        rasterio.transform.RPCTransformer(place_of_maps("a.tif", window=4, step=4)[2]) as cells,
    ):
        assert cells.xy(2, 3, offset="ul") == pytest.approx(pixels.xy(8, 12, offset="ul"), abs=1e-6)


def test_a_folder_of_every_format(tmp_path):
    (tmp_path / "in").mkdir()
    for name, driver in ("envi", "ENVI"), ("erdas.img", "HFA"), ("store.zarr", "Zarr"), ("tile.tif", "GTiff"):
        write(f"in/{name}", IMAGE, driver=driver)
    for name, driver in ("mosaic.vrt", "VRT"), ("net.nc", "netCDF"):
        rasterio.shutil.copy("in/tile.tif", f"in/{name}", driver=driver)
    assert "6 done, 0 skipped, 0 failed" in call("run", "in", "--out", "out")
    for name in files_in(tmp_path / "out"):
        with rasterio.open(f"out/{name}") as file:
            assert (file.crs, file.transform) == tuple(grid().values())
            np.testing.assert_array_equal(file.read(), tg.texture_maps(IMAGE, backend="cpu").array)


def test_variables_are_chosen_by_name():
    write("two.tif", np.stack([IMAGE, IMAGE[::-1]]))
    rasterio.shutil.copy("two.tif", "a.nc", driver="netCDF")
    with pytest.raises(tg.InputError, match=r"2 variables.*--band.*Band1, Band2"):
        tg.read_luma("a.nc")
    np.testing.assert_array_equal(tg.read_luma("a.nc", "Band2").pixels, IMAGE[::-1])
    assert "1 done" in call("run", "a.nc", "--band", "Band1", "--out", "out")


@pytest.mark.parametrize(("name", "driver"), [("a.dat", "ENVI"), ("a.nc", "netCDF"), ("a.img", "HFA")])
def test_a_cut_file_is_not_filled_with_zeros(tmp_path, name, driver):
    rasterio.shutil.copy(write("a.tif", noise(1, (200, 300))), name, driver=driver)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:40_000])
    with pytest.raises(tg.InputError, match=name):
        tg.read_luma(name)


def test_resume_notices_a_sidecar_and_a_source(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "_SETTLED_SECONDS", 0)
    rasterio.shutil.copy(write("tile.tif", IMAGE), "a.vrt", driver="VRT")
    save(tmp_path / "b.png", IMAGE)
    run = "run", "a.vrt", "b.png", "--out", "out", "--overwrite"
    assert "2 done" in call(*run)
    assert "2 skipped" in call(*run)
    write("tile.tif", IMAGE[::-1])
    (tmp_path / "b.pgw").write_text("10\n0\n0\n-10\n5\n-5\n")
    assert "2 done" in call(*run)


def test_replaced_maps_lose_their_overviews_and_statistics(tmp_path):
    call("run", write("a.tif", IMAGE), "--out", "out")
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open("out/a.texture.tif", "r+") as file:
        file.build_overviews([2])
    with rasterio.open("out/a.texture.tif") as file:
        file.stats()
    assert len(files_in(tmp_path / "out")) == 3
    call("run", "a.tif", "--out", "out", "--levels", 8, "--overwrite")
    assert files_in(tmp_path / "out") == ["a.texture.tif"]


def test_plain_files_do_not_load_gdal(tmp_path):
    save(tmp_path / "a.tif", IMAGE)
    script = "import sys, texturegpu as tg; tg.read_luma('a.tif'); print('rasterio' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
