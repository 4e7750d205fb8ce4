"""What the release of format version 1 stored and pickled still opens, and a run goes on from its outputs."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from command_line import call, contents

import texturegpu as tg
from texturegpu.checks.verify import check_maps
from texturegpu.cli.flags import SpecFlags

RELEASED = Path(__file__).parents[1] / "released"
PIXELS = (np.arange(6 * 7).reshape(6, 7) ** 2 % 251).astype(np.uint8)
CONFIGURED = {"window": (3, 5), "levels": 8, "value_range": (0, 256), "offsets": [(0, 1), (-1, 1)], "border": "fill"}
PICKLED = tg.Spec(features=["contrast", "orientation"], windows=[3, 5], levels=4, quantize="equal")
pytestmark = pytest.mark.filterwarnings("error::texturegpu.errors.TextureWarning")


@pytest.fixture(params=["tif", "zstd", "npy"])
def kind(request):
    if request.param == "zstd":
        pytest.importorskip("imagecodecs")
    return request.param


def unpickled(name):
    return pickle.loads((RELEASED / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ["picture", "scene", "clip/000001"])
def test_maps_and_their_config(kind, name):
    maps = tg.read_maps(RELEASED / kind / f"{name}.texture.{'npy' if kind == 'npy' else 'tif'}")
    assert (maps.names, maps.value_range, maps.spec.fill_value) == (["contrast", "entropy"], (0, 256), -1)
    assert all(np.array_equal(getattr(maps.spec, setting), value) for setting, value in CONFIGURED.items())
    assert maps.spec == SpecFlags(config=str(RELEASED / "config.toml")).spec()
    assert check_maps(maps, PIXELS, PIXELS != 0 if name == "scene" else None).passed


def test_a_run_resumes(kind, tmp_path):
    shutil.copytree(RELEASED / kind, out := tmp_path / "out")
    for file in out.glob("clip/000001.*"):
        file.unlink()
    flags = {"tif": [], "zstd": ["--compress", "zstd"], "npy": ["--format", "npy"]}[kind]
    before = contents(out)
    said = call("run", RELEASED / "in", "--out", out, "--config", RELEASED / "config.toml", *flags)
    assert "1 done, 3 skipped, 0 failed" in said
    assert before.items() < contents(out).items()


def test_pickles(tmp_path):
    spec, plan, luma, maps = map(unpickled, ["spec", "plan", "luma", "maps"])
    assert spec == plan.spec == maps.spec == PICKLED
    assert plan.backend == "cpu"
    for each in maps, plan(luma), tg.read_maps(maps.save(tmp_path / "a.tif")):
        assert check_maps(each, PIXELS, PIXELS != 0).passed
        assert each["orientation"].shape == (2, 6, 7)
        assert each._georeference.pixel_scale == (30, 30, 0)


def test_pickled_maps_of_a_data_array():
    pytest.importorskip("xarray")
    assert unpickled("labelled").to_xarray().dims == ("band", "lat", "lon")
