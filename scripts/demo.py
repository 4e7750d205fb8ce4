"""Install texturegpu in .venv, and write the maps of samples/*.png to out/. Arguments go to `texturegpu run`."""

import sys

from environment import ROOT, run_in

pictures = sorted(f"samples/{path.name}" for path in ROOT.glob("samples/*.png"))
sys.exit(run_in(".venv", [], "texturegpu", ["run", *pictures, "--out", "out", "--preview", *sys.argv[1:]]))
