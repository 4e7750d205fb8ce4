"""Y4M, raw video, .npy stacks and compressed video."""

import io
import os
import sys
import threading

import numpy as np
import pytest
from made_files import assert_luma, frames_before_error, luma_of, noise, written, y4m

import texturegpu as tg
from texturegpu.readers import open_reader
from texturegpu.readers.options import ReadOptions, parse_raw
from texturegpu.transforms import preprocess

# Of a frame of 17 x 13, the samples after its Y plane.
OTHER_SAMPLES = {"420": 2 * 9 * 7, "411": 2 * 5 * 13, "422": 2 * 9 * 13, "444": 2 * 17 * 13, "mono": 0}


@pytest.fixture(params=["file", "pipe"])
def deliver(request, tmp_path, monkeypatch):
    """Turns bytes into a path to read: a file, or "-" with a real pipe behind it."""
    opened = []

    def through_pipe(data):
        reading_end, writing_end = os.pipe()
        opened.append(io.TextIOWrapper(os.fdopen(reading_end, "rb")))
        monkeypatch.setattr(sys, "stdin", opened[-1])

        def feed():
            with os.fdopen(writing_end, "wb") as pipe:
                pipe.write(data)

        threading.Thread(target=feed, daemon=True).start()
        return "-"

    yield through_pipe if request.param == "pipe" else lambda data: written(tmp_path / "clip.yuv", data)
    for each in opened:
        each.close()


def pixels_of(path, **options):
    return [frame.pixels for frame in tg.read_frames(path, **options)]


@pytest.mark.parametrize(
    ("tag", "depth", "others"),
    [
        *((name, 8, count) for name, count in OTHER_SAMPLES.items()),
        *((f"420{siting}", 8, OTHER_SAMPLES["420"]) for siting in ("jpeg", "mpeg2", "paldv")),
        *((f"{name}p{depth}", depth, OTHER_SAMPLES[name]) for name in ("420", "422", "444") for depth in (9, 12, 16)),
        ("mono10", 10, 0),
        ("mono16", 16, 0),
        ("444alpha", 8, 3 * 17 * 13),
    ],
)
def test_y4m_colour_spaces(deliver, tag, depth, others):
    clip = noise((3, 13, 17), 2**depth)
    frames = list(tg.read_frames(deliver(y4m(clip, f" C{tag}".encode(), others * clip.itemsize))))
    np.testing.assert_array_equal([each.pixels for each in frames], clip, strict=True)
    assert frames[0].full_scale == (2**depth if depth < 16 else None)


@pytest.mark.parametrize(
    ("tags", "line"), [(b"", b"FRAME\n"), (b" X" + b"W" * 300, b"FRAME Ip X" + b"y" * 200 + b"\n")]
)
def test_y4m_lines_of_any_length(deliver, tags, line):
    clip = noise((3, 300, 401))  # more than a pipe holds
    np.testing.assert_array_equal(pixels_of(deliver(y4m(clip, tags, frame_line=line))), clip)


@pytest.mark.parametrize("missing", [1, 200, 347, 350])  # in the chroma, in Y, after and within the FRAME line
def test_a_cut_y4m_gives_its_whole_frames(deliver, missing):
    clip = noise((3, 13, 17))
    data = y4m(clip)[:-missing]
    np.testing.assert_array_equal(frames_before_error(deliver(data), "cut short.*2 whole frame"), clip[:2])
    np.testing.assert_array_equal(pixels_of(deliver(data), frames=slice(2)), clip[:2])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"YUV4MPEG2 W2 H2\n", "no frames"),
        (b" YUV4MPEG2 W1 H1 Cmono\nFRAME\na", "not Y4M|--raw"),
        (b"YUV4MPEG2 W2\nFRAME\n", "height"),
        (b"YUV4MPEG2 W-2 H2\nFRAME\n", "width"),
        (b"YUV4MPEG2 W0 H2\nFRAME\n", "no pixels"),
        (b"YUV4MPEG2 W2 H2 C\x1b[31m\nFRAME\n", r"colour space '\\x1b\[31m'"),
        (b"YUV4MPEG2 W1 H1 Cmono\nFRAME\nabFRAME\nc", "no FRAME line where frame 1"),
    ],
)
def test_bad_y4m(deliver, data, cause):
    assert len(frames_before_error(deliver(data), cause)) <= 1


