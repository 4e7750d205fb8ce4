"""What a Geometry tells its user."""

import numpy as np
import pytest
import rasters
import volumes
from command_line import noise

import texturegpu as tg


def test_a_plane_and_its_cells_tell_their_place(tmp_path):
    path = rasters.write(tmp_path / "a.tif", noise(0), transform=rasters.rasterio.Affine(10, 0, 500, 0, -20, 900))
    pixels, cells = tg.read_luma(path).geometry, tg.texture_maps(path, window=4, step=4).geometry
    assert pixels.affine.tolist() == [[10, 0, 500], [0, -20, 900], [0, 0, 1]]
    assert (pixels.spacing, pixels.unit, rasters.rasterio.CRS.from_wkt(pixels.crs)) == ((20, 10), "m", rasters.CRS)
    assert (cells.affine.tolist(), cells.crs) == ([[40, 0, 500], [0, -80, 900], [0, 0, 1]], pixels.crs)


def test_a_volume_tells_its_place(tmp_path):
    voxels = tg.read_volume(volumes.write_nrrd(tmp_path / "a.nrrd", **{"space units": ["mm"] * 3})).geometry
    np.testing.assert_allclose(voxels.affine, volumes.LPS, atol=1e-12)
    assert (voxels.spacing, voxels.unit, voxels.crs) == (pytest.approx(volumes.SPACING), "mm", None)
