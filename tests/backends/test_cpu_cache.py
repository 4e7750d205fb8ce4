"""The CPU kernels' cache on disk."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from cases import SAMPLES

import texturegpu

HELPER = "def helper():\n    return {}\n"
CALLER = """
from .compiling import traced
from .helper import helper
@traced
def answer(*, out):
    print("compiled", end=" ")
    out[0] = helper()
"""
SCRIPT = "import numpy; from cpu.caller import answer; answer(out=(out := numpy.zeros(1, int))); print(*out)"


def test_an_edited_helper_and_a_damaged_cache_are_compiled_again(tmp_path):
    folder = shutil.copytree(Path(texturegpu.__file__).parent / "backends/cpu", tmp_path / "cpu")
    (folder / "caller.py").write_text(CALLER)

    def answer(value):
        (folder / "helper.py").write_text(HELPER.format(value))
        settings = os.environ | {"TEXTUREGPU_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=settings, text=True).strip()

    assert [answer(1), answer(20)] == ["compiled 1", "compiled 20"]
    for pattern, size in ("*.nbi", 0), ("*.nbc", 500):
        for file in tmp_path.rglob(pattern):
            file.write_bytes(file.read_bytes()[:size])
        assert answer(20) == "compiled 20"
    assert answer(20) == "20"


def test_the_command_says_once_that_it_is_compiling_and_not_when_it_is_warm(tmp_path):
    script = "from texturegpu.backends import compile_notice as c; c._quiet_seconds = 0\n"
    script += "from texturegpu.cli import main; main()"
    flags = ["run", SAMPLES / "brick.png", "--out", tmp_path, "--backend", "cpu", "--overwrite", "--features", "mean"]
    settings = os.environ | {"TEXTUREGPU_CACHE_DIR": str(tmp_path / "cache")}
    for times in 1, 0:
        run = subprocess.run(
            [sys.executable, "-c", script, *flags], env=settings, capture_output=True, text=True, check=True
        )
        assert run.stderr.count("this happens once") == times
