"""The CPU kernels' cache on disk."""

import shutil
import subprocess
import sys
from pathlib import Path

import texturegpu

HELPER = "from .compiling import inline\n@inline\ndef helper():\n    return {}\n"
CALLER = "from .compiling import kernel\nfrom .helper import helper\n@kernel\ndef answer():\n    return helper()\n"
SCRIPT = "from cpu.caller import answer; print(answer(), sum(answer.stats.cache_hits.values()))"


def test_an_edited_helper_is_compiled_again(tmp_path):
    (folder := tmp_path / "cpu").mkdir()
    shutil.copy(Path(texturegpu.__file__).parent / "backends/cpu/compiling.py", folder)
    (folder / "caller.py").write_text(CALLER)
    said = []
    for value in 1, 1, 20:
        (folder / "helper.py").write_text(HELPER.format(value))
        said.append(subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True).strip())
    assert said == ["1 0", "1 1", "20 0"]