@pytest.mark.parametrize("frames", [slice(1, None), slice(None, None, 2), slice(1, 4, 2), slice(2, 99)])
def test_frames_are_selected_and_keep_their_numbers(deliver, frames):
    clip = noise((5, 4, 6))
    with open_reader(deliver(y4m(clip)), ReadOptions(frames=frames)) as source:
        assert source.many_frames and source.frame_count in (5, None)
        found = {plane.metadata.frame: plane.read().pixels[0] for plane in source}
    assert list(found) == list(range(5))[frames]
    np.testing.assert_array_equal(list(found.values()), clip[frames])


def test_a_selection_of_no_frame_is_an_error(deliver):
    assert not frames_before_error(deliver(y4m(noise((2, 4, 6)))), "frames 2: select none", frames=slice(2, None))


@pytest.mark.parametrize(
    ("name", "stored_type", "depth", "shift", "sampling"),
    [
        ("yuv420p", "u1", 8, 0, "420"),
        ("YUV422P", "u1", 8, 0, "422"),
        ("yuv444p12le", "<u2", 12, 0, "444"),
        ("yuv420p10", "<u2", 10, 0, "420"),
        ("yuv422p10be", ">u2", 10, 0, "422"),
        ("nv12", "u1", 8, 0, "420"),
        ("nv16", "u1", 8, 0, "422"),
        ("p010", "<u2", 10, 6, "420"),
        ("p210be", ">u2", 10, 6, "422"),
        ("p016le", "<u2", 16, 0, "420"),
        ("gray", "u1", 8, 0, "mono"),
        ("gray16be", ">u2", 16, 0, "mono"),
    ],
)
def test_raw_layouts(deliver, name, stored_type, depth, shift, sampling):
    clip = noise((3, 13, 17), 2**depth)
    data = np.pad(clip.reshape(3, -1) << shift, [(0, 0), (0, OTHER_SAMPLES[sampling])]).astype(stored_type).tobytes()
    frames = list(tg.read_frames(deliver(data), raw=f"17x13:{name}"))
    np.testing.assert_array_equal([each.pixels for each in frames], clip, strict=True)
    assert frames[0].full_scale == (2**depth if depth < 16 else None)


def test_raw_samples_that_look_like_a_signature(deliver):
    assert_luma(tg.read_luma(deliver(b"\xff\xd8\xff\xe0"), raw="4x1:gray"), [[255, 216, 255, 224]])


def test_raw_samples_too_deep_for_their_layout(deliver):
    with pytest.raises(tg.InputError, match=r"65535, above .*1023"):
        tg.read_luma(deliver(b"\xff" * 12), raw="2x2:yuv420p10le")


def test_a_raw_file_of_no_whole_number_of_frames(tmp_path):
    path = written(tmp_path / "a.yuv", bytes(53))
    assert not frames_before_error(
        path, r"16 bytes of Y \+ 8 .* = 24 bytes, and 53 bytes = 2 x 24 \+ 5", raw="4x4:nv12"
    )
    assert not frames_before_error(path, "--raw")


@pytest.mark.parametrize("text", ["", "4x4", "0x4:gray", "4x-4:gray", "4x4:rgb24", "4x4:gray17", "٤x4:gray", None])
def test_wrong_raw_layouts(text):
    with pytest.raises(ValueError, match=r"raw=.*WIDTHxHEIGHT:FORMAT"):
        parse_raw(text)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((90, 200), ">f8"), ((3, 90, 200), "i2"), ((2, 3, 9, 20), "?"), ((9, 20, 3), "u2"), ((2, 9, 5, 3), "u1")],
)
def test_npy(tmp_path, shape, dtype, order):
    stored = np.asarray(noise(shape, 2 if dtype == "?" else 200, dtype), order=order)
    np.save(tmp_path / "a.npy", stored)
    expected = luma_of(stored) if shape[-1] == 3 else stored
    with open_reader(tmp_path / "a.npy") as source:
        assert source.many_frames == (expected.ndim > 2)
        for stored, frame in zip(source, expected.reshape(-1, *expected.shape[-2:]), strict=True):
            plane = preprocess(stored, tg.Spec())
            assert_luma(plane.read()[0], frame)
            np.testing.assert_array_equal(plane.read((slice(2, len(frame)), slice(1, 4))).pixels[0], frame[2:, 1:4])


