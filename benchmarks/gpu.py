"""The rate of the cuda back end with the data on the card, through the public Plan, and from NumPy to NumPy.

Each timed result is checked against the reference on sampled windows.
"""

import argparse
import json
import multiprocessing
import operator
import os
import re
import warnings
from collections import defaultdict
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import cupy as cp
import cupyx
import numpy as np
from discs import ALL_FAMILIES, check_rows, discs
from scipy import ndimage

import texturegpu as tg
from texturegpu.backends.cuda import card
from texturegpu.backends.cuda.runtime import CupyKernel
from texturegpu.checks.bench import by_clock, by_events
from texturegpu.checks.mosaic import deepened, mosaic
from texturegpu.checks.verify import check_maps
from texturegpu.features import slides

SIDE = 4096
SIX = ("contrast", "dissimilarity", "homogeneity", "mean", "variance", "correlation")
OF_LEVELS = [name for name in tg.Spec(features="histogram").features if slides(name)]


@cache
def image_of(kind):
    """Return the image of this name. Most are the mosaic, in another type or shape."""
    random, image = np.random.default_rng(0), mosaic(SIDE)
    if kind == "CT":  # smoothed noise, with a deviation of 230 HU
        volume = ndimage.gaussian_filter(random.standard_normal((128, 128, 128)), 1)
        return np.rint(volume * 230 / volume.std()).astype(np.int16)
    if kind.startswith("hot "):
        image = image_of(kind.removeprefix("hot ")).copy()
        image[1000, 1000] = 65535
        return image
    makers = {
        "mosaic": lambda: image,
        "16-bit": lambda: deepened(image),
        "12-bit": lambda: deepened(image) >> 4,
        "float32": lambda: image + random.standard_normal(image.shape, np.float32),
        "planes": lambda: image.reshape(16, 256, 16, 256).swapaxes(1, 2).reshape(256, 256, 256),
        "noise": lambda: random.integers(0, 256, image.shape, np.uint8),
        "flat": lambda: np.full_like(image, 128),
        "mask": lambda: random.random(image.shape) >= 0.2,
    }
    return makers[kind]()


class Work(NamedTuple):
    name: str
    spec: tg.Spec
    image: str = "mosaic"
    mask: str | None = None

    def arrays(self):
        return image_of(self.image), image_of(self.mask) if self.mask else None


OF_CT = {"window": (5, 5, 5), "bin_width": 25}
WORKS = [
    Work("six additive features", tg.Spec(features=SIX)),
    Work("six, window 31", tg.Spec(features=SIX, window=31)),
    Work("eight", tg.Spec()),
    *(Work(f"eight, window {window}", tg.Spec(window=window)) for window in (3, 5, 15, 31, 63)),
    Work("eight, 64 levels, window 31", tg.Spec(levels=64, window=31)),
    Work("eight, 64 levels, merged", tg.Spec(levels=64, combine="merged")),
    Work("eight, 256 levels", tg.Spec(levels=256)),
    Work("eight, 256 levels, window 15", tg.Spec(levels=256, window=15)),
    Work("eight, 256 levels, window 41", tg.Spec(levels=256, window=41)),
    Work("eight, 16-bit, 65536 levels", tg.Spec(levels=65536), "16-bit"),
    Work("the same, with a fixed range", tg.Spec(levels=65536, value_range=(0, 65536)), "16-bit"),
    Work("eight, float32, minmax", tg.Spec(value_range="minmax"), "float32"),
    Work("eight, float32, auto", tg.Spec(), "float32"),
    Work("eight, float32, auto, hot pixel", tg.Spec(), "hot float32"),
    Work("eight, uint16, minmax", tg.Spec(value_range="minmax"), "12-bit"),
    Work("eight, uint16, auto", tg.Spec(), "12-bit"),
    Work("eight, uint16, auto, hot pixel", tg.Spec(), "hot 12-bit"),
    Work("all 28 features", tg.Spec(features="all")),
    Work("eight, 256 planes of 256²", tg.Spec(), "planes"),
    Work("eight, 20 % masked", tg.Spec(), mask="mask"),
    Work("eight, pure noise", tg.Spec(), "noise"),
    Work("eight, flat", tg.Spec(), "flat"),
    Work("16 run-length features", tg.Spec(features="glrlm")),
    Work("nine histogram features", tg.Spec(features=OF_LEVELS)),
    Work("eight, 256³, window 5×5×5", tg.Spec(window=(5, 5, 5)), "planes"),
    Work("128³ CT, eight", tg.Spec(**OF_CT), "CT"),
    Work("128³ CT, all 28", tg.Spec(features="all", **OF_CT), "CT"),
    Work("128³ CT, run lengths", tg.Spec(features="glrlm", **OF_CT), "CT"),
]


