"""Plan, texture_maps and Maps, as a caller meets them."""

import inspect
import json
import multiprocessing
import pickle
import pydoc
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import texturegpu as tg
from texturegpu import plan as plan_module

IMAGE = np.random.default_rng(0).integers(0, 256, (21, 26), np.uint8)


def test_import_loads_no_heavy_library():
    heavy = "cupy", "numba", "matplotlib", "torch", "dask", "xarray", "skimage"
    script = (
        "import sys, texturegpu as tg\n"
        "for name in tg.__all__: getattr(tg, name)\n"
        f"print([name for name in {heavy} if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_a_plain_batch_and_its_workers_start_without_scipy():
    script = "import sys, texturegpu.batch.chunks; print({'scipy', 'rasterio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_plan_tells_its_spec_and_back_end(backend):
    plan = tg.Plan(tg.Spec(window=5), backend.upper())
    assert (plan.spec, plan.backend) == (tg.Spec(window=5), backend)
    assert repr(plan) == f"Plan(Spec(window=(5, 5)), backend='{backend}')"
    assert tg.Plan().spec == tg.Spec()
    assert tg.Plan().backend in ("cpu", "cuda")


def test_plan_and_maps_survive_pickling(fast_backend):
    plan = tg.Plan(backend=fast_backend, threads=1)
    maps = plan(IMAGE)
    copy = pickle.loads(pickle.dumps(plan))
    assert (copy.spec, copy.backend) == (plan.spec, fast_backend)
    assert_array_equal(copy(IMAGE).array, maps.array)
    assert_array_equal(pickle.loads(pickle.dumps(maps))["asm"], maps["asm"])


def test_numpy_takes_maps_for_their_array():
    maps = tg.texture_maps(IMAGE, backend="cpu")
    assert np.asarray(maps) is maps.array
    assert not np.shares_memory(np.array(maps), maps.array)


def test_plan_runs_in_another_process():
    plan = tg.Plan(backend="cpu")
    expected = plan(IMAGE).array
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_array_equal(pool.submit(plan, IMAGE).result().array, expected)


def test_repeated_calls_prepare_once(monkeypatch):
    opened, engine = [], plan_module.Engine
    monkeypatch.setattr(plan_module, "Engine", lambda *arguments: opened.append(arguments) or engine(*arguments))
    for window in 7, (7, 7), [7, 7]:
        tg.texture_maps(IMAGE, window=window, value_range=(1, 254.5), backend="cpu")
    assert len(opened) == 1


def test_a_later_call_leaves_a_result_alone(fast_backend):
    first = tg.texture_maps(IMAGE, backend=fast_backend)
    kept = first.array.copy()
    tg.texture_maps(IMAGE[::-1], backend=fast_backend)
    assert_array_equal(first.array, kept)


def test_out_takes_an_array_or_earlier_maps(fast_backend):
    plan = tg.Plan(backend=fast_backend)
    out = np.zeros((8, *IMAGE.shape), np.float32)
    maps = plan(IMAGE, out=out)
    assert maps.array is out
    assert_array_equal(out, plan(IMAGE).array)
    assert plan(IMAGE[::-1], out=maps).array is out
    assert_array_equal(out, plan(IMAGE[::-1]).array)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": "opencl"}, "backend='opencl'.*cuda"),
        ({"backend": ["cpu"]}, r"backend=\['cpu'\]"),
        ({"threads": 0}, "threads=0"),
        ({"device": [0]}, r"device=\[0\]"),
        ({"widow": 5}, "did you mean 'window'"),
        ({"image": "brick.png"}, "brick.png: no such file"),
        ({"image": [[1, 2], [3]]}, "image="),
        ({"image": None}, "image"),
        ({"image": np.zeros((9, 9, 3))}, "to_luma"),
        ({"mask": [[True]]}, "mask of shape"),
        ({"out": np.zeros((8, *IMAGE.shape)).tolist()}, "out="),
        ({"out": np.ma.zeros((8, *IMAGE.shape), np.float32)}, "out="),
        ({"out": np.zeros((8, *IMAGE.shape))}, "out of type float64"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        tg.texture_maps(**{"image": IMAGE, **arguments})


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(tg.TextureWarning, match="one level") as caught:
        tg.texture_maps(IMAGE % 4)
        tg.Plan()(IMAGE % 4)
    assert [each.filename for each in caught] == [__file__] * 2


def test_repr_gives_shape_bands_range_and_spec():
    assert repr(tg.texture_maps(IMAGE, step=2)) == (
        "<Maps: numpy float32 (8, 10, 13)\n"
        "  bands: contrast, dissimilarity, homogeneity, asm, entropy, mean, variance, correlation\n"
        "  value_range: (0, 256)\n"
        "  spec: Spec(step=(2, 2))>"
    )
    assert "one for each plane" in repr(tg.texture_maps(np.float32([IMAGE, IMAGE]), levels_per="image"))


def test_maps_iterate_over_their_names():
    maps = tg.texture_maps(IMAGE)
    assert list(maps) == maps.names
    assert "asm" in maps and "imc1" not in maps
    with pytest.raises(KeyError, match="did you mean 'entropy'"):
        maps["entorpy"]


@pytest.mark.parametrize("name", ["maps.tif", "maps.npy"])
def test_saved_maps_read_back(tmp_path, name):
    maps = tg.texture_maps(IMAGE, value_range="minmax")
    stored = tg.read_maps(maps.save(str(tmp_path / name)))
    assert (stored.names, stored.spec, stored.value_range) == (maps.names, maps.spec, (IMAGE.min(), IMAGE.max()))
    assert_array_equal(stored.array, maps.array)


def test_plot_shows_the_image_and_each_band():
    figure = tg.texture_maps(IMAGE).plot(IMAGE.tolist())
    assert sum(len(axes.images) for axes in figure.axes) >= 9
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_to_xarray_names_the_bands():
    maps = tg.texture_maps(np.stack([IMAGE, IMAGE[::-1]]))
    labelled = maps.to_xarray()
    assert labelled.dims == ("dim_0", "band", "y", "x")
    assert_array_equal(labelled.sel(band="entropy"), maps["entropy"])
    assert tg.Spec.from_dict(json.loads(labelled.attrs["spec"])) == maps.spec
    assert labelled.attrs["value_range"] == [0, 256]


def test_a_missing_extra_is_named_with_its_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    np.save(tmp_path / "a.npy", IMAGE)
    with pytest.raises(Exception, match=r'dask extra.*pip install "\.\[dask\]"'):
        tg.batch.run(tmp_path / "a.npy", tmp_path / "out", scheduler="127.0.0.1:8786")


def test_help_shows_the_settings_and_no_private_field():
    assert list(inspect.signature(tg.Spec).parameters) == list(tg.Spec().to_dict())
    assert "window: int | collections.abc.Sequence[int] | None = (7, 7)" in pydoc.render_doc(
        tg.Spec, renderer=pydoc.plaintext
    )
    for kind in tg.Luma, tg.Maps, tg.Geometry:
        assert not [name for name in inspect.signature(kind).parameters if name.startswith("_")]
