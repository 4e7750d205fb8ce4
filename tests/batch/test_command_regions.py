"""`texturegpu regions` on rasters of labels. Other tests hold `region_table` to the published values."""

import json
import tomllib
import tracemalloc

import nibabel
import numpy as np
import pytest
import tifffile
from command_line import call, files_in, noise, save, y4m
from rasters import grid, write
from skimage.feature import graycomatrix, graycoprops
from tables import assert_table, read_rows
from volumes import VOXELS, moved, write_dicom, write_nifti, write_nrrd, write_ome

import texturegpu as tg

FEATURES = ["contrast", "intensity_mean"]
IMAGE = noise(1, (12, 17), 3000, np.uint16)
LABELS = np.zeros(IMAGE.shape, np.uint8)
LABELS[1:7, 2:9], LABELS[8:, 10:], LABELS[0, 16] = 3, 200, 7
LESIONS = np.zeros(VOXELS.shape, np.uint8)
LESIONS[1:4, 2:6, 1:5], LESIONS[2:5, 5:8, 6:10] = 1, 2


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "a.png", IMAGE)
    save(tmp_path / "labels.png", LABELS)


def regions(*arguments, status=0):
    return call("regions", *arguments, "--features", ",".join(FEATURES), "--out", "t.csv", "--overwrite", status=status)


def expect(rows, image, labels, **settings):
    assert_table(rows, tg.region_table(image, labels, features=FEATURES, backend="cpu", **settings))


def test_a_row_has_scikit_images_contrast(tmp_path):
    pixels = save(tmp_path / "b.png", noise(2))
    regions("b.png", "--labels", "labels.png")
    first, lone, _ = read_rows()
    matrix = graycomatrix(pixels[1:7, 2:9], [1], np.arange(4) * np.pi / 4, 256, symmetric=True, normed=True)
    assert ",".join(first) == "file,frame,band,label,pixels,levels,lo,hi,contrast,intensity_mean"
    assert ",".join(first.values()).startswith("b.png,0,1,3,42,256,0.0,256.0,")
    assert float(first["contrast"]) == pytest.approx(graycoprops(matrix, "contrast").mean(), rel=1e-6)
    assert (lone["pixels"], lone["contrast"]) == ("1", "nan")


def test_a_cohort_is_paired_by_name_and_one_failure_stops_no_other(tmp_path):
    for name in "=x", "sub/y", "z":
        save(tmp_path / f"in/{name}.png", IMAGE)
    save(tmp_path / "in/labels/=x.tif", LABELS)
    save(tmp_path / "in/labels/sub/y.png", LABELS[::-1])
    assert "z.png: it has no mask" in regions("in", "--labels", "in/labels", status=1)
    assert [row["file"] for row in read_rows()] == ["'=x.png"] * 3 + ["sub/y.png"] * 3
    regions("in", "--labels", "in/labels", "--shard", "1/3")
    expect(read_rows()[3:], IMAGE, LABELS[::-1])
    before = read_rows()
    regions("in", "--labels", "in/labels", "--shard", "2/3", status=1)
    assert read_rows() == before
    assert [name for name in files_in(tmp_path) if name.startswith(("t.", "."))] == ["t.csv", "t.settings.toml"]


@pytest.mark.parametrize(("words", "bands"), [("4,2", [4, 2]), ("2 --band 3,2", [2, 3]), ("ALL", [1, 2, 3, 4, 5])])
def test_each_band_has_its_rows(words, bands):
    scene = noise(3, (5, *LABELS.shape), 900, np.uint16)
    regions(write("scene.tif", scene), "--labels", "labels.png", "--band", *words.split())
    rows = read_rows()
    assert [int(row["band"]) for row in rows[::3]] == bands
    for band in bands:
        expect([row for row in rows if row["band"] == str(band)], scene[band - 1], LABELS)


def test_a_fault_of_one_band_stops_no_other_and_one_of_the_file_is_said_once(tmp_path):
    save(tmp_path / "rgb.png", noise(3, (*LABELS.shape, 3)))
    (tmp_path / "cut.png").write_bytes(b"")
    for bands in "all", "2,7,3":
        said = regions("cut.png", "rgb.png", "--labels", "labels.png", "--band", bands, status=1)
        assert said.count("cut.png: the file is empty") == 1
    assert "band=7" in said and [row["band"] for row in read_rows()[::3]] == ["2", "3"]


def test_the_channels_of_a_stack_are_bands_and_its_slices_a_volume():
    stack = np.stack([VOXELS, VOXELS[::-1]])
    write_ome("cells.ome.tif", stack, "CZYX")
    regions("cells.ome.tif", "--labels", write_ome("nuclei.ome.tif", LESIONS), "--band", "all")
    expect(read_rows()[2:], stack[1], LESIONS)


