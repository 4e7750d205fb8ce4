"""The cpu back end in turns with an earlier checkout, whose folder is the argument: its rates, and first runs."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from turns import compare, elsewhere

HERE = Path(__file__).resolve().parents[1]
SIDE = 1024
WORKS = {
    "eight": {},
    "window 3": {"window": 3},
    "window 5": {"window": 5},
    "the six": {"features": ["contrast", "dissimilarity", "homogeneity", "mean", "variance", "correlation"]},
    "merged": {"combine": "merged"},
    "all 28": {"features": "all"},
    "window 15": {"window": 15},
    "window 31": {"window": 31},
    "256 levels": {"levels": 256},
}
# One after another on the same caches, which start empty.
RUNS = {"first run": [], "warm start": [], "first --features all": ["--features", "all"]}
RUNS |= {"a new window": ["--window", "9"], "a new level count": ["--levels", "64"]}


def checked_call(image_path, settings):
    import numpy as np

    import texturegpu as tg

    image, plan = np.load(image_path), tg.Plan(tg.Spec(**settings), "cpu", threads=1)
    out, side = plan(image).array, plan.spec.window[0]
    exact = tg.texture_maps(image[:side], backend="reference", step=side, **settings).array
    np.testing.assert_allclose(out[:, side // 2, side // 2 :: side][:, : exact.shape[2]], exact[:, 0], 1e-4, 1e-4)
    return partial(plan, image, out=out)


def command_seconds(checkout, folder):
    """CPU time of each of `RUNS`."""
    caches = dict.fromkeys(("TEXTUREGPU_CACHE_DIR", "NUMBA_CACHE_DIR"), f"{folder}/cache")
    command = [sys.executable, "-m", "texturegpu", "run", HERE / "samples/brick.png", "--backend", "cpu", "--overwrite"]
    for flags in RUNS.values():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(
            [*command, "--out", folder, *flags], cwd=checkout, env=os.environ | caches, check=True, capture_output=True
        )
        yield sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    import numpy as np

    from texturegpu.checks.bench import processor_name
    from texturegpu.checks.mosaic import mosaic

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    print(f"{processor_name()}; CPU time; medians (least to greatest)")
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := f"{folder}/image.npy", mosaic(SIDE))
        for name, settings in WORKS.items():
            start = partial(elsewhere, sys.executable, "earlier", "checked_call", path, settings)
            with start(PYTHONPATH=str(HERE)) as ours, start(PYTHONPATH=str(options.checkout)) as theirs:
                compare(name, ours, theirs, [SIDE**2 / 1e6] * 2, "Mpx/s", options.repeats)
        checkouts = [HERE, options.checkout] * 3
        turns = np.array([[*command_seconds(each, f"{folder}/{turn}")] for turn, each in enumerate(checkouts)])
        for name, own, other in zip(RUNS, np.median(turns[::2], 0), np.median(turns[1::2], 0), strict=True):
            print(f"{name}: {own:.2f} s against {other:.2f} s")
