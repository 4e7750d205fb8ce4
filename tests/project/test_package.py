"""The wheel works away from the checkout, and the README's set-up picks the right extra."""

import os
import runpy
import shutil
import site
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest

import texturegpu as tg
from texturegpu.backends.cuda.driver import Card, Driver

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def new_environment(folder):
    """The scripts folder of a new environment, which borrows this one's dependencies so as to need no network."""
    venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    scripts = folder / ("Scripts" if os.name == "nt" else "bin")
    packages = run(scripts / "python", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))", cwd=folder)
    borrowed = [*site.getsitepackages(), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    Path(packages, "borrowed.pth").write_text("\n".join(borrowed))
    return scripts


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    run(
        sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT, cwd=tmp_path
    )  # by way of the sdist
    (wheel,) = tmp_path.glob("*.whl")
    kernels = {
        f"texturegpu/backends/cuda/kernels/{path.name}" for path in ROOT.glob("texturegpu/backends/cuda/kernels/*.cu*")
    }
    presets = {f"texturegpu/presets/{path.name}" for path in ROOT.glob("configs/*.toml")}
    with zipfile.ZipFile(wheel) as archive:
        assert kernels and presets and {*kernels, *presets, "texturegpu/py.typed"} <= set(archive.namelist())

    scripts = new_environment(tmp_path / "env")
    run(
        scripts / "python", "-m", "pip", "install", "--no-index", "--no-deps", "--ignore-installed", wheel, cwd=tmp_path
    )
    assert (
        tmp_path
        in Path(run(scripts / "python", "-c", "import texturegpu as t; print(t.__file__)", cwd=tmp_path)).parents
    )
    assert tg.__version__ in run(scripts / "python", "-m", "texturegpu", "--version", cwd=tmp_path)

    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    run(scripts / "texturegpu", "run", "samples", "--out", "out", "--config", "default", cwd=tmp_path)
    assert len(list(tmp_path.glob("out/*.texture.tif"))) == 4
    stored = tg.read_maps(tmp_path / "out/brick.texture.tif")
    np.testing.assert_array_equal(stored.array, tg.texture_maps(tg.read_luma(ROOT / "samples/brick.png")).array)


@pytest.mark.parametrize(
    ("driver", "extras"),
    [
        (None, []),
        (Driver((13, 0), ()), []),
        (Driver((13, 0), (Card("H100", (9, 0)),)), ["cuda13"]),
        (Driver((12, 4), (Card("H100", (9, 0)),)), ["cuda12"]),
        (Driver((13, 0), (Card("V100", (7, 0)),)), ["cuda12"]),
        (Driver((11, 4), (Card("K80", (3, 7)),)), []),
    ],
)
def test_set_up_picks_the_extra_that_fits(driver, extras):
    assert runpy.run_path(ROOT / "scripts/environment.py")["cuda_extras"](driver) == extras
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert set(extras) <= project["optional-dependencies"].keys()


def test_set_up_needs_nothing_installed():
    script = "import environment; print(environment.cuda_extras(environment.find_driver()))"
    assert run(sys.executable, "-S", "-c", script, cwd=ROOT / "scripts").startswith("[")