def test_plain_pages_are_frames_unless_aggregate_is_given(tmp_path):
    tifffile.imwrite("pages.tif", VOXELS, photometric="minisblack")
    tifffile.imwrite("lesions.tif", LESIONS, photometric="minisblack")
    regions("pages.tif", "--labels", "lesions.tif", "--levels-per", "image")
    expect([row for row in read_rows() if row["frame"] == "2"], VOXELS[2], LESIONS[2])
    assert "aggregate" not in (tmp_path / "t.settings.toml").read_text()
    regions("pages.tif", "--labels", "lesions.tif", "--aggregate", "2d")
    expect(read_rows(), VOXELS, LESIONS, aggregate="2d")


def test_still_labels_serve_every_frame(tmp_path):
    (tmp_path / "clip.y4m").write_bytes(y4m([noise(seed) for seed in range(3)]))
    regions("clip.y4m", "--labels", "labels.png", "--frames", "1:")
    expect(read_rows()[3:], noise(2), LABELS)


def test_mask_label_range_and_nodata_say_which_pixels_count(tmp_path):
    mask, flags = (
        save(tmp_path / "m.png", noise(4, top=3)),
        ["--valid-range", f"{IMAGE[2, 3]}:", "--nodata", IMAGE[9, 11]],
    )
    regions("a.png", "--labels", "labels.png", "--mask", "m.png", "--label", 2, *flags)
    expect(read_rows(), IMAGE, LABELS, mask=(mask == 2) & (IMAGE[2, 3] <= IMAGE) & (IMAGE[9, 11] != IMAGE))
    regions("a.png", "--labels", "labels.png", "--label", 200)
    expect(read_rows(), IMAGE, LABELS * (LABELS == 200))
    assert "no label 9" in regions("a.png", "--labels", "labels.png", "--label", 9)
    assert [(row["label"], row["pixels"]) for row in read_rows()] == [("9", "0")]


def test_run_and_stats_take_a_range_and_nodata_and_resuming_notices():
    image = noise(5, top=10).astype(np.float32) / np.float32(10)
    flags = ["--valid-range", "0.1:0.3", "--nodata", "0.2"]
    call("run", write("f.tif", image), "--out", "out", *flags)
    counted = np.isin(noise(5, top=10), [1, 3])
    np.testing.assert_array_equal(tg.read_maps("out/f.texture.tif").array, tg.texture_maps(image, mask=counted).array)
    assert "1 skipped" in call("run", "f.tif", "--out", "out", *flags)
    assert "another Spec" in call("run", "f.tif", "--out", "out", *flags[:2], status=1)
    call("stats", "f.tif", "--out", "t.csv", "--features", "histogram_max", *flags)
    assert int(read_rows()[0]["count"]) == counted.sum()


def test_labels_are_laid_by_place_and_the_range_goes_after_resampling(tmp_path):
    scan = write_nifti(tmp_path / "ct.nii.gz")
    cropped = write_nrrd(tmp_path / "l.nrrd", LESIONS[4:0:-1, 1:], moved((4, 1, 0), (-1, 1, 1)))
    assert "resampled" not in regions(scan, "--labels", cropped, "--aggregate", "2.5d")
    expect(read_rows(), VOXELS, LESIONS, aggregate="2.5d")
    regions(scan, "--labels", cropped, "--spacing", "0.7", "--valid-range", "200:700")
    fine = tg.read_volume(scan, spacing=0.7)
    expect(read_rows(), fine, tg.read_volume(cropped), mask=(fine.pixels >= 200) & (fine.pixels <= 700))
    assert "no valid pixel" in regions(scan, "--labels", cropped, "--spacing", "9")
    assert [row["label"] for row in read_rows()] == ["1", "2"]


def test_the_widest_labels_survive_another_grid():
    coarse = np.array([[2**62 + 1, -4], [0, 2**62 + 2]])
    regions(write("s.tif", IMAGE[:, :12]), "--labels", write("l.tif", coarse, **grid(60)))
    expect(read_rows(), IMAGE[:, :12], np.kron(coarse, np.ones((6, 6), int)))


def segments(*places):
    """The fields of a .seg.nrrd, from each segment's layer and value."""
    keys = "Layer", "LabelValue"
    return {f"Segment{n}_{key}": str(v) for n, place in enumerate(places) for key, v in zip(keys, place, strict=True)}


