import numpy as np
import pytest
from made_files import luma_of, noise

import texturegpu as tg

PRIMARIES = np.array([[[255, 0, 0], [0, 255, 0], [0, 0, 255], [0, 0, 250]]], np.uint8)


def test_weights_and_rounding():
    assert tg.to_luma(PRIMARIES).tolist() == [[76, 150, 29, 29]]  # 0.114 · 250 is 28.5
    assert tg.to_luma(PRIMARIES, "bt709").tolist() == [[54, 182, 18, 18]]
    np.testing.assert_allclose(tg.to_luma(PRIMARIES.astype(np.float32)), [[76.245, 149.685, 29.07, 28.5]], rtol=1e-7)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">u2", "i2", "u4", "i4", "u8", "i8"])
def test_gray_keeps_its_value_and_type_at_the_limits(dtype):
    gray = np.array([[np.iinfo(dtype).min, 1, np.iinfo(dtype).max]], dtype)
    np.testing.assert_array_equal(tg.to_luma(np.dstack([gray] * 3).astype(dtype)), gray, strict=True)


def test_batches_with_alpha():
    rgba = noise((2, 300, 200, 4), 2**16)
    np.testing.assert_array_equal(tg.to_luma(rgba), luma_of(rgba))


def test_a_masked_array_keeps_its_mask():
    assert tg.to_luma(np.ma.masked_equal(PRIMARIES, 250)).tolist() == [[76, 150, 29, None]]


def test_a_tensor_stays_a_tensor():
    torch = pytest.importorskip("torch")
    gray = tg.to_luma(torch.from_numpy(PRIMARIES))
    assert gray.dtype == torch.uint8 and gray.tolist() == [[76, 150, 29, 29]]
    assert tg.to_luma(torch.from_numpy(PRIMARIES).float())[0, 3].item() == 28.5


@pytest.mark.gpu
def test_a_cupy_array_stays_on_the_card():
    import cupy

    rgb = noise((40, 50, 3))
    gray = tg.to_luma(cupy.asarray(rgb))
    assert isinstance(gray, cupy.ndarray) and gray.dtype == np.uint8
    np.testing.assert_array_equal(gray.get(), luma_of(rgb))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.zeros((4, 3))], r"shape \(4, 3\)"),
        ([np.zeros((3, 5, 5))], "shape"),
        ([np.zeros((2, 2, 3), complex)], "complex128"),
        ([PRIMARIES, "bt2020"], "luma='bt2020'.*bt601, bt709"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        tg.to_luma(*arguments)
