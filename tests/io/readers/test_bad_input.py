"""What counts as an input, the limits, and the errors."""

import os
import pickle
import struct
import subprocess
import sys
import tracemalloc
import zlib
from io import BytesIO

import numpy as np
import pytest
from made_files import noise, png, png_file, tiff, written
from PIL import Image

import texturegpu as tg
from texturegpu.readers import is_image, open_reader
from texturegpu.readers.options import ReadOptions, parse_raw


def lying_files(side):
    npy = BytesIO()
    np.lib.format.write_array_header_1_0(npy, {"descr": "|u1", "fortran_order": False, "shape": (side, side)})
    jpeg, short_side = BytesIO(), struct.pack(">H", min(side, 65000))
    Image.new("L", (17, 17)).save(jpeg, "JPEG")
    shape, packed = (side, side), zlib.compress(bytes(999))
    return {
        "png": png_file(shape, 8, 0, (b"IDAT", packed)),
        "tif": tiff(shape, bytes(64)),
        "strips.tif": tiff(shape, bytes(64), {278: [1]}),
        "deflate.tif": tiff(shape, packed, {259: [8]}),
        "lzw.tif": tiff(shape, packed, {259: [5]}),
        "tile.tif": tiff(shape, packed, {259: [8], 322: [side], 323: [side], 324: [8], 325: [len(packed)]}),
        "empty-strip.tif": tiff(shape, b""),
        "pgm": b"P5 %d %d 255\n" % shape + bytes(64),
        "text.pgm": b"P2 %d %d 255\n1 2 3" % shape,
        "npy": npy.getvalue() + bytes(64),
        "y4m": b"YUV4MPEG2 W%d H%d\nFRAME\n" % shape + bytes(64),
        "bmp": b"BM" + struct.pack("<I4xIIiiHH24x", 0, 54, 40, side, side, 1, 24) + bytes(64),
        "jpg": jpeg.getvalue().replace(b"\0\x11\0\x11", short_side * 2),
        "gif": b"GIF89a" + short_side[::-1] * 2 + b"\0\0\0,\0\0\0\0\1\0\1\0\0\2\2\x44\1\0;",
        "endless.y4m": b"YUV4MPEG2 W2 H2 X" + b"x" * 10**6,
        "endless.pgm": b"P5 #" + b"x" * 10**6,
    }


@pytest.mark.parametrize("side", [30_000, 10**6])
@pytest.mark.parametrize("name", lying_files(1))
def test_a_lying_header_is_refused_before_any_plane_in_little_memory(tmp_path, name, side):
    path = written(tmp_path / f"a.{name}", lying_files(side)[name])
    for _ in range(2):  # the first round imports the reader
        tracemalloc.start()
        with pytest.raises(tg.InputError, match=f"a.{name}: "), open_reader(path) as source:
            next(iter(source))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**20


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    trap = MakesFolder(str(tmp_path / "unpickled"))
    np.save(tmp_path / "objects.npy", np.array([[trap]]), allow_pickle=True)
    for path in tmp_path / "objects.npy", written(tmp_path / "pickle.npy", pickle.dumps(trap)):
        with pytest.raises(tg.InputError, match=path.name):
            tg.read_luma(path)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("picture.txt", png(noise((2, 2)), 8, 0), True),
        ("EMPTY.PNG", b"", True),
        ("damaged.jpg", b"<html>", True),
        ("clip.yuv", bytes(6), True),
        ("notes.txt", b"P1 is the first sample", False),
        ("cars.txt", b"BMW, Fiat and other makers", False),
        ("code.ts", b"Game.start();" * 50, False),
        ("Thumbs.db", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), False),
        ("song.m4a", b"\0\0\0\x10ftypM4A \0\0\0\0", False),
        ("scene.tif.ovr", tiff((1, 1), b"\0\0"), False),
        ("empty", b"", False),
    ],
)
def test_what_counts_as_an_image(tmp_path, name, data, expected):
    assert is_image(written(tmp_path / name, data)) == expected


def test_raw_names_count_only_with_a_layout(tmp_path):
    path, options = written(tmp_path / "a.raw", bytes(4)), ReadOptions(raw=parse_raw("2x2:gray"))
    assert is_image(path, options) and not is_image(path)
    assert not is_image(written(tmp_path / "notes.txt", b"four"), options)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipes_and_folders_are_not_images(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    (tmp_path / "folder.png").mkdir()
    assert not any(map(is_image, tmp_path.iterdir()))


def test_errors_name_the_file_and_the_cause(tmp_path):
    causes = {
        tmp_path / "absent.png": "no such file",
        tmp_path: "it is a folder",
        written(tmp_path / "empty.png", b""): "the file is empty",
        written(tmp_path / "text.png", b"hello"): "its content is not an image",
        written(tmp_path / "a.heic", b"\0\0\0\x10ftypheic\0\0\0\0"): "HEIF is not supported",
    }
    for path, cause in causes.items():
        with pytest.raises(tg.InputError) as caught:
            tg.read_luma(path)
        assert str(pickle.loads(pickle.dumps(caught.value))).startswith(f"{path}: {cause}")
    with pytest.raises(FileNotFoundError):
        tg.read_luma(tmp_path / "absent.png")


def test_a_file_that_shrinks_while_it_is_open(tmp_path):
    path = written(tmp_path / "a.pgm", b"P5 9 9 255\n" + bytes(81))
    with open_reader(path) as source, pytest.raises(tg.InputError, match="truncated"):
        (plane,) = source
        os.truncate(path, 50)
        plane.read()


@pytest.mark.parametrize(
    "arguments", [{"band": 0}, {"band": "1"}, {"band": True}, {"frames": 3}, {"frames": slice(0, 9, 0)}, {"luma": "y"}]
)
def test_wrong_arguments_are_refused_at_the_call(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))}=.* is not allowed"):
        tg.read_frames("a.png", **arguments)


def test_everyday_formats_need_no_imagecodecs(tmp_path):
    for name in "a.jpg", "a.bmp", "a.tif", "a.ppm":
        Image.new("RGB", (9, 8), (77, 77, 77)).save(tmp_path / name)
    script = "import sys; sys.modules['imagecodecs'] = None; import texturegpu as tg\n"
    script += "print(*(tg.read_luma(path).pixels.mean() for path in sys.argv[1:]))"
    result = subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()], capture_output=True, text=True)
    assert (result.stdout.split(), result.stderr) == (["77.0"] * 4, "")
