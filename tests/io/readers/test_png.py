import struct
import zlib

import numpy as np
import pytest
from made_files import assert_luma, frames_before_error, luma_of, noise, png, png_data, png_file, written

import texturegpu as tg

CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}
KINDS = [(0, 1), (0, 2), (0, 4), *((colour, depth) for colour in CHANNELS for depth in (8, 16))]


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (13, 19)])
@pytest.mark.parametrize(("colour", "depth"), KINDS)
def test_samples_keep_their_depth_and_transparency(tmp_path, colour, depth, shape, interlaced):
    samples, chunks = noise((*shape, CHANNELS[colour]), 2**depth), []
    if colour in (4, 6):
        samples[..., -1] = noise(shape, 3)  # an alpha of 1 in 65535 is not fully transparent
        valid = samples[..., -1] > 0
    else:
        samples[-1, :, 0] = samples[0, 0, 0]  # one channel alone does not match the colour key
        chunks, valid = [(b"tRNS", samples[0, 0].astype(">u2").tobytes())], (samples != samples[0, 0]).any(axis=-1)
    luma = tg.read_luma(written(tmp_path / "a.png", png(samples, depth, colour, *chunks, interlaced=interlaced)))
    assert_luma(luma, luma_of(samples) if colour in (2, 6) else samples[..., 0], valid)
    assert (luma.pixels.dtype, luma.full_scale) == (samples.dtype, 2**depth if depth < 16 else None)


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
def test_palettes_are_looked_up(tmp_path, depth):
    indices, palette = noise((9, 11), 2**depth), noise((2**depth, 3), seed=1)
    data = png(indices, depth, 3, (b"PLTE", palette.tobytes()), (b"tRNS", b"\x80\0"))
    luma = tg.read_luma(written(tmp_path / "a.png", data))
    assert_luma(luma, luma_of(palette[indices]), indices != 1)
    assert luma.full_scale == 256


def test_band_and_weights(tmp_path):
    rgb = noise((5, 6, 3))
    path = written(tmp_path / "a.png", png(rgb, 8, 2))
    assert_luma(tg.read_luma(path, band=2), rgb[..., 1])
    assert_luma(tg.read_luma(path, luma="bt709"), (rgb.astype(int) @ [2126, 7152, 722] + 5000) // 10000)
    with pytest.raises(tg.InputError, match=r"band=4.*3 bands"):
        tg.read_luma(path, band=4)


@pytest.mark.parametrize(("colour", "chunks"), [(0, []), (3, [(b"PLTE", bytes(768))])])
def test_data_that_ends_early_is_not_padded(tmp_path, colour, chunks):
    data = png_file((9, 8), 8, colour, *chunks, (b"IDAT", png_data(noise((8, 8)), 8)))
    with pytest.raises(tg.InputError, match="truncated"):
        tg.read_luma(written(tmp_path / "a.png", data))


def test_a_changed_byte_is_found(tmp_path):
    data = bytearray(png(noise((8, 8)), 8, 0))
    data[60] ^= 1
    with pytest.raises(tg.InputError, match=r"incorrect data check|CRC error"):
        tg.read_luma(written(tmp_path / "a.png", data))


def test_an_orientation_after_the_pixels_is_applied(tmp_path):
    stored, exif = noise((2, 3)), b"MM\0*" + struct.pack(">IHHHIH6x", 8, 1, 274, 3, 1, 8)
    data = png_file(stored.shape, 8, 0, (b"IDAT", png_data(stored, 8)), (b"eXIf", exif))
    assert_luma(tg.read_luma(written(tmp_path / "a.png", data)), np.rot90(stored))


def test_an_image_past_pillows_limit_is_read(tmp_path):
    side, packer = 13_500, zlib.compressobj(1)
    data = b"".join(packer.compress(b"\0\x80" + bytes(side // 8)) for _ in range(side)) + packer.flush()
    pixels = tg.read_luma(written(tmp_path / "a.png", png_file((side, side), 1, 0, (b"IDAT", data)))).pixels
    assert pixels.shape == (side, side) and pixels[:, 0].all() and np.count_nonzero(pixels) == side


def animation(*frames, stand_in=None):
    """16-bit gray and alpha, 1 x 3, from (pixels, left, disposal, blend)."""
    chunks = [(b"acTL", struct.pack(">2I", len(frames), 0)), *([(b"IDAT", stand_in)] if stand_in else [])]
    for pixels, left, disposal, blend in frames:
        data, is_first = png_data(np.array([pixels]), 16), len(chunks) == 1
        chunks.append((b"fcTL", struct.pack(">5I2H2B", 0, len(pixels), 1, left, 0, 1, 1, disposal, blend)))
        chunks.append((b"IDAT", data) if is_first else (b"fdAT", bytes(4) + data))
    return png_file((1, 3), 16, 4, *chunks)


@pytest.mark.parametrize("stand_in", [None, png_data(np.ones((1, 3, 2)), 16)])
def test_animation_frames_are_composed(tmp_path, stand_in):
    data = animation(
        ([(1000, 65535)] * 3, 0, 0, 0),
        ([(6000, 13107), (9, 0)], 1, 2, 1),  # a fifth opaque, blended, and then taken back
        ([(7, 65535)], 0, 1, 0),  # cleared afterwards
        ([(8, 65535)], 2, 0, 0),
        stand_in=stand_in,
    )
    frames = list(tg.read_frames(written(tmp_path / "a.png", data)))
    assert [each.pixels[0].tolist() for each in frames] == [
        [1000] * 3,
        [1000, 2000, 1000],
        [7, 1000, 1000],
        [0, 1000, 8],
    ]
    assert frames[2].valid is None and frames[3].valid.tolist() == [[False, True, True]]
    assert len(frames_before_error(written(tmp_path / "cut.png", data[:-20]), "truncated")) == 3


def test_gray_frames_with_a_transparent_colour(tmp_path):
    """apngasm writes gray so: what has not changed is transparent, and is blended."""
    control = struct.pack(">4I2HB", 2, 1, 0, 0, 1, 1, 0)
    chunks = [(b"acTL", struct.pack(">2I", 2, 0)), (b"tRNS", b"\0\x09")]
    chunks += [(b"fcTL", bytes(4) + control + b"\0"), (b"IDAT", png_data(np.array([[1, 2]]), 8))]
    chunks += [(b"fcTL", b"\0\0\0\1" + control + b"\1"), (b"fdAT", b"\0\0\0\2" + png_data(np.array([[9, 3]]), 8))]
    first, second = tg.read_frames(written(tmp_path / "a.png", png_file((1, 2), 8, 0, *chunks)))
    assert_luma(first, [[1, 2]])
    assert_luma(second, [[1, 3]])