def test_a_cut_npy_stack(tmp_path):
    np.save(path := tmp_path / "a.npy", stack := noise((3, 5, 6)))
    np.testing.assert_array_equal(frames_before_error(written(path, path.read_bytes()[:-1]), "2 whole"), stack[:2])


def write_video(path, clip, codec, pixel_format, options=None, **container_options):
    av = pytest.importorskip("av")
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate=25, options=options)
        stream.height, stream.width, stream.pix_fmt = *clip.shape[1:3], pixel_format
        for samples in clip:
            if clip.ndim == 4:
                frame = av.VideoFrame.from_ndarray(samples, "rgb24")
            else:
                frame = av.VideoFrame(stream.width, stream.height, pixel_format)
                for plane in frame.planes:
                    np.frombuffer(plane, np.uint8)[:] = 0
                rows = np.frombuffer(frame.planes[0], clip.dtype).reshape(stream.height, -1)
                rows[:, :: 2 if pixel_format == "yuyv422" else 1][:, : stream.width] = samples
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "depth", "options"),
    [
        ("a.mp4", "libx264", "yuv420p", 8, {"qp": "0"}),
        ("a.ts", "libx264", "yuv420p", 8, {"qp": "0"}),
        ("a.mkv", "ffv1", "yuv422p10le", 10, None),
        ("a.mkv", "ffv1", "gray16le", 16, None),
        ("a.avi", "rawvideo", "yuyv422", 8, None),
        ("a.nut", "rawvideo", "nv12", 8, None),
        ("a.mov", "png", "rgb24", 8, None),
        ("a.mkv", "ffv1", "bgr0", 8, None),
    ],
)
def test_compressed_video_gives_its_stored_y(tmp_path, name, codec, pixel_format, depth, options):
    is_rgb = pixel_format in ("rgb24", "bgr0")
    clip = noise((4, 18, 22, 3) if is_rgb else (4, 18, 22), 2**depth)
    path = write_video(tmp_path / name, clip, codec, pixel_format, options)
    np.testing.assert_array_equal(pixels_of(path), luma_of(clip) if is_rgb else clip)
    luma = tg.read_luma(path)
    assert (luma.pixels.dtype, luma.full_scale) == (clip.dtype, 2**depth if depth < 16 else None)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_cut_compressed_video_gives_its_whole_frames(tmp_path, name):
    clip = noise((1, 48, 64), 200) + noise((20, 48, 64), 30)
    options = {"qp": "10", "x264-params": "bframes=3:b-adapt=0:scenecut=0"}
    index_first = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = write_video(tmp_path / name, clip, "libx264", "yuv420p", options, **index_first)
    whole, data = pixels_of(path), path.read_bytes()
    for size in range(len(data) // 2, len(data) * 9 // 10, len(data) // 31):
        frames = frames_before_error(written(path, data[: size | 1]), "cut short")
        assert 3 < len(frames) < 20
        np.testing.assert_array_equal(frames, whole[: len(frames)])


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(tg.InputError, match=r'pip install "\.\[video\]"'):
        tg.read_luma(written(tmp_path / "a.mp4", b"\0\0\0\x10ftypisom\0\0\0\0"))


@pytest.mark.parametrize("width", [6, 7])
@pytest.mark.parametrize("name", ["uyvy422", "yuyv422", "yvyu422"])
def test_packed_raw_video_as_ffmpeg_packs_it(deliver, name, width):
    av = pytest.importorskip("av")
    clip, codec, data = noise((2, 5, width), 256), av.CodecContext.create("rawvideo", "w"), b""
    codec.width, codec.height, codec.pix_fmt = width, 5, name
    for luma in clip:
        frame = av.VideoFrame.from_ndarray(np.stack([luma, ~luma, ~luma]), "yuv444p").reformat(format=name)
        data += b"".join(map(bytes, codec.encode(frame)))
    np.testing.assert_array_equal(pixels_of(deliver(data), raw=f"{width}x5:{name}"), clip)
