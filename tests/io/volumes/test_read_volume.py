"""Volumes are read as the libraries that wrote them mean them."""

import gzip
import shutil
import struct
import sys
import warnings
import zlib

import imagecodecs
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK
import tifffile
from command_line import noise, y4m
from volumes import (
    LPS,
    PATIENT,
    SPACING,
    TO_RAS,
    VOXELS,
    moved,
    write_dicom,
    write_metaimage,
    write_nifti,
    write_nrrd,
    write_ome,
)

import texturegpu as tg
from texturegpu.readers import data_file_of, open_reader

pytestmark = pytest.mark.filterwarnings("error::texturegpu.TextureWarning")

WRITERS = {
    "a.nii": write_nifti,
    "a.nii.gz": write_nifti,
    "a.hdr": write_nifti,
    "a.nrrd": write_nrrd,
    "raw.nrrd": lambda path: write_nrrd(path, VOXELS.astype(">i2"), encoding="raw"),
    "bzip2.nrrd": lambda path: write_nrrd(path, encoding="bzip2"),
    "a.nhdr": write_nrrd,
    "a.mha": write_metaimage,
    "packed.mha": lambda path: write_metaimage(path, pack=zlib.compress),
    "a.mhd": write_metaimage,
    "series": lambda path: write_dicom(path) and path,
}
HYPERSTACK = noise(1, (2, 5, 3, 7, 8), 4000, np.uint16)  # TZCYX


def assert_is(volume, voxels, affine=LPS):
    np.testing.assert_array_equal(volume.pixels, voxels)
    np.testing.assert_allclose(volume.spacing, np.linalg.norm(affine[:3, 2::-1], axis=0), rtol=1e-5)
    np.testing.assert_allclose(volume.georeference.affine, affine, atol=1e-4)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_its_voxels_and_place(tmp_path, name):
    volume = tg.read_volume(WRITERS[name](tmp_path / name))
    assert_is(volume, VOXELS)
    assert (volume.pixels.dtype, volume.valid) == (np.int16, None)


@pytest.mark.parametrize("name", WRITERS)
def test_without_the_extra_it_is_named(tmp_path, monkeypatch, name):
    path = WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    monkeypatch.delitem(sys.modules, "texturegpu.readers.dicom_file", raising=False)
    if not name.endswith(("mha", "mhd", "series")):
        assert_is(tg.read_volume(path), VOXELS)
        return
    with pytest.raises(tg.InputError, match=rf'{name}: .* needs the medical extra.*pip install "\.\[medical\]"'):
        tg.read_volume(path)


def test_nifti_scaling_nan_byte_order_and_units(tmp_path):
    header = nibabel.Nifti1Header(endianness=">")
    header.set_xyzt_units("micron")
    nibabel.save(nibabel.Nifti1Image(VOXELS.T / 7, TO_RAS @ LPS, header, dtype="int16"), tmp_path / "a.nii")
    volume = tg.read_volume(tmp_path / "a.nii")
    assert_is(volume, nibabel.load(tmp_path / "a.nii").get_fdata().T.astype(np.float32))
    assert volume.georeference.unit == "µm"
    holes = tg.read_volume(write_nifti(tmp_path / "b.nii", np.where(VOXELS > 99, VOXELS, np.nan)))
    np.testing.assert_array_equal(holes.valid, VOXELS > 99)


def test_two_places_in_one_nifti_are_warned_of(tmp_path):
    image = nibabel.Nifti1Image(VOXELS.T, TO_RAS @ moved((9, 0, 0)))
    image.set_qform(TO_RAS @ LPS, "scanner", update_affine=False)
    nibabel.save(image, tmp_path / "a.nii")
    with pytest.warns(tg.TextureWarning, match="sform disagrees"):
        assert_is(tg.read_volume(tmp_path / "a.nii"), VOXELS)


def test_a_fourth_axis_is_frames_and_a_fifth_bands(tmp_path):
    voxels = HYPERSTACK.transpose(2, 0, 1, 3, 4)
    path = write_nifti(tmp_path / "a.nii.gz", voxels)
    for frame, expected in zip(tg.read_frames(path, band=3), voxels[2], strict=True):
        assert_is(frame, expected)
    assert_is(tg.read_volume(path, 2, frame=1), voxels[1, 1])


