"""The contact sheet."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from stored_maps import random_maps

import texturegpu as tg
from texturegpu.arrays import Planes
from texturegpu.quantize import Quantizer
from texturegpu.writers import preview
from texturegpu.writers.stored import is_own_output

pytestmark = pytest.mark.filterwarnings("error")


def made_up_maps(shape=(20, 30), **settings):
    spec = tg.Spec(**{"features": "contrast,orientation", **settings})
    return random_maps(spec, Quantizer(32, 0, 256), shape)


def save_preview(path, maps, image=None):
    thinned = None if image is None else preview.thinned_image([Planes(image)], image.shape)
    preview.save_preview(path, maps.array, maps.header, thinned)


def pictures(figure):
    return {axes.get_label(): axes.images[0] for axes in figure.axes if axes.images}


def test_each_panel_has_its_name_values_and_scale():
    maps, pixels = made_up_maps(), np.arange(600).reshape(20, 30)
    maps.array[0, 0, :2] = np.nan, np.inf
    figure = maps.plot(tg.Luma(pixels, pixels >= 30))
    drawn = pictures(figure)
    assert list(drawn) == ["image", "contrast", "orientation"]
    assert drawn.keys() <= {text.get_text() for text in figure.texts}
    assert all(picture.colorbar for picture in drawn.values())
    np.testing.assert_array_equal(drawn["image"].get_array().mask, pixels < 30)
    np.testing.assert_array_equal(drawn["contrast"].get_array().compressed(), maps["contrast"].ravel()[2:])
    assert drawn["contrast"].get_clim() == pytest.approx(np.percentile(maps["contrast"].ravel()[2:], (1, 99)))
    assert drawn["orientation"].get_clim() == (0, 180)


@pytest.mark.parametrize(
    ("shape", "value"),
    [((1, 1), 0), ((1, 70_000), -3e38), ((5000, 2), np.nan), ((0, 4), 0), ((2, 2), [-1.7e308, 1.7e308])],
)
def test_odd_images_give_a_sheet_of_ordinary_size(tmp_path, shape, value):
    maps = made_up_maps(shape, features="cluster_shade")
    maps.array[:] = np.clip(value, -3e38, 3e38)
    save_preview(tmp_path / "a.png", maps, np.full(shape, value))
    with Image.open(tmp_path / "a.png") as sheet:
        assert all(200 < side < 1500 for side in sheet.size)
    assert is_own_output(tmp_path / "a.png")


def test_of_many_bands_some_are_shown_and_the_sheet_says_so():
    figure = made_up_maps(features="all", combine="none").plot()
    assert len(pictures(figure)) == 35
    assert any("35 of 112 bands" in text.get_text() for text in figure.texts)


def test_a_title_stays_text():
    maps = made_up_maps()
    figure = preview.contact_sheet(maps.array, maps.header, title="$\\nosuch{$ é\x1b[2J 石\udc80.png")
    figure.canvas.draw()
    assert figure.texts[0].get_text() == "$\\nosuch{$ é\\x1b[2J \\u77f3\\udc80.png"


def test_threads_draw_the_same_sheet(tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda path: save_preview(path, made_up_maps()), paths))
    assert len({path.read_bytes() for path in paths}) == 1


def test_an_image_in_tiles_gives_the_sheet_of_a_whole_one(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((1101, 1000), np.float32))
    for name, memory in ("whole", "2GB"), ("tiled", "10MB"):
        tg.batch.run(tmp_path / "a.npy", tmp_path / name, features="contrast", preview=True, max_memory=memory)
    assert (tmp_path / "tiled/a.texture.png").read_bytes() == (tmp_path / "whole/a.texture.png").read_bytes()
