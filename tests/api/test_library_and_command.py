"""The library and the command give the same bits, for each kind of input and each way to choose from it."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import tifffile
from command_line import call, contents, files_in, noise, save, y4m
from rasters import write
from tables import assert_table, read_rows
from volumes import VOXELS, moved, write_dicom, write_metaimage, write_nifti, write_nrrd, write_ome

import texturegpu as tg

pytestmark = pytest.mark.filterwarnings("ignore::texturegpu.TextureWarning")
FEATURES = "contrast,entropy"
CUBE = {"window": (3, 3, 3)}
LESIONS = (VOXELS > 300).astype(np.uint8) + (VOXELS > 700)
SCENE = noise(0, (3, 12, 17), 50, np.uint16)

# A file, the command's flags, and the library's keywords
MAPS = {
    "gray": ("gray.png", "", {}),
    "colour": ("colour.png", "--luma bt709", {"luma": "bt709"}),
    "raster mask": ("gray.png", "--mask parts.png --label 2", {"mask": "parts.png", "label": 2}),
    "config": ("gray.png", "--config mine.toml --levels 8", {"config": "mine.toml", "levels": 8}),
    "bands": ("scene.tif", "--band 3,1", {"band": [3, 1]}),
    "nodata": ("scene.tif", "--band 2 --nodata 7 --nodata 9", {"band": 2, "nodata": [7, 9]}),
    "valid range": ("scene.tif", "--band 2 --valid-range 10:", {"band": 2, "valid_range": (10, None)}),
    "polygons": ("scene.tif", "--band 1 --mask fields.geojson", {"band": 1, "mask": "fields.geojson"}),
    "bounds": (
        "scene.tif",
        "--band 1 --bounds 500020,3999900,500100,3999980",
        {"band": 1, "bounds": (500020, 3999900, 500100, 3999980)},
    ),
    "netcdf": ("scene.nc", "--band Band2", {"band": "Band2"}),
    "video": ("clip.y4m", "--frames 1:", {"frames": slice(1, None)}),
    "one range": ("stack.npy", "--value-range batch:p5:p95", {"value_range": "batch:p5:p95"}),
    "raw": ("clip.yuv", "--raw 17x12:gray", {"raw": "17x12:gray"}),
    "pages": ("pages.tif", "--mask parts.png", {"mask": "parts.png"}),
    "nifti": ("scan.nii.gz", "--window 3x3x3 --mask cropped.nrrd", CUBE | {"mask": "cropped.nrrd"}),
    "slices": ("scan.nrrd", "", {}),
    "resampled": (
        "scan.mha",
        "--window 3x3x3 --spacing 1.1 --valid-range 100:800 --mask layers.seg.nrrd",
        CUBE | {"spacing": 1.1, "valid_range": (100, 800), "mask": "layers.seg.nrrd"},
    ),
    "dicom": ("series", "--window 3x3x3", CUBE),
    "ome": ("stack.ome.tif", "--window 3x3x3", CUBE),
}
# A file, its labels, the command's flags, and the library's keywords
TABLES = {
    "gray": ("gray.png", "parts.png", "", {}),
    "one label": ("gray.png", "parts.png", "--label 2", {"label": 2}),
    "frames": ("clip.y4m", "parts.png", "--mask gray.png", {"mask": "gray.png"}),
    "bands": ("scene.tif", "parts.png", "--band 3,1 --nodata 7", {"band": [3, 1], "nodata": 7}),
    "overlapping polygons": ("scene.tif", "fields.geojson", "--band 1", {"band": 1}),
    "named polygons": (
        "scene.tif",
        "fields.geojson",
        "--band 1 --label-field crop",
        {"band": 1, "label_field": "crop"},
    ),
    "lost label": ("scan.nii.gz", "beyond.nrrd", "", {}),
    "overlapping segments": ("scan.nrrd", "layers.seg.nrrd", "--aggregate 2d", {"aggregate": "2d"}),
    "resampled": ("series", "cropped.nrrd", "--spacing 2 --config ibsi", {"spacing": 2, "config": "ibsi"}),
    "pages as slices": ("pages.tif", "pages.tif", "--aggregate 3d", {"aggregate": "3d"}),
}


def square(left, top, side, crop):
    x, y = 500_000 + left, 4_000_000 - top
    ring = [[x, y], [x + side, y], [x + side, y - side], [x, y - side], [x, y]]
    return {"type": "Feature", "properties": {"crop": crop}, "geometry": {"type": "Polygon", "coordinates": [ring]}}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    import rasterio.shutil

    folder = tmp_path_factory.mktemp("inputs")
    save(folder / "gray.png", noise(1))
    save(folder / "colour.png", noise(2, (12, 17, 3)))
    save(folder / "parts.png", noise(3, top=3))
    (folder / "mine.toml").write_text('window = 5\nlevels = 4\nvalid_range = "20:200"')
    rasterio.shutil.copy(write(folder / "scene.tif", SCENE, nodata=0), folder / "scene.nc", driver="netCDF")
    fields = [square(10, 10, 80, "rye"), square(50, 30, 70, "007"), square(9000, 0, 50, "far")]
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    (folder / "fields.geojson").write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": fields}))
    frames = noise(4, (3, 12, 17))
    (folder / "clip.y4m").write_bytes(y4m(frames))
    (folder / "clip.yuv").write_bytes(frames.tobytes())
    np.save(folder / "stack.npy", SCENE * np.float32([1, 2, 5])[:, None, None])
    tifffile.imwrite(folder / "pages.tif", frames // 90, photometric="minisblack")
    write_nifti(folder / "scan.nii.gz")
    write_nrrd(folder / "scan.nrrd")
    write_metaimage(folder / "scan.mha")
    write_dicom(folder / "series")
    write_ome(folder / "stack.ome.tif")
    write_nrrd(folder / "cropped.nrrd", LESIONS[1:, 2:], moved((1, 2, 0)))
    write_nrrd(folder / "beyond.nrrd", np.concatenate([LESIONS, 0 * LESIONS[:1] + 7]))
    segments = {f"Segment{n}_{key}": str(value) for n in (0, 1) for key, value in (("Layer", n), ("LabelValue", 1))}
    write_nrrd(folder / "layers.seg.nrrd", np.stack([VOXELS > 200, VOXELS < 600], -1).astype(np.uint8), **segments)
    return folder


@pytest.fixture(autouse=True)
def _beside_the_inputs(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "in"))


@pytest.mark.parametrize("kind", MAPS)
def test_maps(kind, fast_backend):
    name, flags, keywords = MAPS[kind]
    keywords = keywords | {"features": FEATURES, "backend": fast_backend}
    call("run", name, *flags.split(), "--features", FEATURES, "--out", "../command", backend=fast_backend)
    stored = [tg.read_maps(Path("../command", each)) for each in files_in(Path("../command"))]
    maps = tg.texture_maps(name, **keywords)
    expected = np.stack([each.array for each in stored]) if len(stored) > 1 else stored[0].array
    np.testing.assert_array_equal(maps.array, expected, strict=True)
    assert np.isfinite(expected).any()
    assert (maps.names, maps.spec, maps.geometry) == (stored[0].names, stored[0].spec, stored[0].geometry)

    report = tg.batch.run(name, "../batch", **keywords)
    assert (report.done, report.skipped, report.failed) == (len(stored), 0, 0)
    assert contents(Path("../batch")) == contents(Path("../command"))
    assert tg.batch.run(name, "../command", **keywords).skipped == len(stored)


@pytest.mark.parametrize("kind", ["bands", "video", "resampled"])
def test_stats(kind):
    name, flags, keywords = MAPS[kind]
    call("stats", name, *flags.split(), "--features", FEATURES, "--out", "../command.csv")
    tg.batch.stats(name, "../batch.csv", features=FEATURES, backend="cpu", **keywords)
    assert Path("../batch.csv").read_bytes() == Path("../command.csv").read_bytes()
    maps = tg.texture_maps(name, features=FEATURES, backend="cpu", **keywords)
    greatest = np.nanmax(maps.array, tuple(range(-maps.spec.axes, 0)))
    assert [np.float32(row["max"]) for row in read_rows("../command.csv")] == greatest.ravel().tolist()


@pytest.mark.parametrize("kind", TABLES)
def test_tables(kind, fast_backend):
    name, labels, flags, keywords = TABLES[kind]
    keywords = keywords | {"features": FEATURES, "backend": fast_backend}
    words = name, "--labels", labels, *flags.split(), "--features", FEATURES, "--out", "../command.csv"
    call("regions", *words, backend=fast_backend)
    table = tg.region_table(name, labels, **keywords)
    table.pop("plane", None)
    assert_table(read_rows("../command.csv"), table)
    assert np.isfinite(table["contrast"]).any()

    assert tg.batch.regions(name, "../batch.csv", labels=labels, **keywords).failed == 0
    assert Path("../batch.csv").read_bytes() == Path("../command.csv").read_bytes()


def test_overlapping_and_lost_regions_keep_their_pixels_and_rows():
    segments = tg.region_table("scan.nrrd", tg.read_volume("layers.seg.nrrd"), features="contrast")
    assert segments["pixels"].tolist() == [np.sum(VOXELS > 200), np.sum(VOXELS < 600)]
    fields = tg.region_table(tg.read_luma("scene.tif", 1), "fields.geojson", label_field="crop", features="contrast")
    assert fields["label"].tolist() == ["rye", "007", "far"]
    assert fields["pixels"].tolist() == [
        np.count_nonzero(SCENE[0, 1:9, 1:9]),
        np.count_nonzero(SCENE[0, 3:10, 5:12]),
        0,
    ]


def test_a_batch_reports_each_failure_and_goes_on():
    Path("broken.png").write_text("no image")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        report = tg.batch.run(["broken.png", "gray.png"], "../out", backend="cpu")
    assert (report.done, report.failed, report.backends) == (1, 1, {"cpu"})
    assert report.errors == [str(each.message) for each in said]
    assert report.errors[0].startswith("broken.png: ")
    for wrong, said in ({"windw": 5}, "did you mean 'window'"), ({"threads": 0}, "threads=0"):
        with pytest.raises(ValueError, match=said):
            tg.batch.run("gray.png", "../out", **wrong)


def test_a_batch_keeps_gdals_cache_small_and_gives_it_back(monkeypatch):
    from rasterio.env import get_gdal_config

    class Watcher(tg.batch.Listener):
        def advance(self, outcome):
            sizes.append(get_gdal_config("GDAL_CACHEMAX"))

    monkeypatch.delenv("GDAL_CACHEMAX", raising=False)
    sizes = [get_gdal_config("GDAL_CACHEMAX")]
    tg.batch.run("scene.tif", "../out", band=1, backend="cpu", listener=Watcher())
    assert sizes == [get_gdal_config("GDAL_CACHEMAX"), 2**25]
