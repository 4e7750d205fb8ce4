"""The contact sheet."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import texturegpu as tg
from texturegpu import preview
from texturegpu.batch.store_maps import save_stored_preview
from texturegpu.batch.streaming import Stream
from texturegpu.io.formats import open_source
from texturegpu.io.store.reading import is_own_output
from texturegpu.maps import header_of, save_maps
from texturegpu.quantize import Quantizer
from texturegpu.spec.bands import band_names

pytestmark = pytest.mark.filterwarnings("error")


def made_up_maps(shape=(20, 30), **settings):
    spec = tg.Spec(**{"features": "contrast,orientation", **settings})
    names = list(band_names(spec, 32))
    array = np.random.default_rng(0).random((len(names), *shape), np.float32)
    return tg.Maps(array, names, spec, (Quantizer(32, 0, 256),))


def save_preview(path, maps, image=None):
    thinned = None if image is None else preview.thinned_image([(image, None)], image.shape)
    preview.save_preview(path, maps.array, header_of(maps), thinned)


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
    figure = preview.contact_sheet(maps.array, header_of(maps), title="$\\nosuch{$ é\x1b[2J 石\udc80.png")
    figure.canvas.draw()
    assert figure.texts[0].get_text() == "$\\nosuch{$ é\\x1b[2J \\u77f3\\udc80.png"


def test_threads_draw_the_same_sheet(tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda path: save_preview(path, made_up_maps()), paths))
    assert len({path.read_bytes() for path in paths}) == 1


def test_stored_maps_give_the_sheet_of_those_in_memory(tmp_path):
    maps = made_up_maps((1101, 1000), features="contrast")
    np.save(tmp_path / "image.npy", maps.array[0])
    save_preview(tmp_path / "whole.png", maps, maps.array[0])
    with open_source(tmp_path / "image.npy") as source:
        stream = Stream(next(iter(source)), budget=10**7)
        save_stored_preview(save_maps(maps, tmp_path / "streamed.tif"), stream)
    assert (tmp_path / "streamed.png").read_bytes() == (tmp_path / "whole.png").read_bytes()