def test_gzip_in_several_members(tmp_path):
    data = write_nifti(tmp_path / "a.nii").read_bytes()
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(data[:700]) + gzip.compress(data[700:]))
    assert_is(tg.read_volume(tmp_path / "b.nii.gz"), VOXELS)


def test_read_luma_says_that_it_takes_one_slice(tmp_path):
    with pytest.warns(tg.TextureWarning, match="first of its 6 slices; read_volume"):
        np.testing.assert_array_equal(tg.read_luma(write_nrrd(tmp_path / "a.nrrd")).pixels, VOXELS[0])


def test_dicom_applies_each_slice_s_slope_and_intercept(tmp_path):
    files = write_dicom(tmp_path, RescaleSlope=lambda z: 1 + z / 2, RescaleIntercept=-1024)
    expected = [pydicom.pixels.apply_rescale(each.pixel_array, each) for each in map(pydicom.dcmread, files)]
    shutil.copy(files[2], tmp_path / "a copy")
    assert_is(tg.read_volume(tmp_path), expected)
    np.testing.assert_array_equal(tg.read_luma(files[3]).pixels, expected[3])
    write_dicom(tmp_path, VOXELS[:3], number=2)
    assert_is(tg.read_volume(files[3]), expected)
    with pytest.raises(tg.InputError, match="2 DICOM series"):
        tg.read_volume(tmp_path)


def test_dicom_time_points_and_a_tilted_gantry(tmp_path):
    write_dicom(tmp_path / "a", positions=[0, 1, 2] * 2, InstanceNumber=lambda z: z)
    with pytest.warns(tg.TextureWarning, match="each position has 2 images"):
        assert_is(tg.read_volume(tmp_path / "a", frame=1), VOXELS[3:])
    sheared = LPS.copy()
    sheared[:, 2] += LPS[:, 1] / 2
    write_dicom(tmp_path / "b", affine=sheared)
    with pytest.warns(tg.TextureWarning, match="tilted"):
        assert_is(tg.read_volume(tmp_path / "b"), VOXELS, sheared)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"positions": [0, 1, 2, 4, 5, 6]}, "a slice is missing or out of place: 3 mm lie between .* and 1.5 mm"),
        ({"positions": [0, 1, 2, 3.4, 4.8, 6.2]}, "missing or out of place: 2.1 mm lie between"),
        ({"positions": [0, 1, 2, 2, 3, 4]}, "missing or repeated"),
        ({"Rows": lambda z: 9 - (z == 5)}, "differ in size"),
        ({"Rows": 30000, "Columns": 30000}, "header is wrong: 30000 x 30000"),
        ({"Rows": 10}, "header is wrong: 11 x 10"),
    ],
)
def test_an_inconsistent_series_is_refused(tmp_path, settings, cause):
    write_dicom(tmp_path, **settings)
    with pytest.raises(tg.InputError, match=cause) as raised:
        tg.read_volume(tmp_path)
    assert PATIENT not in str(raised.value)


@pytest.mark.parametrize("name", ["CT_small", "MR_small_jp2klossless", "MR_small_RLE", "MR_small_implicit"])
def test_pydicom_s_own_images(name):
    image = pydicom.dcmread(path := pydicom.data.get_testdata_file(f"{name}.dcm", download=False))
    np.testing.assert_array_equal(tg.read_luma(path).pixels, pydicom.pixels.apply_rescale(image.pixel_array, image))


@pytest.mark.parametrize("name", ["SC_rgb_rle_16bit", "rtdose_expb"])
def test_deep_colour_under_rle_and_big_endian_of_32_bits(name):
    warnings.simplefilter("ignore", tg.TextureWarning)
    image = pydicom.dcmread(path := pydicom.data.get_testdata_file(f"{name}.dcm", download=False))
    expected = image.pixel_array[0] * image.DoseGridScaling if "dose" in name else image.pixel_array[..., 0]
    np.testing.assert_array_equal(tg.read_luma(path, 1).pixels, expected)