def sweeps():
    """Windows against level counts, and then against other settings. `plot.py` draws them."""
    series = {f"{levels} levels": {"levels": levels} for levels in (8, 16, 32, 64, 128, 256, 65536)}
    series |= {"merged": {"combine": "merged"}, "step 2": {"step": 2}, "three distances": {"distances": (1, 2, 3)}}
    for (name, settings), window in product(series.items(), (3, 5, 7, 11, 15, 21, 31, 45, 63, 89, 127)):
        if window > max(settings.get("distances", [1])):
            yield Work(name, tg.Spec(window=window, **settings), "16-bit" if "65536" in name else "mosaic")


def chosen(patterns):
    return [work for work in WORKS if any(re.search(pattern, work.name) for pattern in patterns)]


def compile_maps(work):
    warnings.simplefilter("ignore", tg.TextureWarning)
    tg.Plan(work.spec, "cuda")(*(None if each is None else cp.asarray(each[..., :256]) for each in work.arrays()))


def compile_table(features, levels, is_one_region):
    image, labels = discs(128)
    labels = np.ones_like(labels) if is_one_region else labels
    tg.region_table(cp.asarray(image), cp.asarray(labels), features=features, levels=levels, backend="cuda")


def compile_ahead(calls):
    """Fill the disk cache on all cores, since compiling would take most of the time."""
    with multiprocessing.get_context("spawn").Pool(max(min(len(calls), os.cpu_count(), 16), 1)) as pool:
        pool.map(operator.call, calls, 1)


def checked(maps, image, mask=None, samples=24):
    report = check_maps(maps, image, mask, samples=samples)
    if not report.passed:
        raise SystemExit(f"the timed output is wrong: {report}")