def test_overlapping_segments_are_each_whole(tmp_path):
    wide = np.zeros_like(LESIONS)
    wide[1:5, 3:7, 3:8] = 1
    fields = segments((0, 1), (0, 2), (1, 1))
    write_nrrd(tmp_path / "s.seg.nrrd", np.stack([LESIONS, wide], -1), **fields)
    assert "empty" not in regions(write_nrrd(tmp_path / "ct.nrrd"), "--labels", "s.seg.nrrd")
    span = VOXELS[LESIONS + wide > 0].min(), VOXELS[LESIONS + wide > 0].max()
    expect(read_rows()[:2], VOXELS, LESIONS, value_range=span)
    expect(read_rows()[2:], VOXELS, 3 * wide, value_range=span)
    (tmp_path / "c.csv").write_text("Image,Mask,Label,Label_channel\nct.nrrd,s.seg.nrrd,1,\nct.nrrd,s.seg.nrrd,1,1")
    regions("--cases", "c.csv")
    assert [int(row["pixels"]) for row in read_rows()] == [(LESIONS == 1).sum(), wide.sum()]


def test_a_cases_label_is_of_the_first_layer_as_in_pyradiomics(tmp_path):
    fields = segments((0, 1), (1, 1), (0, 2))
    write_nrrd(tmp_path / "s.seg.nrrd", np.stack([LESIONS, np.ones_like(LESIONS)], -1), **fields)
    write_nrrd(tmp_path / "ct.nrrd")
    (tmp_path / "c.csv").write_text("Image,Mask,Label,Label_channel\nct.nrrd,s.seg.nrrd,2,\nct.nrrd,s.seg.nrrd,1,1")
    regions("--cases", "c.csv")
    assert [int(row["pixels"]) for row in read_rows()] == [(LESIONS == 2).sum(), LESIONS.size]


@pytest.mark.parametrize("settings", [{}, {"levels_per": "image", "quantize": "equal"}])
def test_a_scene_in_parts_gives_the_same_bits(settings):
    scene = noise(6, (90, 120), 5000, np.uint16)
    labels = np.kron(noise(7, (9, 12), 250, np.uint16), np.ones((10, 10), np.uint16))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    tiles = {"tiled": True, "blockxsize": 32, "blockysize": 32}
    said = regions(write("s.tif", scene, **tiles), "--labels", write("l.tif", labels), "--max-memory", "2MB", *flags)
    assert "s.tif: 100%" in said
    expect(read_rows(), scene, labels, **settings)


def test_the_recorded_settings_give_the_table_again(tmp_path):
    (tmp_path / "c.toml").write_text('window = 3\nstep = 2\ndistances = [5]\naggregate = "2d"')
    scan, flags = (
        [write_nifti(tmp_path / "ct.nii"), "--labels", write_nifti(tmp_path / "l.nii", LESIONS)],
        ["--out", "t.csv"],
    )
    said = regions(*scan, "--config", "c.toml", "--bin-width", "0.3", "--value-range", "batch")
    assert "c.toml" not in said
    table, recorded = read_rows(), tomllib.loads((tmp_path / "t.settings.toml").read_text())
    assert (
        recorded.items()
        >= {"aggregate": "2d", "levels_per": "run", "value_range": [VOXELS.min(), VOXELS.max()]}.items()
    )
    said = call("regions", *scan, "--config", "t.settings.toml", *flags)
    assert "warning" not in said and "not used" not in said
    assert read_rows() == table


def test_rows_with_other_columns_fail(tmp_path):
    write_nifti(tmp_path / "ct.nii"), write_nifti(tmp_path / "l.nii", LESIONS)
    (tmp_path / "c.csv").write_text("Image,Mask\na.png,labels.png\nct.nii,l.nii")
    assert "ct.nii: planes and volumes" in regions("--cases", "c.csv", "--combine", "none", status=1)
    assert {row["file"] for row in read_rows()} == {"a.png"}