def test_a_damaged_last_slice_fails_its_series(tmp_path):
    last = write_dicom(tmp_path)[-1]
    last.write_bytes(last.read_bytes()[:-20])
    with pytest.raises(tg.InputError, match=f"{last.name} is truncated"):
        tg.read_volume(tmp_path)


@pytest.mark.parametrize(
    "name", ["a.nii", "a.nii.gz", "a.nrrd", "raw.nrrd", "bzip2.nrrd", "a.mha", "packed.mha", "a.ome.tif"]
)
@pytest.mark.parametrize("kept", [100, -200, -3])
def test_a_file_cut_short_is_refused(tmp_path, name, kept):
    path = WRITERS.get(name, write_ome)(tmp_path / name)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(tg.InputError, match=rf"{name}: .*(truncated|damaged|not an image|does not fit)"):
        tg.read_volume(path)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("a.nii", struct.pack("<4h", 3, 11, 9, 6), struct.pack("<4h", 3, *[30000] * 3), "30000 x 30000 x 30000"),
        ("a.nrrd", b"sizes: 11 9 6", b"sizes: 90000 90000 9000", "header is wrong"),
        ("a.nrrd", b"sizes: 11 9 6", b"sizes: 11 9 7", "ends after 1,188 of 1,386 bytes"),
        ("a.nrrd", b"sizes: 11 9 6", b"sizes: 11 9 5", "header is wrong"),
        ("a.nrrd", b"sizes: 11 9 6", b"sizes: 11 9", "NRRD header is damaged"),
        ("a.mhd", b"11 9 6", b"11 9 60", "data file a.raw holds 1,188"),
        ("a.mhd", b"NDims = 3", b"NDims = 65536", "NDims is not"),
        ("a.mhd", b"a.raw", b"b.raw", "b.raw is missing"),
        ("a.ome.tif", b'SizeZ="6"', b'SizeZ="8"', "lacks 2 of the 8 planes"),
        ("a.ome.tif", b'SizeZ="1.5"', b'SizeZ="nan"', "make no grid"),
    ],
)
def test_a_wrong_header_is_refused(tmp_path, name, old, new, cause):
    path = WRITERS.get(name, write_ome)(tmp_path / name)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(tg.InputError, match=rf"{name}: .*{cause}"):
        tg.read_volume(path)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "packed.mha"])
def test_damaged_compressed_samples_are_refused(tmp_path, name):
    data = bytearray(WRITERS[name](tmp_path / name).read_bytes())
    data[-50] ^= 1
    (tmp_path / name).write_bytes(data)
    with pytest.raises(tg.InputError, match="damaged"):
        tg.read_volume(tmp_path / name)


def test_plain_stacks_are_volumes(tmp_path):
    voxels = noise(2, (5, 6, 7))
    np.save(tmp_path / "a.npy", np.asfortranarray([voxels, voxels + 1]))
    (tmp_path / "a.y4m").write_bytes(y4m(voxels))
    for each in voxels:
        tifffile.imwrite(tmp_path / "a.tif", each, append=True)
    for name in "a.npy", "a.y4m", "a.tif":
        assert_is(tg.read_volume(tmp_path / name), voxels, np.eye(4))
    tifffile.imwrite(tmp_path / "a.tif", voxels[0, :5], append=True)
    with pytest.raises(tg.InputError, match="slice 0 is 7 x 6 of uint8, and slice 5 is 7 x 5"):
        tg.read_volume(tmp_path / "a.tif")


@pytest.mark.parametrize(("spacing", "shape"), [(2, (5, 4, 5)), ((0.7, 0.8, 0.5), (13, 9, 20))])
def test_spacing_resamples_about_the_centre(tmp_path, spacing, shape):
    path, steps = write_nrrd(tmp_path / "a.nrrd"), np.divide(spacing, SPACING)
    volume = tg.read_volume(path, spacing=spacing)
    affine = moved((np.subtract(VOXELS.shape, 1) - np.subtract(shape, 1) * steps) / 2, steps)
    image, sizes = SimpleITK.ReadImage(path, SimpleITK.sitkFloat64), np.broadcast_to(spacing, 3).tolist()[::-1]
    grid = affine[:3, 3].tolist(), sizes, image.GetDirection()
    expected = SimpleITK.Resample(image, shape[::-1], SimpleITK.Transform(), SimpleITK.sitkLinear, *grid)
    np.testing.assert_allclose(volume.pixels, SimpleITK.GetArrayFromImage(expected), atol=1e-4)
    np.testing.assert_allclose(volume.georeference.affine, affine, atol=1e-9)


