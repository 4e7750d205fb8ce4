"""Clips that are turned, mirrored, joined or cut."""

import numpy as np
import pytest
from made_files import noise, written

import texturegpu as tg

av = pytest.importorskip("av")
CLIP = noise((12, 32, 48))


def encoded(path, prepare=lambda stream: None):
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 25, options={"qp": "0", "g": "5"}, width=48, height=32, pix_fmt="yuv420p")
        prepare(stream)
        for number, luma in enumerate(CLIP):
            frame = av.VideoFrame.from_ndarray(np.vstack([luma, np.full((16, 48), 128, np.uint8)]), "yuv420p")
            frame.pts = number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV writes no display matrix")
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_clip_is_read_as_it_is_shown(tmp_path, turns, mirrored):
    path = encoded(tmp_path / "a.mp4", lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored))
    np.testing.assert_array_equal(tg.read_luma(path).pixels, np.rot90(CLIP[0], turns)[:, :: -1 if mirrored else 1])


@pytest.mark.filterwarnings("ignore:.*two streams are joined")
def test_joined_transport_streams(tmp_path):
    path = written(tmp_path / "two.ts", encoded(tmp_path / "one.ts").read_bytes() * 2)
    np.testing.assert_array_equal([frame.pixels for frame in tg.read_frames(path)], [*CLIP, *CLIP])


def test_a_cut_between_packets_gives_no_damaged_frame(tmp_path):
    data, refusals = encoded(tmp_path / "a.ts").read_bytes(), 0
    for packets in range(40, 80):
        try:
            for number, frame in enumerate(tg.read_frames(written(tmp_path / "cut.ts", data[: 188 * packets]))):
                np.testing.assert_array_equal(frame.pixels, CLIP[number])
        except tg.InputError:
            refusals += 1
    assert refusals > 20
