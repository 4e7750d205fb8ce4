"""OME and ImageJ stacks, as time points, channels and slices."""

import numpy as np
import pytest
import tifffile
from made_files import noise
from volumes import SPACING, write_ome

import texturegpu as tg
from texturegpu.readers import open_reader
from texturegpu.readers.options import ReadOptions

pytestmark = pytest.mark.filterwarnings("error::texturegpu.TextureWarning")
HYPERSTACK = noise((2, 5, 3, 7, 8), 4000)  # TZCYX
NAMES = ["DAPI", "GFP", "RFP"]


@pytest.mark.parametrize("order", ["TZC", "TCZ", "ZTC", "ZCT", "CTZ", "CZT", "ImageJ"])
def test_hyperstacks_in_any_order(tmp_path, order):
    path = tmp_path / "a.tif"
    if order == "ImageJ":
        metadata = {"axes": "TZCYX", "spacing": 1.5, "unit": "um", "Labels": NAMES * 10}
        tifffile.imwrite(path, HYPERSTACK, imagej=True, resolution=(1 / 0.9, 1 / 0.8), metadata=metadata)
    else:
        stored = HYPERSTACK.transpose(*map("TZC".index, order), 3, 4)
        write_ome(path, stored, order + "YX", Channel={"Name": NAMES}, PhysicalSizeZ=1500, PhysicalSizeZUnit="nm")
    for band in 2, "GFP":
        np.testing.assert_array_equal([each.pixels for each in tg.read_frames(path, band)], HYPERSTACK[:, :, 1])
    volume = tg.read_volume(path, "RFP", frame=1)
    np.testing.assert_array_equal(volume.pixels, HYPERSTACK[1, :, 2])
    assert (volume.spacing, volume.geometry.unit) == (pytest.approx(SPACING), "µm")
    with pytest.raises(tg.InputError, match=r"3 bands.*by name: DAPI, GFP, RFP"):
        tg.read_volume(path)
    with pytest.warns(tg.TextureWarning, match="3 channels mixed among them"):
        assert len(list(tg.read_frames(path))) == 30


def test_with_a_band_a_stack_of_one_channel_is_one_frame(tmp_path):
    path = write_ome(tmp_path / "a.tif")
    assert [[each.pixels.shape for each in tg.read_frames(path, band)] for band in (1, None)] == [
        [(6, 9, 11)],
        [(9, 11)] * 6,
    ]


@pytest.mark.parametrize("kept", [100, -200, -3])
def test_a_stack_cut_short_is_refused(tmp_path, kept):
    path = write_ome(tmp_path / "a.ome.tif")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(tg.InputError, match=r"a.ome.tif: .*(truncated|damaged|not an image|does not fit)"):
        tg.read_volume(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('SizeZ="6"', 'SizeZ="8"', "lacks 2 of the 8 planes"),
        ('SizeZ="1.5"', 'SizeZ="nan"', "make no grid"),
        ('SizeZ="6"', 'SizeZ="100000000"', "claims 100,000,000 planes"),
    ],
)
def test_wrong_metadata_is_refused(tmp_path, old, new, cause):
    path = write_ome(tmp_path / "a.ome.tif")
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace(old, new).encode())
    with pytest.raises(tg.InputError, match=rf"a.ome.tif: .*{cause}"):
        tg.read_volume(path)


def test_a_channel_in_another_file_is_not_taken_from_this_one(tmp_path):
    planes = '<TiffData FirstC="{0}" PlaneCount="5"><UUID FileName="c{0}.ome.tif">urn:uuid:{0}</UUID></TiffData>'
    for channel in range(2):
        text = f'<?xml version="1.0"?><OME UUID="urn:uuid:{channel}"><Image><Pixels DimensionOrder="XYZCT" '
        text += 'Type="uint16" SizeX="8" SizeY="7" SizeZ="5" SizeC="2" SizeT="1">'
        text += f"{planes.format(0)}{planes.format(1)}</Pixels></Image></OME>"
        tifffile.imwrite(tmp_path / f"c{channel}.ome.tif", HYPERSTACK[0, :, channel], description=text, metadata=None)
    with pytest.raises(tg.InputError, match=r"lacks 5 of the 10 planes|does not fit its 5 page"):
        tg.read_volume(tmp_path / "c0.ome.tif", 2)


def test_pages_know_their_slices(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", HYPERSTACK, imagej=True)
    with open_reader(tmp_path / "a.tif") as reader:
        assert reader.has_depth
        assert [page.metadata.slice_of for page in reader] == [(z, 5) for _, z, _ in np.ndindex(2, 5, 3)]


def test_a_stack_of_one_slice_gives_planes(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", HYPERSTACK[:, 0], imagej=True, metadata={"axes": "TCYX"})
    frames = [each.pixels for each in tg.read_frames(tmp_path / "a.tif", [3, 1])]
    np.testing.assert_array_equal(frames, HYPERSTACK[:, 0, [2, 0]])


def test_labels_whose_slices_are_tagged_as_channels(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", HYPERSTACK[0, :, 0], imagej=True, metadata={"axes": "CYX"})
    with open_reader(tmp_path / "a.tif", ReadOptions(volumes=True, as_labels=True)) as reader:
        (volume,) = reader
        np.testing.assert_array_equal(volume.read().pixels[0], HYPERSTACK[0, :, 0])