@pytest.mark.parametrize("spacing", [0, -1, np.nan, (1, 2), "2", True, 1e-9])
def test_a_wrong_spacing_is_refused(tmp_path, spacing):
    with pytest.raises(ValueError, match="spacing="):
        tg.read_volume(write_ome(tmp_path / "a.tif"), spacing=spacing)


def write_enhanced(folder, positions, slopes):
    """One file, whose frame z is at positions[z] and has slopes[z]."""

    def item(**tags):
        (found := pydicom.Dataset()).update(tags)
        return found

    image = pydicom.dcmread(path := write_dicom(folder, VOXELS[:1])[0])
    image.set_pixel_data(VOXELS, "MONOCHROME2", 16)
    image.SOPClassUID = image.file_meta.MediaStorageSOPClassUID = pydicom.uid.EnhancedCTImageStorage
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=image.PixelSpacing)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=image.ImageOrientationPatient)],
    )
    image.SharedFunctionalGroupsSequence = [shared]
    image.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=(LPS @ (0, 0, z, 1))[:3].round(6).tolist())],
            PixelValueTransformationSequence=[item(RescaleSlope=slope, RescaleIntercept=-5, RescaleType="US")],
        )
        for z, slope in zip(positions, slopes, strict=True)
    ]
    del image.ImagePositionPatient, image.ImageOrientationPatient, image.PixelSpacing
    image.save_as(path)
    return path


@pytest.mark.parametrize("slopes", [[2] * 6, [1, 2, 3, 0.5, 5, 6]])
def test_each_frame_of_a_dicom_file_has_its_own_position_and_slope(tmp_path, slopes):
    positions = [4, 2, 0, 5, 3, 1]
    expected = (VOXELS * np.reshape(slopes, (6, 1, 1)) - 5)[np.argsort(positions)]
    assert_is(tg.read_volume(write_enhanced(tmp_path / "a", positions, slopes)), expected)
    with pytest.raises(tg.InputError, match="a slice is missing"):
        tg.read_volume(write_enhanced(tmp_path / "b", [0, 1, 2, 4, 5, 6], slopes))


def test_a_dose_is_scaled():
    image = pydicom.dcmread(path := pydicom.data.get_testdata_file("rtdose.dcm", download=False))
    with pytest.warns(tg.TextureWarning, match="stored order"):
        np.testing.assert_array_equal(tg.read_volume(path).pixels, image.pixel_array * float(image.DoseGridScaling))


def test_an_empty_end_slice_is_named(tmp_path):
    (last := write_dicom(tmp_path)[-1]).write_bytes(b"")
    (tmp_path / "done.txt").touch()
    with pytest.warns(tg.TextureWarning, match=f"may lack slices.*: {last.name}$"):
        assert_is(tg.read_volume(tmp_path), VOXELS[:-1])


@pytest.mark.parametrize(("tags", "full_scale"), [({}, 4096), ({"RescaleSlope": 2, "RescaleIntercept": 0}, None)])
def test_dicom_declares_the_depth_of_what_it_does_not_rescale(tmp_path, tags, full_scale):
    write_dicom(tmp_path, VOXELS.astype(np.uint16), BitsStored=12, HighBit=11, **tags)
    assert tg.read_volume(tmp_path).full_scale == full_scale


def test_a_free_key_of_nrrd_is_no_field(tmp_path):
    assert_is(tg.read_volume(write_nrrd(tmp_path / "a.nrrd", Endian="big", Encoding="text")), VOXELS)


def test_a_shear_with_no_qform_is_kept(tmp_path):
    sheared = LPS.copy()
    sheared[:, 2] += LPS[:, 1] / 2
    assert_is(tg.read_volume(write_nifti(tmp_path / "a.nii", affine=sheared)), VOXELS, sheared)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.hdr"])
