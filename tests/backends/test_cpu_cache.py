"""The CPU kernels' cache on disk."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import texturegpu

HELPER = "from .compiling import inline\n@inline\ndef helper():\n    return {}\n"
CALLER = "from .compiling import kernel\nfrom .helper import helper\n@kernel\ndef answer():\n    return helper()\n"
SCRIPT = "from cpu.caller import answer; print(answer(), sum(answer.stats.cache_hits.values()))"


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "cpu").mkdir()
    shutil.copy(Path(texturegpu.__file__).parent / "backends/cpu/compiling.py", folder)
    (folder / "caller.py").write_text(CALLER)
    return folder


def answer_and_hits(folder, value=1):
    (folder / "helper.py").write_text(HELPER.format(value))
    return subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=folder.parent, text=True).strip()


def test_an_edited_helper_and_a_damaged_cache_are_compiled_again(folder):
    assert [answer_and_hits(folder), answer_and_hits(folder, 20)] == ["1 0", "20 0"]
    for pattern, size in ("*.nbi", 0), ("*.nbc", 500):
        for file in folder.rglob(pattern):
            file.write_bytes(file.read_bytes()[:size])
        assert answer_and_hits(folder, 20) == "20 0"
    assert answer_and_hits(folder, 20) == "20 1"
