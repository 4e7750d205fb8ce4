"""The rate of the cuda back end with the data on the card, through the public Plan, and from NumPy to NumPy.

Each timed result is checked against the reference on sampled windows.
"""

import argparse
import json
from pathlib import Path

import cupy as cp
import cupyx
import numpy as np

import texturegpu as tg
from texturegpu.backends.cuda import card
from texturegpu.checks.mosaic import deepened, mosaic
from texturegpu.checks.timing import by_clock, by_events
from texturegpu.checks.verify import check_maps

SIDE = 4096
SIX = ("contrast", "dissimilarity", "homogeneity", "mean", "variance", "correlation")


def workloads():
    """(name, Spec, image, mask)"""
    random = np.random.default_rng(0)
    image = mosaic(SIDE)
    planes = image.reshape(16, 256, 16, 256).swapaxes(1, 2).reshape(256, 256, 256)
    return [
        ("six additive features", tg.Spec(features=SIX), image, None),
        ("six, window 31", tg.Spec(features=SIX, window=31), image, None),
        ("eight", tg.Spec(), image, None),
        ("eight, window 3", tg.Spec(window=3), image, None),
        ("eight, window 5", tg.Spec(window=5), image, None),
        ("eight, window 15", tg.Spec(window=15), image, None),
        ("eight, window 31", tg.Spec(window=31), image, None),
        ("eight, window 63", tg.Spec(window=63), image, None),
        ("eight, 64 levels, window 31", tg.Spec(levels=64, window=31), image, None),
        ("eight, 64 levels, merged", tg.Spec(levels=64, combine="merged"), image, None),
        ("eight, 256 levels", tg.Spec(levels=256), image, None),
        ("eight, 256 levels, window 15", tg.Spec(levels=256, window=15), image, None),
        ("eight, 256 levels, window 41", tg.Spec(levels=256, window=41), image, None),
        ("eight, 16-bit, 65536 levels", tg.Spec(levels=65536), deepened(image), None),
        ("all 28 features", tg.Spec(features="all"), image, None),
        ("eight, 256 planes of 256²", tg.Spec(), planes, None),
        ("eight, 20 % masked", tg.Spec(), image, random.random(image.shape) >= 0.2),
        ("eight, pure noise", tg.Spec(), random.integers(0, 256, image.shape, np.uint8), None),
        ("eight, flat", tg.Spec(), np.full_like(image, 128), None),
    ]


def sweeps():
    """For the plots of rate against window and against level count."""
    image = mosaic(SIDE)
    for window in 3, 5, 7, 11, 15, 21, 31, 63, 127:
        yield f"window {window}", tg.Spec(window=window), image, None
    for levels in 8, 16, 32, 64, 128, 256, 4096, 65536:
        yield f"{levels} levels", tg.Spec(levels=levels), image if levels <= 256 else deepened(image), None


def checked(maps, image, mask=None):
    report = check_maps(maps, image, mask, samples=24)
    if not report.passed:
        raise SystemExit(f"the timed output is wrong: {report}")


def on_card(name, spec, image, mask):
    plan = tg.Plan(spec, "cuda")
    arrays = cp.asarray(image), None if mask is None else cp.asarray(mask)
    timing, maps = by_events(lambda: plan(*arrays), repeats=21, warm_up=5)
    checked(maps, image, mask)
    print(f"{name:32}{timing.rate(image.size / 1e9, 'Gpx/s')}", flush=True)
    return {"name": name, "window": spec.window[0], "levels": spec.levels, "rate": image.size / timing.median}


def small_calls():
    """On 64² the kernels take next to no time, so that is nearly all Python and the driver."""
    plan = tg.Plan(backend="cuda")
    for side in 64, 512:
        image = cp.asarray(host := mosaic(512)[:side, -side:])
        timing, maps = by_clock(lambda image=image: plan(image), repeats=501, warm_up=20)
        checked(maps, host)
        print(f"{f'a call on {side}²':32}{timing.median * 1e3:.3f} ms")


def host_to_host():
    plan, image = tg.Plan(backend="cuda"), mosaic(SIDE)
    maps = cp.zeros((8, SIDE, SIDE), np.float32)
    pinned = cupyx.empty_pinned(maps.shape, np.float32)
    link, _ = by_events(lambda: maps.get(out=pinned), repeats=9)
    timing, result = by_clock(lambda: plan(image), repeats=9, warm_up=2)
    checked(result, image)
    print(f"{'the pinned link':32}{link.rate(maps.nbytes / 1e9, 'GB/s')}")
    share = f"{link.median / timing.median:.0%} of the link"
    print(f"{'NumPy in, NumPy out':32}{timing.rate(image.size / 1e9, 'Gpx/s')}, {share}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", type=Path, metavar="FILE.json", help="time windows and level counts instead")
    sweep = parser.parse_args().sweep
    print(f"{card.cards()[0].name}, CuPy {cp.__version__}; median (slowest to fastest)")
    rows = [on_card(*work) for work in (sweeps() if sweep else workloads())]
    if sweep:
        sweep.write_text(json.dumps(rows))
    else:
        small_calls()
        host_to_host()