def on_card(work, repeats=21):
    (name, spec, *_), (image, mask) = work, work.arrays()
    plan = tg.Plan(spec, "cuda")
    arrays = cp.asarray(image), None if mask is None else cp.asarray(mask)
    timing, maps = by_events(lambda: plan(*arrays), repeats=repeats, warm_up=1 + repeats // 5)
    checked(maps, image, mask, samples=repeats + 3)
    print(f"{name:32}{timing.rate(image.size / 1e9, 'Gpx/s')}", flush=True)
    return {"name": name, "window": spec.window[-1], "levels": spec.levels, "rate": image.size / timing.median}


def small_calls():
    """Python's share is the call's time, less that of its launches when they are queued again with no pause."""
    plan = tg.Plan(backend="cuda")
    for side in 64, 512:
        image = cp.asarray(host := mosaic(512)[:side, -side:])
        timing, maps = by_clock(lambda image=image: plan(image), repeats=501, warm_up=20)
        checked(maps, host)
        with patch.object(CupyKernel, "__call__", autospec=True, side_effect=CupyKernel.__call__) as launch:
            plan(image, out=maps)
        launches = [each.args for each in launch.call_args_list] * 100  # their scratch stays in CuPy's pool
        queued, _ = by_events(lambda launches=launches: [kernel(*rest) for kernel, *rest in launches], repeats=5)
        share = timing.median - queued.median / 100
        print(f"{f'a call on {side}²':32}{timing.median * 1e3:.3f} ms, of which {share * 1e3:.3f} ms is Python's")


def kernel_times(name, call):
    """The median of nine calls, with all the launches of one kernel added up."""
    plain, events = CupyKernel.__call__, defaultdict(list)

    def launch(kernel, *arguments):
        start = cp.cuda.get_current_stream().record(cp.cuda.Event())
        plain(kernel, *arguments)
        events[kernel.code.name].append((start, cp.cuda.get_current_stream().record(cp.cuda.Event())))

    call()
    with patch.object(CupyKernel, "__call__", launch):
        for _ in range(9):
            call()
    for kernel, pairs in events.items():
        times = np.reshape([cp.cuda.get_elapsed_time(*pair) for pair in pairs], (9, -1))
        print(f"{name:32}{kernel}: {np.median(times.sum(1)):.2f} ms")


def kernels():
    for work in chosen(["^eight$", "256 levels$", "all 28", "run.length", "CT"]):
        kernel_times(work.name, partial(tg.Plan(work.spec, "cuda"), cp.asarray(image_of(work.image))))
    mosaic_of_discs, labels = map(cp.asarray, discs(128))
    kernel_times(
        "the 28 of discs", partial(tg.region_table, mosaic_of_discs, labels, features="glcm", levels=32, backend="cuda")
    )


def tables():
    image, labels = discs(128)
    works = {
        "16,384 discs, the 28, 32 levels": (image, labels, "glcm", 32),
        "the same, 256 levels": (image, labels, "glcm", 256),
        "the same, of 16-bit input": (deepened(image), labels, "glcm", 256),
        "16,384 discs, all 139, 32 levels": (image, labels, ALL_FAMILIES, 32),
        "the same, at 256 levels": (image, labels, ALL_FAMILIES, 256),
        "one region of 4096², all 139, 32": (image, np.ones_like(labels), ALL_FAMILIES, 32),
    }
    for name, (pixels, regions, features, levels) in works.items():
        arrays = cp.asarray(pixels), cp.asarray(regions)
        call = partial(tg.region_table, *arrays, features=features, levels=levels, backend="cuda")
        timing, table = by_clock(call, repeats=9, warm_up=2)
        scale = {"levels": levels, "value_range": (table["lo"][0], table["hi"][0])}
        check_rows(table, pixels, regions, features, "reference" if regions is labels else "cpu", **scale)
        print(f"{name:34}{timing.rate(len(table['label']), 'regions/s')}, {timing.median * 1e3:.1f} ms", flush=True)


def gabor():
    """Four responses are made on the card, and each gets the eight maps and levels of its own."""
    filters = [f"gabor:sigma=3,wavelength=8,theta={theta}" for theta in (0, 45, 90, 135)]
    plan, image = tg.Plan(tg.Spec(filters=filters), "cuda"), cp.asarray(mosaic(SIDE))
    timing, maps = by_events(lambda: plan(image), repeats=11, warm_up=3)
    response = tg.filter_image(image.get(), "gabor", sigma=3, wavelength=8, theta=135)
    alone = tg.texture_maps(cp.asarray(response), backend="cuda")
    checked(alone, response)
    assert (maps.array[-8:] == alone.array).all()
    print(f"{'eight maps of 4 Gabor responses':32}{timing.rate(image.size / 1e9, 'Gpx/s')} of input", flush=True)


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


SECTIONS = {"tables": tables, "small calls": small_calls, "kernels": kernels, "host to host": host_to_host}
SECTIONS |= {"Gabor": gabor}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    rows = f"a pattern for the names of the rows of maps to time, or of these sections: {', '.join(SECTIONS)}"
    parser.add_argument("rows", nargs="*", default=[""], help=f"{rows} (default: all)")
    parser.add_argument("--sweep", type=Path, metavar="FILE.json", help="time windows and level counts instead")
    arguments = parser.parse_args()
    works = chosen(arguments.rows)
    sections = [name for name in SECTIONS if any(re.search(pattern, name) for pattern in arguments.rows)]
    if not works and not sections:
        parser.error(f"no row or section matches {arguments.rows}")
    print(f"{card.cards()[0].name}, CuPy {cp.__version__}; median (slowest to fastest)")
    if arguments.sweep:
        compile_ahead([partial(compile_maps, work) for work in sweeps()])
        arguments.sweep.write_text(json.dumps([on_card(work, repeats=3) for work in sweeps()]))
        return
    of_tables = [(ALL_FAMILIES, 32, True), *product((ALL_FAMILIES, "glcm"), (32, 256), [False])]
    calls = [partial(compile_table, *each) for each in of_tables if "tables" in sections]
    compile_ahead(calls + [partial(compile_maps, work) for work in works])
    for work in works:
        on_card(work)
    for name in sections:
        SECTIONS[name]()


if __name__ == "__main__":
    main()
