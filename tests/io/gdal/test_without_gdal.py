"""Sound files that GDAL cannot open, or must not be given."""

import os

import numpy as np
import pytest
import tifffile
from command_line import noise
from PIL import Image
from rasters import assert_as_gdal_reads, write

import texturegpu as tg

pytestmark = pytest.mark.filterwarnings("error::texturegpu.errors.TextureWarning")
IMAGE = noise(0, (32, 48), 9)
SCALE = (10.0, 10.0, 0.0)
NODATA = [("u1", 7), ("i2", 32767), ("f4", -9999.9), ("f4", np.finfo("f4").min), ("f4", np.nan)]


def tags(nodata):
    return [(33550, "d", 3, SCALE), (33922, "d", 6, (0, 0, 0, 5, 7, 0)), (42113, "s", 0, nodata)]


@pytest.mark.parametrize("compression", ["jpegxl", "jpeg2000", "png", "jpegxr", "jpeg"])
def test_compressions(tmp_path, compression):
    depth = {"bitspersample": 12} if compression == "jpeg" else {}
    tifffile.imwrite(
        path := tmp_path / "a.tif", IMAGE.astype("u2"), compression=compression, extratags=tags("3"), **depth
    )
    luma, stored = tg.read_luma(path), tifffile.imread(path)
    np.testing.assert_array_equal(luma.pixels, stored)
    np.testing.assert_array_equal(luma.valid, stored != 3)
    assert luma.geometry.geotiff_tags["pixel_scale"] == SCALE and luma.geometry.spacing == SCALE[:2]


@pytest.mark.parametrize(("name", "pixels"), [("a.pbm", IMAGE > 4), ("a.pfm", IMAGE.astype("f4"))])
def test_sidecars_that_are_not_read_are_named(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    (tmp_path / f"{name}.aux.xml").write_text("<PAMDataset/>")
    with pytest.warns(tg.TextureWarning, match=rf"{name}\.aux\.xml"):
        np.testing.assert_array_equal(tg.read_luma(tmp_path / name).pixels, pixels)


@pytest.mark.parametrize("name", [b"caf\xe9.tif", b"a<b.tif", b"<VRTDataset>.tif"])
@pytest.mark.parametrize(("dtype", "nodata"), NODATA)
def test_names(tmp_path, name, dtype, nodata):
    pixels = IMAGE.astype(dtype)
    pixels[:16] = pixels[20, 20] = nodata
    plain = write(tmp_path / "plain.tif", pixels, nodata=nodata, sparse_ok=True, blockysize=8)
    try:
        (path := tmp_path / os.fsdecode(name)).write_bytes(plain.read_bytes())
    except (OSError, UnicodeError):
        pytest.skip("this file system has no such names")
    assert_as_gdal_reads(luma := tg.read_luma(path), plain)
    assert luma.geometry.geotiff_tags["pixel_scale"] == SCALE and luma.geometry.spacing == SCALE[:2]


def test_what_only_gdal_decodes_rightly_is_refused(tmp_path):
    path = write(tmp_path / "a.tif", IMAGE.astype("f4"), compress="lerc")
    (tmp_path / "a.tif.ovr").write_text("no TIFF")
    with pytest.raises(tg.InputError, match=r"a\.tif\.ovr"):
        tg.read_luma(path)


def test_harmless_overviews_leave_the_sidecars_in_force(tmp_path):
    path = write(tmp_path / "a<b.tif", IMAGE, lambda file: file.update_tags(ns="OVERVIEWS", resampling="average"))
    (tmp_path / "a<b.tif.ovr").touch()
    nodata = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>3</NoDataValue></PAMRasterBand></PAMDataset>'
    (tmp_path / "a<b.tif.aux.xml").write_text(nodata)
    np.testing.assert_array_equal(tg.read_luma(path).valid, IMAGE != 3)


def test_a_damaged_mask_is_still_an_error(tmp_path):
    path = write(tmp_path / "a.tif", IMAGE)
    (tmp_path / "a.tif.msk").write_bytes(path.read_bytes()[:20])
    with pytest.raises(tg.InputError, match=r"a\.tif\.msk"):
        tg.read_luma(path)
