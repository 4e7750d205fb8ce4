"""Install texturegpu in .venv, and write the maps of samples/ to out/. Arguments go to `texturegpu run`."""

import sys

from environment import run_in

sys.exit(run_in(".venv", [], "texturegpu", ["run", "samples", "--out", "out", "--preview", *sys.argv[1:]]))
