"""Set-up for demo.py and test.py. It needs only Python's standard library."""

import os
import runpy
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def find_driver():
    """By the file's path, since the package cannot be imported until it is installed."""
    return runpy.run_path(str(ROOT / "texturegpu/backends/cuda/driver.py"))["find_driver"]()


def cuda_extras(driver):
    """The newest cuda extra that this driver and its first card can run, if there is one."""
    versions = driver.fitting_versions(driver.cards[0]) if driver and driver.cards else ()
    return [f"cuda{max(versions)}"] if versions else []


def run_in(folder, extras, module, arguments):
    """Install texturegpu in the virtual environment `folder`, run a module there, and return its exit status."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"texturegpu needs Python 3.11 or newer, and this is {sys.version.split()[0]}")
    python = ROOT / folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not any(python.parent.glob("pip*")):  # also where an earlier try stopped half way
        venv.create(ROOT / folder, with_pip=True, symlinks=os.name != "nt")
    extras = [*extras, *cuda_extras(find_driver())]
    project = f".[{','.join(extras)}]" if extras else "."
    print(f"Installing {project} in {folder}", file=sys.stderr)
    status = subprocess.call([python, "-m", "pip", "install", "--quiet", "--editable", project], cwd=ROOT)
    return status or subprocess.call([python, "-m", module, *arguments], cwd=ROOT)