def test_nifti_2(tmp_path, name):
    kind = nibabel.Nifti2Pair if name == "a.hdr" else nibabel.Nifti2Image
    kind(VOXELS.T, TO_RAS @ LPS).to_filename(tmp_path / name)
    assert_is(tg.read_volume(tmp_path / name), VOXELS)


@pytest.mark.parametrize("qform_code", [0, 1])
@pytest.mark.parametrize("sform_code", [0, 1, 2])
def test_a_nifti_is_placed_as_itk_places_it(tmp_path, qform_code, sform_code):
    warnings.filterwarnings("ignore", ".*sform disagrees")
    image = nibabel.Nifti1Image(VOXELS.T, None)
    image.header.set_qform(TO_RAS @ LPS, qform_code)
    image.header.set_sform(TO_RAS @ moved((9, 0, 0)), sform_code)
    nibabel.save(image, tmp_path / "a.nii")
    volume = tg.read_volume(tmp_path / "a.nii")
    assert_is(volume, VOXELS, itk_affine(tmp_path / "a.nii"))
    assert volume.geometry.is_anchored == bool(qform_code or sform_code)


def itk_affine(path):
    image = SimpleITK.ReadImage(path)
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3, 3] = image.GetOrigin()
    return affine


@pytest.mark.parametrize("space", ["right-anterior-superior", "LAS", "scanner-xyz"])
def test_a_nrrd_is_placed_as_itk_places_it(tmp_path, space):
    path = write_nrrd(tmp_path / "a.nrrd", space=space)
    assert_is(tg.read_volume(path), VOXELS, itk_affine(path))


def test_a_nrrd_header_that_is_not_ascii(tmp_path):
    path = write_nrrd(tmp_path / "a.nhdr", **{"space units": ["um"] * 3})
    data_file = (tmp_path / "a.raw.gz").rename(tmp_path / "é.raw.gz")
    path.write_bytes(path.read_bytes().replace(b'"um"', '"µm"'.encode()).replace(b"a.raw.gz", "é.raw.gz".encode()))
    assert tg.read_volume(path).geometry.unit == "µm"
    assert data_file_of(path) == data_file


def test_a_placed_nrrd_with_a_fourth_axis_of_no_kind(tmp_path):
    header = {"space": "LPS", "space directions": [*LPS[:3, :3].T, [np.nan] * 3], "space origin": LPS[:3, 3]}
    nrrd.write(str(tmp_path / "a.nrrd"), np.stack([VOXELS, VOXELS + 1]).T, header)
    assert_is(tg.read_volume(tmp_path / "a.nrrd", frame=1), VOXELS + 1)


@pytest.mark.parametrize(("name", "data_name"), [("a.hdr", "a.img"), ("a.nhdr", "a.raw.gz"), ("a.mhd", "a.raw")])
def test_a_detached_header_names_its_data_file(tmp_path, name, data_name):
    path = WRITERS[name](tmp_path / name)
    with open_reader(path) as reader:
        assert reader.files == [path, data_file_of(path)] == [path, tmp_path / data_name]


def test_each_dicom_header_is_parsed_once(tmp_path, monkeypatch):
    files, parsed, dcmread = write_dicom(tmp_path), [], pydicom.dcmread
    monkeypatch.setattr(pydicom, "dcmread", lambda path, **how: parsed.append(path) or dcmread(path, **how))
    assert_is(tg.read_volume(tmp_path), VOXELS)
    assert sorted(parsed) == sorted(files)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (1, -1024), (2, 0), (-1, 0), (0.5, 0), (100000, 0)])
@pytest.mark.parametrize(("dtype", "bits"), [("u2", 12), ("u2", 16), ("i2", 16)])
def test_a_rescaled_dicom_has_itk_s_type(tmp_path, photometric, slope, intercept, dtype, bits):
    tags = {"BitsStored": bits, "HighBit": bits - 1, "RescaleSlope": slope, "RescaleIntercept": intercept}
    (path,) = write_dicom(tmp_path, VOXELS[:1].astype(dtype), PhotometricInterpretation=photometric, **tags)
    expected = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path, imageIO="GDCMImageIO"))[0]
    np.testing.assert_array_equal(tg.read_luma(path).pixels, expected, strict=True)


