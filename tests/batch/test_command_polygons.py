"""Polygons as labels and as masks, against rasterio's own projection and rasterising."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from command_line import assert_maps_of, call, noise, save
from rasterio import Affine, features, warp
from rasters import CRS, grid, write
from tables import assert_table, read_rows
from volumes import write_nifti

import texturegpu as tg
from texturegpu.batch.report import Listener
from texturegpu.batch.session import Session
from texturegpu.spec.text import parse_bytes

shapely, pyogrio = pytest.importorskip("shapely"), pytest.importorskip("pyogrio")
SCENE, TRANSFORM = noise(0, (60, 80), 4000, np.uint16), grid()["transform"]
X, Y = TRANSFORM.c, TRANSFORM.f
FIELDS = [
    shapely.Point(X + 203, Y - 251).buffer(150).difference(shapely.Point(X + 190, Y - 240).buffer(40)),
    shapely.Point(X + 330, Y - 304).buffer(120),  # over the first
    shapely.box(X + 401, Y - 104, X + 404, Y - 101),  # between pixels' centres
    shapely.box(X + 9000, Y, X + 9100, Y + 100),
    None,
    shapely.MultiPolygon(
        [shapely.box(X - 52, Y - 48, X + 62, Y + 31), shapely.box(X + 702, Y - 588, X + 901, Y - 492)]
    ),
]
NAMES = ["007", "=wheat", "a", "a", None, "é"]


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("s.tif", SCENE)


def store(name, crs=CRS, shapes=FIELDS, **options):
    moved = [each and shapely.geometry.shape(warp.transform_geom(CRS, crs, each)) for each in shapes]
    names = [np.array(NAMES[: len(shapes)], object)]
    pyogrio.raw.write(name, shapely.to_wkb(moved), names, ["crop"], geometry_type="Unknown", crs=str(crs), **options)
    return name


def covered(shape, transform=TRANSFORM):
    return features.geometry_mask([shape], SCENE.shape, transform, invert=True) if shape else SCENE < 0


def regions(*arguments, status=0):
    return call(
        "regions", *arguments, "--features", "contrast,intensity_mean", "--out", "t.csv", "--overwrite", status=status
    )


@pytest.mark.parametrize(
    ("name", "crs", "memory"),
    [("f.geojson", "EPSG:4326", "1GB"), ("f.gpkg", "EPSG:3857", "1MB"), ("f.shp", CRS, "1GB")],
)
def test_each_polygon_has_a_row_of_all_its_pixels(name, crs, memory):
    assert "3 of its 6 regions have no valid pixel" in regions(
        "s.tif", "--labels", store(name, crs), "--max-memory", memory
    )
    rows = read_rows()
    assert [(row["label"], int(row["pixels"])) for row in rows] == [
        (str(n), covered(f).sum()) for n, f in enumerate(FIELDS, 1)
    ]
    span = float(rows[0]["lo"]), float(rows[0]["hi"])
    for at in 0, 1, 5:
        table = tg.region_table(
            SCENE, covered(FIELDS[at]) * (at + 1), features="contrast,intensity_mean", value_range=span
        )
        assert_table([rows[at]], table)
    regions("s.tif", "--labels", name, "--label-field", "crop")
    assert [row["label"] for row in read_rows()] == ["007", "'=wheat", "a", "a", "", "é"]


def test_on_a_rotated_grid_with_edges_through_pixels_centres():
    turned = Affine(9.4, -4.4, X, -3.4, -12.2, Y)
    shapes = [FIELDS[0], shapely.box(X + 15, Y - 95, X + 75, Y - 25), shapely.box(X + 15, Y - 145, X + 75, Y - 95)]
    for transform in turned, TRANSFORM:
        regions(write("r.tif", SCENE, transform=transform), "--labels", store("f.shp", shapes=shapes))
        means = [SCENE[covered(shape, transform)].mean() for shape in shapes]
        assert [float(row["intensity_mean"]) for row in read_rows()] == pytest.approx(means, rel=1e-12)


def test_polygons_are_a_mask_in_every_command():
    union, flags = np.any([covered(each) for each in FIELDS], 0), ["s.tif", "--mask", store("f.gpkg", "EPSG:4326")]
    call("run", *flags, "--out", "out", "--max-memory", "1MB")
    assert_maps_of("out/s.texture.tif", SCENE, mask=union)
    call("stats", *flags, "--label", 2, "--out", "t.csv")
    assert int(read_rows()[0]["count"]) == covered(FIELDS[1]).sum()
    regions(*flags, "--labels", write("l.tif", np.ones_like(SCENE)))
    assert int(read_rows()[0]["pixels"]) == union.sum()


def test_polygons_far_from_the_images_zone():
    for box, pixels in ((-180, -90, 180, 90), SCENE.size), ((-175, -60, -155, 60), 0):
        Path("f.geojson").write_text(shapely.to_geojson(shapely.box(*box)))
        regions("s.tif", "--labels", "f.geojson")
        assert int(read_rows()[0]["pixels"]) == pixels


def test_on_a_plain_picture_they_are_in_pixels(tmp_path):
    save(tmp_path / "cells.png", SCENE)
    (tmp_path / "drawn").mkdir()
    (tmp_path / "drawn/cells.geojson").write_text(shapely.to_geojson(shapely.box(10, 2, 30, 7)))
    assert "cells.geojson" not in regions("cells.png", "--labels", "drawn")
    assert float(read_rows()[0]["intensity_mean"]) == pytest.approx(SCENE[2:7, 10:30].mean())
    assert "no grid on the ground" in regions("cells.png", "--labels", store("f.shp"), status=1)


def geojson(values):
    shape = shapely.geometry.mapping(FIELDS[1])
    each = [{"type": "Feature", "geometry": shape, "properties": {"id": value}} for value in values]
    crs = {"type": "name", "properties": {"name": str(CRS)}}
    Path("f.json").write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": each}))
    return "f.json"


@pytest.mark.parametrize("values", [[2**60 + 1, None, 2**60, 0, 2**60], ["2020/01/02", None], ["12:30", "01:00"]])
def test_an_attribute_is_written_as_it_is(values):
    regions("s.tif", "--labels", geojson(values), "--label-field", "id")
    assert [row["label"] for row in read_rows()] == ["" if each is None else str(each) for each in values]


def test_a_label_is_the_one_that_the_table_shows():
    regions("s.tif", "--labels", geojson([3, 1, 20]), "--label-field", "id", "--label", "1")
    assert [row["label"] for row in read_rows()] == ["1"]
    assert "no polygon 2" in regions("s.tif", "--labels", "f.json", "--label-field", "id", "--label", "2", status=1)
    regions("s.tif", "--labels", store("f.gpkg"), "--label-field", "fid", "--label", "2")
    assert [row["label"] for row in read_rows()] == ["2"]


def test_polygons_that_cannot_be_used(tmp_path):
    assert "no attribute 'id' for --label-field; it has crop" in regions(
        "s.tif", "--labels", store("f.gpkg"), "--label-field", "id", status=2
    )
    assert "a volume" in regions(write_nifti(tmp_path / "ct.nii"), "--labels", "f.gpkg", status=1)
    assert "2 layers" in regions("s.tif", "--labels", store("f.gpkg", layer="more"), status=2)
    assert "is a LineString" in regions("s.tif", "--labels", store("p.gpkg", shapes=[FIELDS[0].exterior]), status=2)
    assert "covers none" in call("run", "s.tif", "--mask", store("far.shp", shapes=FIELDS[3:4]), "--out", "o", status=1)
    Path("metres.geojson").write_text(shapely.to_geojson(FIELDS[0]))
    assert "not degrees" in regions("s.tif", "--labels", "metres.geojson", status=1)
    Path("link.json").write_text(json.dumps({"crs": {"type": "link", "properties": {"href": "f.prj"}}}))
    assert "its CRS is a link" in regions("s.tif", "--labels", "link.json", status=2)
    Path("text.shp").write_text("<OGRVRTDataSource/>")
    assert "not that of a .shp" in regions("s.tif", "--labels", "text.shp", status=2)


def collection(name, *shapes):
    each = [{"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": {}} for shape in shapes]
    Path(name).write_text(json.dumps({"type": "FeatureCollection", "features": each}))
    return name


def assert_rows(*expected):
    found = [(int(row["label"]), int(row["pixels"]), float(row["intensity_mean"])) for row in read_rows()]
    assert found == [(label, values.size, pytest.approx(values.mean())) for label, values in expected]


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:4269", None])
@pytest.mark.parametrize(("west", "turn"), [(0, 0), (-180, 0), (-180, 360)])
def test_longitudes_can_run_to_360(west, turn, crs):
    globe = SCENE[:18, :36]  # from Greenwich
    write("g.tif", np.roll(globe, -west // 10, axis=1), **grid(10, west, 90) | {"crs": crs})
    boxes = [shapely.box(left, 20, left + 40, 50) for left in (turn - 120, -20, 60, 160)]
    regions("g.tif", "--labels", collection("f.geojson", *boxes))
    assert_rows(*enumerate((globe[4:7, at] for at in (np.s_[24:28], [34, 35, 0, 1], np.s_[6:10], np.s_[16:20])), 1))


@pytest.mark.parametrize("west", [0, -180])
def test_projected_polygons_on_the_whole_globe(west):
    """Zones 14 and 60 have their middles at 99° west and 177° east, and at the equator a degree is 111 km."""
    globe = noise(1, (180, 360))
    write("g.tif", np.roll(globe, -west, axis=1), **grid(1, west, 90) | {"crs": "EPSG:4326"})
    for crs, first in ("EPSG:32614", 261), ("EPSG:32660", 177):
        box = shapely.to_wkb([shapely.box(500_000, 0, 1_055_000, 222_000)])
        pyogrio.raw.write("f.shp", box, [], [], geometry_type="Polygon", crs=crs)
        regions("g.tif", "--labels", "f.shp")
        assert_rows((1, globe[88:90, first : first + 5]))


def test_collections_count_and_stray_points_are_passed_over():
    np.save("a.npy", SCENE)
    one, other, point = shapely.box(10, 2, 30, 7), shapely.box(40, 2, 45, 7), shapely.Point(3.5, 3.5)
    line = shapely.LineString([(0, 9.5), (50, 9.5)])
    nested = shapely.GeometryCollection([line, one, shapely.GeometryCollection([shapely.MultiPolygon([other]), point])])
    said = regions("a.npy", "--labels", collection("f.geojson", one, point, nested, shapely.GeometryCollection([line])))
    assert "note: f.geojson: 2 of its features are points or lines" in said
    assert_rows((1, SCENE[2:7, 10:30]), (3, SCENE[2:7, np.r_[10:30, 40:45]]))


def test_a_bare_array_of_features():
    np.save("a.npy", SCENE)
    each = json.loads(Path(collection("f.geojson", shapely.box(10, 2, 30, 7), shapely.box(0, 0, 3, 4))).read_text())
    Path("f.geojson").write_text(json.dumps(each["features"]))
    regions("a.npy", "--labels", "f.geojson")
    assert_rows((1, SCENE[2:7, 10:30]), (2, SCENE[:4, :3]))


@pytest.mark.parametrize("srs_id", [0, -1, 99999])
def test_a_geopackage_whose_crs_is_undefined(srs_id):
    np.save("a.npy", SCENE)
    for image, box in ("a.npy", shapely.box(10, 2, 30, 7)), ("s.tif", shapely.box(X + 100, Y - 70, X + 300, Y - 20)):
        name = f"{image}.gpkg"
        with pytest.warns(UserWarning, match="crs"):
            pyogrio.raw.write(name, shapely.to_wkb([box]), [], [], geometry_type="Polygon")
        with closing(sqlite3.connect(name)) as database, database:
            for table in "gpkg_contents", "gpkg_geometry_columns":
                database.execute(f"UPDATE {table} SET srs_id = {srs_id}")
        regions(image, "--labels", name)
        assert_rows((1, SCENE[2:7, 10:30]))
        Path("t.csv").unlink()


def test_degrees_are_refused_over_an_image_with_no_place():
    np.save("a.npy", SCENE)
    box = shapely.box(10, 2, 30, 7)
    fields = collection("fields.geojson", shapely.box(15.4, 36.4, 15.6, 36.6))
    states = collection("states.geojson", shapely.box(-109, 37, -102, 41))
    for name in "f.gpkg", "f.shp", "f.geojson":  # each of which names its CRS
        pyogrio.raw.write(name, shapely.to_wkb([box]), [], [], geometry_type="Polygon", crs="EPSG:4326")
    for name in fields, states, "f.gpkg", "f.shp", "f.geojson":
        assert "--align index" in regions("a.npy", "--labels", name, status=1)
    regions("s.tif", "--labels", "f.gpkg", "--align", "index")
    assert_rows((1, SCENE[2:7, 10:30]))


@pytest.mark.parametrize("name", ["f.gpkg", "f.shp", "f.geojson"])
@pytest.mark.parametrize("folder", ["new!", "a.zip!b", "a;b#c %20"])
def test_any_folder_can_hold_polygons(folder, name):
    Path("plain").mkdir()
    store(f"plain/{name}", shapes=FIELDS[:2])
    regions("s.tif", "--labels", Path("plain").rename(folder) / name, "--label", "2,1")
    assert_rows((1, SCENE[covered(FIELDS[0])]), (2, SCENE[covered(FIELDS[1])]))


@pytest.mark.parametrize("where", ["file", "folder", "cases", "nowhere"])
def test_the_budget_leaves_room_for_the_libraries_of_polygons(where):
    Path("drawn").mkdir()
    Path("cases.csv").write_text(f"Image,Mask\ns.tif,{store('drawn/s.gpkg')}\n")
    options = {"labels": {"file": "drawn/s.gpkg", "folder": "drawn"}.get(where), "max_memory": "1GB"}
    options["cases"] = "cases.csv" if where == "cases" else None
    with closing(Session([] if options["cases"] else [Path("s.tif")], Path("t.csv"), Listener(), options)) as session:
        assert (session.setup.memory < parse_bytes("1GB")) == (where != "nowhere")