def test_cases_as_a_spreadsheet_saves_them(tmp_path):
    write_dicom(tmp_path / "study/p 1"), write_nrrd(tmp_path / "study/l.nrrd", LESIONS)
    lines = [
        "sep=;",
        " ID ; image ;MASK;Label;pixels;note;",
        '007; p 1 ;l.nrrd;2,0;-1,5;"=1+1; é\nx";',
        ";;;;;;",
        "008;..\\a.png;../labels.png",
        "009;gone.png;l.nrrd",
        "010;p 1;l.nrrd;two",
    ]
    (tmp_path / "study/c.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    said = regions("--cases", "study/c.csv", "--levels-per", "image", status=1)
    assert "line 7 of the cases: study/gone.png: no such file" in said and "has no label named 'two'" in said
    first, *others = read_rows()
    expect([first], VOXELS, LESIONS * (LESIONS == 2))
    expect(others, IMAGE, LABELS)
    assert first["file"] == "p 1"
    carried = [("ID", "007"), ("MASK", "l.nrrd"), ("case_pixels", "-1,5"), ("note", "'=1+1; é\nx")]
    assert list(first.items())[-4:] == carried


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"Image,Labels\na.png,labels.png", "no header with the columns Image and Mask"),
        (b"Image,Mask\n", "no row"),
        (b"Image,Mask,mask\na,b,c", "two columns named mask"),
        (b'Image,Mask\n"a,b\nc,d', "line 2: unexpected end"),
        (b"Image,Mask\n\xe9,b", "save it as CSV UTF-8"),
    ],
)
def test_a_file_of_cases_that_cannot_be_used(tmp_path, text, cause):
    (tmp_path / "c.csv").write_bytes(text)
    said = regions("--cases", "c.csv", status=2)
    assert "--cases c.csv: " in said and cause in said


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("regions --out t.csv", "give INPUT and any --labels"),
        ("regions a.png --label-field name --out t.csv", "attribute of --labels, and none were given"),
        ("regions a.png --labels gone.png --out t.csv", "--labels gone.png: no such file"),
        ("regions a.png --labels labels.png --out labels.png", "would replace"),
        ("regions a.png --labels labels.png --out t.csv --label-field id", "no file of polygons"),
        ("regions a.png --labels labels.png --out t.csv --aggregate 4d", "aggregate='4d'"),
        ("regions a.png --labels labels.png --out t.csv --valid-range 9:1", "valid_range=(9, 1)"),
        ("regions a.png --labels labels.png --out t.csv --band 1,,2", "band=''"),
        ("regions a.png --labels labels.png --out t.csv --features difference_histogram --bin-width 99", "--levels"),
        ("run a.png --out out --features shape", "`texturegpu regions`, for its value in each region"),
    ],
)
def test_wrong_calls(words, cause):
    assert cause in call(*words.split(), status=2)


def test_labels_must_be_whole():
    assert "l.tif holds 3.5" in regions("a.png", "--labels", write("l.tif", LABELS / 2), status=1)