@pytest.mark.parametrize(
    "name",
    [
        "693_J2KI",
        "ExplVR_BigEnd",
        "J2K_pixelrep_mismatch",
        "JPEGLSNearLossless_16",
        "JPGExtended",
        "SC_jpeg_no_color_transform",
        "SC_rgb_jpeg_dcmtk",
        "SC_rgb_jpeg_gdcm",
        "SC_rgb_rle",
        "SC_ybr_full_422_uncompressed",
        "examples_palette",
        "image_dfl",
    ],
)
def test_transfer_syntaxes_and_colours_as_itk_reads_them(name):
    path = pydicom.data.get_testdata_file(f"{name}.dcm", download=False)
    expected = np.atleast_3d(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))[0])
    for band, channel in enumerate(np.moveaxis(expected, -1, 0), 1):
        np.testing.assert_array_equal(tg.read_luma(path, band).pixels, channel, strict=True)


def write_compressed(folder, syntax, lost=0, **tags):
    """One slice, whose stream lacks its last `lost` bytes."""
    image = pydicom.dcmread(path := write_dicom(folder, VOXELS[:1].astype(np.uint16))[0])
    streams = {
        "JPEGLosslessSV1": imagecodecs.jpeg8_encode(image.pixel_array, lossless=True, predictor=1, bitspersample=16),
        "JPEGLSLossless": imagecodecs.jpegls_encode(image.pixel_array),
        "JPEG2000Lossless": imagecodecs.jpeg2k_encode(image.pixel_array, codecformat="j2k", reversible=True),
        "RLELossless": pydicom.pixels.encoders.RLELosslessEncoder.encode(image),
    }
    image.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    image.add_new("PixelData", "OB", pydicom.encaps.encapsulate([bytes(streams[syntax][: -lost or None])]))
    image.update(tags)
    image.save_as(path)
    return path


@pytest.mark.parametrize("syntax", ["JPEGLosslessSV1", "JPEGLSLossless", "JPEG2000Lossless", "RLELossless"])
def test_a_compressed_dicom_is_whole_or_refused(tmp_path, syntax):
    np.testing.assert_array_equal(tg.read_luma(path := write_compressed(tmp_path, syntax)).pixels, VOXELS[0])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(tg.InputError, match="truncated"):
        tg.read_luma(path)
    for wrong in {"lost": 20}, {"Rows": 10}, {"Rows": 8}, {"Rows": 20000, "Columns": 20000}, {"NumberOfFrames": 10**8}:
        with pytest.raises(tg.InputError, match=r"damaged|header is wrong"):
            tg.read_volume(write_compressed(tmp_path, syntax, **wrong))


def test_a_dose_of_one_plane_is_scaled():
    image = pydicom.dcmread(path := pydicom.data.get_testdata_file("rtdose_1frame.dcm", download=False))
    np.testing.assert_array_equal(tg.read_luma(path).pixels, image.pixel_array * float(image.DoseGridScaling))


def test_dicom_of_floats(tmp_path):
    image = pydicom.dcmread(path := write_dicom(tmp_path, VOXELS[:1])[0])
    del image.PixelData, image.BitsStored, image.HighBit, image.PixelRepresentation
    expected = VOXELS[0] / np.float32(7)
    image.update({"BitsAllocated": 32, "FloatPixelData": expected.tobytes()})
    image.save_as(path)
    np.testing.assert_array_equal(tg.read_luma(path).pixels, expected, strict=True)


def test_a_lone_dicom_image_is_a_plane_with_a_place_in_space(tmp_path):
    plane = tg.read_luma(write_dicom(tmp_path)[2])
    assert (plane.shape, plane.geometry.is_anchored) == ((9, 11), True)
    np.testing.assert_allclose(plane.geometry.affine[:, [0, 1, 3]], moved((2, 0, 0))[:, [0, 1, 3]], atol=1e-4)
