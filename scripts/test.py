"""Install texturegpu and its test tools in .venv-test, and run the tests. Arguments go to pytest."""

import sys

from environment import run_in

# Each worker makes its own CUDA context and compiles its own code, so more than a few gain nothing.
workers = ["--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]
sys.exit(run_in(".venv-test", ["test"], "pytest", [*workers, *sys.argv[1:]]))
