"""Draws the rate against the window and against the level count, from what gpu.py --sweep and peers.py --json wrote."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

WINDOW, LEVELS = 7, 32  # where the other of the two is varied
NAMES = {"grass": "GRASS", "itk": "ITK", "skimage": "scikit-image loop", "glcm-cupy": "glcm-cupy (GPU)"}


def read_rates(sweep, peer_files):
    """Mpx/s by tool, and by (window, levels)."""
    rates = defaultdict(dict)
    for row in json.loads(sweep.read_text()):
        rates["texturegpu cuda"][row["window"], row["levels"]] = row["rate"] / 1e6
    for row in (row for path in peer_files for row in json.loads(path.read_text())):
        work = row["window"], row["levels"]
        if row["backend"] == "cpu":
            rates["texturegpu cpu, one thread"].setdefault(work, row["texturegpu_mpx_s"]["median"])
        rates[NAMES[row["peer"]]].setdefault(work, row["peer_mpx_s"]["median"])
    return rates


def draw(rates):
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    by_window, by_levels = figure.subplots(1, 2, sharey=True)
    for tool, found in rates.items():
        style = {"marker": "o", "markersize": 4, "linestyle": "-" if tool.startswith("texturegpu") else "--"}
        windows = sorted((window, rate) for (window, levels), rate in found.items() if levels == LEVELS)
        counts = sorted((levels, rate) for (window, levels), rate in found.items() if window == WINDOW)
        by_window.loglog(*zip(*windows, strict=True), label=tool, **style)
        by_levels.loglog(*zip(*counts, strict=True), **style)
    by_window.set(xlabel=f"window, at {LEVELS} levels", ylabel="Mpx/s")
    by_levels.set(xlabel=f"levels, at window {WINDOW}")
    for axes, ticks in (by_window, (3, 7, 15, 31, 63, 127)), (by_levels, (8, 32, 256, 4096, 65536)):
        axes.minorticks_off()
        axes.set_xticks(ticks, map(str, ticks))
        axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("peers", type=Path, nargs="*")
    parser.add_argument("--out", type=Path, default=Path("docs/rates.png"))
    options = parser.parse_args()
    draw(read_rates(options.sweep, options.peers)).savefig(options.out, dpi=100)
