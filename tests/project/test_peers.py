"""benchmarks/peers.py runs, and reports what it timed."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "benchmarks/peers.py"


def test_a_row_holds_both_rates_and_their_ratio():
    flags = ["--peers", "skimage", "--windows", "61", "--side", "64", "--repeats", "2", "--json"]
    (row,) = json.loads(subprocess.check_output([sys.executable, SCRIPT, *flags]))
    assert (row["peer"], row["backend"], row["window"], row["levels"]) == ("skimage", "cpu", 61, 32)
    theirs, ours = row["peer_mpx_s"], row["texturegpu_mpx_s"]
    assert 0 < theirs["least"] <= theirs["median"] <= theirs["greatest"]
    assert row["ratio"] == ours["median"] / theirs["median"]
