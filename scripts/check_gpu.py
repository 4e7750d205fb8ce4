"""Check texturegpu on this machine's card: the GPU tests, then each tool of NVIDIA's compute-sanitizer.

Run it with the Python of an environment that has the test extra, such as the .venv-test that test.py makes.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from texturegpu.backends.cuda import card

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")

if problem := card.problem():
    sys.exit(str(problem))
if not shutil.which("compute-sanitizer"):
    sys.exit("compute-sanitizer is not on the PATH; it comes with the CUDA Toolkit")

tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--numprocesses=auto", "--maxprocesses=8", *sys.argv[1:]]
statuses = {"tests": subprocess.call(tests, cwd=ROOT)}
every_kernel = [sys.executable, "tests/helpers/kernel_families.py"]
# racecheck warns of a kernel of CuPy's own, behind `flatnonzero`. initcheck must see that kernel's writes.
left_out = {"racecheck": ["--kernel-name-exclude", "kns=cupy_nonzero"]}
sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--tool"]
runs = {tool: subprocess.Popen([*sanitizer, tool, *left_out.get(tool, []), *every_kernel], cwd=ROOT) for tool in TOOLS}
statuses |= {tool: run.wait() for tool, run in runs.items()}
for name, status in statuses.items():
    print(f"{name}: {'FAILED' if status else 'clean'}")
sys.exit(any(statuses.values()))