def test_the_preset_gives_pyradiomics_own_values(shared):
    folder = shared / "radiomics"
    values = json.loads((folder / "expected.json").read_text())["cases"]["breast1"]["values"]
    files = folder / "breast1_image.nrrd", "--labels", folder / "breast1_label.nrrd"
    call("regions", *files, "--config", "radiomics", "--out", "t.csv")
    (row,) = read_rows()
    assert {name: float(row[name]) for name in values} == pytest.approx(values, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("slices", [np.s_[2:3], np.s_[:]], ids=["one slice", "the whole series"])
def test_labels_are_laid_on_a_lone_dicom_slice_by_their_place(tmp_path, slices):
    image = write_dicom(tmp_path / "ct")[2]
    flipped = moved((slices.start or 0, VOXELS.shape[1] - 1, 0), (1, -1, 1))
    labels = write_nifti(tmp_path / "l.nii", LESIONS[slices, ::-1], flipped)
    regions(image, "--labels", labels)
    expect(read_rows(), VOXELS[2], LESIONS[2])
    with pytest.warns(tg.TextureWarning):
        maps = tg.texture_maps(tg.read_luma(image), mask=tg.read_volume(labels), backend="cpu")
    np.testing.assert_array_equal(np.isnan(maps["mean"]), LESIONS[2] == 0)


def test_a_case_with_a_cell_too_many_fails_alone(tmp_path):
    (tmp_path / "c.csv").write_text("Image,Mask,side\na.png,labels.png,left, upper\na.png,labels.png,right,,")
    assert "line 2 has more cells" in regions("--cases", "c.csv", status=1)
    assert [row["side"] for row in read_rows()] == ["right"] * 3


def test_a_label_that_a_coarser_scene_loses_keeps_its_row():
    fine = np.zeros((60, 200), np.uint8)
    fine[10:30, 10:30], fine[40:42, 40:42], fine[:, 150:] = 1, 2, 3  # the last is off the scene
    regions(write("s.tif", IMAGE[:6, :6]), "--labels", write("l.tif", fine, **grid(1)))
    assert [(row["label"], row["pixels"]) for row in read_rows()] == [("1", "4"), ("2", "0")]


def test_labels_that_nibabel_stored_with_a_scale(tmp_path):
    scan = nibabel.load(write_nifti(tmp_path / "ct.nii", VOXELS.astype(np.int16)))
    nibabel.save(nibabel.Nifti1Image(LESIONS.T.astype(float), scan.affine, scan.header), "l.nii")
    assert 1 not in tg.read_volume("l.nii").pixels
    regions("ct.nii", "--labels", "l.nii")
    expect(read_rows(), VOXELS, LESIONS)
    expect(read_rows(), tg.read_volume("ct.nii"), tg.read_volume("l.nii"))


def test_an_input_that_gets_no_row_is_named(tmp_path):
    save(tmp_path / "empty.png", LABELS * 0)
    assert "a.png: it has no region" in regions("a.png", "--labels", "empty.png")


def test_one_warning_does_not_hide_another():
    said = regions("a.png", "--labels", "labels.png", "--value-range", "0:100", "--nodata", IMAGE[0, 16])
    assert (said.count("clips"), said.count("no valid pixel")) == (1, 1)


def test_labels_whose_pages_are_tagged_as_channels_and_a_channel_named_by_a_number(tmp_path):
    write_ome(tmp_path / "a.ome.tif", np.stack([VOXELS // 2, VOXELS]), "CZYX", Channel={"Name": ["405", "488"]})
    tifffile.imwrite("l.tif", LESIONS, imagej=True)
    regions("a.ome.tif", "--labels", "l.tif", "--band", "488")
    expect(read_rows(), VOXELS, LESIONS)


def test_a_config_of_the_users_is_not_replaced_by_the_settings(tmp_path):
    (config := tmp_path / "t.settings.toml").write_text(text := "# for the pilot study\nlevels = 8\n")
    assert "t.settings.toml" in regions("a.png", "--labels", "labels.png", "--config", config, status=2)
    assert config.read_text() == text


def test_a_case_with_its_own_label_or_a_wrong_channel_says_so(tmp_path):
    (tmp_path / "c.csv").write_text("Image,Mask,Label,Label_channel\na.png,labels.png,3,\na.png,labels.png,3,1\n")
    said = regions("--cases", "c.csv", "--label", "200", status=1)
    assert "--label has no effect" in said
    assert "Label_channel counts from 0" in said


@pytest.mark.parametrize(
    ("colours", "numbers"),
    [([(0, 130, 0), (255, 0, 0)], [130 * 256, 255 * 65536]), ([(3, 3, 3), (200, 200, 200)], [3, 200])],
    ids=["of one luma", "gray"],
)
def test_colours_are_labels_here_and_in_the_library(tmp_path, colours, numbers):
    rgb, labels = np.zeros((*IMAGE.shape, 3), np.uint8), np.zeros(IMAGE.shape, int)
    for label, colour, number in zip((3, 200), colours, numbers, strict=True):
        rgb[label == LABELS], labels[label == LABELS] = colour, number
    save(tmp_path / "rgb.png", rgb)
    regions("a.png", "--labels", "rgb.png")
    expect(read_rows(), IMAGE, labels)
    expect(read_rows(), IMAGE, tg.read_luma("rgb.png"))


@pytest.mark.parametrize("shape", [IMAGE.shape, (1, *IMAGE.shape)])
def test_a_volume_of_one_slice_is_a_plane(tmp_path, shape):
    features = ["gldzm_large_distance_emphasis", "glrlm_percentage"]
    expected = tg.region_table(IMAGE, LABELS, features=features, backend="reference")
    image, labels = IMAGE.reshape(shape), LABELS.reshape(shape)
    write_nifti(tmp_path / "a.nii", image), write_nifti(tmp_path / "labels.nii", labels)
    call("regions", "a.nii", "--labels", "labels.nii", "--features", ",".join(features), "--out", "t.csv")
    for name in features:
        assert [float(row[name]) for row in read_rows()] == pytest.approx(expected[name])
        assert tg.region_table(image, labels, features=name, backend="cpu")[name] == pytest.approx(expected[name])


def test_the_bands_of_a_warning_are_named():
    write("bands.tif", np.stack([IMAGE, IMAGE + 3000]))
    said = regions("bands.tif", "--labels", "labels.png", "--band", "1,2", "--value-range", "0:2000")
    assert "band 1: value_range" in said
    assert "(2 in all; the others: bands.tif band 2)" in said


def test_memory_does_not_grow_with_the_number_of_groups():
    """Each tile is a group, with about 60 kB of sampled values and 1 kB of rows."""

    def peak(rows):
        np.save("tall.npy", np.random.default_rng(0).random((rows, 90)))
        tracemalloc.start()
        call("regions", "tall.npy", "--tiles=90", "--value-range=0:1", "--max-memory=16MB", "--out", f"{rows}.csv")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(900)  # which loads the compiled code
    assert peak(27_000) - peak(9_000) < 200 * 20_000
