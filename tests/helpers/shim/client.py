"""Starts the sanitized worker, and turns its death into a failure that carries the sanitizer's report."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from texturegpu.backends.cuda.tuning import DEFAULT, Limits

# An H100's blocks on a card of two multiprocessors, so that small images still take several strips.
LIMITS = Limits((9, 0), 2, 1024, 227 * 1024, 228 * 1024, 2**33)


class KernelFault(AssertionError):
    pass


class Reply(NamedTuple):
    result: Any
    kernels: set
    warnings: list


def sanitizer_library():
    """None where g++ or its AddressSanitizer is missing."""
    if sys.platform != "linux" or not shutil.which("g++"):
        return None
    path = Path(subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip())
    return path if path.is_absolute() else None


class Shim:
    def __init__(self):
        self._process = None

    def _start(self):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        settings = {
            "LD_PRELOAD": f"{sanitizer_library()} libstdc++.so.6",
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-m", "shim.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=Path(__file__).parents[1],
            env=os.environ | settings,
        )

    def run(self, spec, image, mask=None, *, method="maps", tuning=DEFAULT, planted=("", ""), set_up=int):
        """`set_up` is called in the worker first. For a table, `image` is (pixels, labels)."""
        if self._process is None:
            self._start()
        try:
            pickle.dump((method, spec, image, mask, LIMITS, tuning, planted, set_up), self._process.stdin)
            self._process.stdin.flush()
            return Reply(*pickle.load(self._process.stdout))
        except (EOFError, BrokenPipeError):
            raise KernelFault(self.close()) from None

    def close(self):
        """Gives what the worker printed."""
        if self._process is None:
            return ""
        self._process.communicate()
        self._process = None
        with self._log:
            self._log.seek(0)
            return self._log.read().decode(errors="replace")
