"""NetCDF and Zarr, laid out as xarray writes them."""

import json

import numpy as np
import pytest
from command_line import noise
from scipy.io import netcdf_file

import texturegpu as tg

pytestmark = pytest.mark.filterwarnings("error::texturegpu.errors.TextureWarning")
CUBE = noise(0, (2, 6, 6), 9, np.int16)
COORDINATES = {"y": 90 - 10.0 * np.arange(6), "x": 100 + 10.0 * np.arange(6)}


def netcdf(path, values, dims, placed=False):
    with netcdf_file(path := path / "a.nc", "w") as file:
        for dim, size in zip(dims, values.shape, strict=True):
            file.createDimension(dim, size)
            if placed and dim in COORDINATES:
                axis = file.createVariable(dim, "d", (dim,))
                axis[:], axis.axis, axis.standard_name = COORDINATES[dim], dim.upper(), f"projection_{dim}_coordinate"
        file.createVariable("v", values.dtype, dims)[:] = values
    return path


def zarr_array(folder, values, dims, fill_value=None, **attributes):
    folder.mkdir(parents=True)
    about = {"zarr_format": 2, "shape": values.shape, "chunks": values.shape, "dtype": values.dtype.str, "order": "C"}
    (folder / ".zarray").write_text(json.dumps(about | {"compressor": None, "filters": None, "fill_value": fill_value}))
    (folder / ".zattrs").write_text(json.dumps({"_ARRAY_DIMENSIONS": list(dims), **attributes}))
    (folder / (".".join("0" * values.ndim))).write_bytes(values.tobytes())


def zarr(path, values, dims, placed=False, **attributes):
    zarr_array((path := path / "a.zarr") / "v", values, dims, **attributes)
    (path / ".zgroup").write_text('{"zarr_format": 2}')
    for dim in COORDINATES if placed else ():
        zarr_array(path / dim, COORDINATES[dim], dim, axis=dim.upper(), standard_name=f"projection_{dim}_coordinate")
    return path


@pytest.mark.parametrize("band", [None, "v"])
@pytest.mark.parametrize("placed", [False, True])
@pytest.mark.parametrize("store", [netcdf, zarr])
def test_rows_keep_their_order(tmp_path, store, placed, band):
    frames = list(tg.read_frames(store(tmp_path, CUBE, "tyx", placed), band))
    np.testing.assert_array_equal([each.pixels for each in frames], CUBE)
    assert frames[0].georeference.tiepoints[3:5] == (95, 95) if placed else not frames[0].georeference


@pytest.mark.parametrize(("order", "placed"), [("yxt", False), ("yxt", True), ("txy", True), ("ytx", True)])
@pytest.mark.parametrize("store", [netcdf, zarr])
def test_other_orders_are_refused(tmp_path, store, order, placed):
    with pytest.raises(tg.InputError, match="y and x last"):
        tg.read_luma(store(tmp_path, np.einsum(f"tyx->{order}", CUBE), order, placed))


def test_coordinates_are_not_listed_as_variables(tmp_path):
    zarr_array((path := zarr(tmp_path, CUBE, "tyx", placed=True)) / "w", CUBE[1], "yx")
    with pytest.raises(tg.InputError, match=r"2 variables.*: v, w$"):
        tg.read_luma(path)
    np.testing.assert_array_equal(tg.read_luma(path, "w").pixels, CUBE[1])


@pytest.mark.parametrize("missing", [5, [5, 7]])
def test_missing_value(tmp_path, missing):
    luma = tg.read_luma(zarr(tmp_path, CUBE, "tyx", missing_value=missing))
    np.testing.assert_array_equal(luma.valid, ~np.isin(CUBE[0], missing))


def test_a_fill_value_of_zero_is_noted(tmp_path):
    with pytest.warns(tg.TextureWarning, match="zeros are nodata"):
        np.testing.assert_array_equal(tg.read_luma(zarr(tmp_path, CUBE, "tyx", fill_value=0)).valid, CUBE[0] != 0)


def test_zarr_3_that_gdal_cannot_read(tmp_path):
    grid = {"name": "regular", "configuration": {"chunk_shape": [6, 6]}}
    about = {"zarr_format": 3, "node_type": "array", "shape": [6, 6], "data_type": "uint8", "chunk_grid": grid}
    about |= {"chunk_key_encoding": {"name": "default"}, "fill_value": 0, "codecs": [{"name": "numcodecs.pcodec"}]}
    (tmp_path / "zarr.json").write_text(json.dumps(about))
    with pytest.raises(tg.InputError, match="zarr_format=2"):
        tg.read_luma(tmp_path)
