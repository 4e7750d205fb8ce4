"""Time other texture tools beside texturegpu, in one run, on one plane of gray levels.

    python benchmarks/peers.py --windows 7 15 --levels 32 --peers grass itk

Each peer runs if it is installed: GRASS (Debian's grass-core), `pip install itk-texturefeatures`, scikit-image, and
`pip install --no-deps glcm-cupy tqdm`. texturegpu computes its eight default features in four directions, borders
included: on one thread beside the CPU peers, and with the data on the card beside glcm-cupy. A rate counts the cells
that the tool fills. The ratio by CPU time holds on a busy machine, where that by wall time does not.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from peers_tools import PEERS, Call, Work

import texturegpu as tg
from texturegpu.checks.mosaic import mosaic

_SIDES = {"cpu": 1024, "cuda": 4096}
_OWN_CALLS = 5  # of texturegpu, for each of a peer


def cpu_seconds() -> float:
    """Of this process and of those that it has waited for."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def timed(call: Call) -> tuple[float, float]:
    """Wall and CPU seconds."""
    wall, cpu = time.perf_counter(), cpu_seconds()
    call.run()
    return time.perf_counter() - wall, cpu_seconds() - cpu


def rates(call: Call, side: int, samples: list[tuple[float, float]]) -> dict:
    """Mpx/s: the median, least and greatest by wall time, and the median by CPU time."""
    megapixels = (side - 2 * call.margin) ** 2 / 1e6
    wall, cpu = zip(*samples, strict=True)
    return {
        "side": side,
        "median": megapixels / statistics.median(wall),
        "least": megapixels / max(wall),
        "greatest": megapixels / min(wall),
        "median_by_cpu_time": megapixels / statistics.median(cpu),
    }


def own_call(plane: np.ndarray, window: int, levels: int, backend: str) -> Call:
    plan = tg.Plan(tg.Spec(window=window, levels=levels, value_range=(0, levels)), backend, threads=1)
    if backend == "cuda":
        import cupy

        plane = cupy.asarray(plane)
    plan(plane)  # compiles
    return Call(partial(plan, plane))


def compare(name: str, window: int, levels: int, side: int | None, repeats: int) -> dict:
    peer = PEERS[name]
    side = side or _SIDES[peer.backend]
    plane = (mosaic(side).astype(int) * levels // 256).astype(np.uint8)
    peer_side = min(side, peer.largest_side)
    centre = slice((side - peer_side) // 2, (side + peer_side) // 2)
    ours = own_call(plane, window, levels, peer.backend)
    own_samples, peer_samples = [], []
    with tempfile.TemporaryDirectory() as scratch:
        theirs = peer.prepare(Work(plane[centre, centre].copy(), window, levels, Path(scratch)))
        for _ in range(repeats):  # in turns, so that both meet the same load
            own_samples += [timed(ours) for _ in range(_OWN_CALLS)]
            peer_samples.append(timed(theirs))
    own, other = rates(ours, side, own_samples), rates(theirs, peer_side, peer_samples)
    return {
        "peer": name,
        "version": peer.version(),
        "setting": theirs.setting,
        "differences": peer.differences,
        "backend": peer.backend,
        "window": window,
        "levels": levels,
        "peer_mpx_s": other,
        "texturegpu_mpx_s": own,
        "ratio": own["median"] / other["median"],
        "ratio_by_cpu_time": own["median_by_cpu_time"] / other["median_by_cpu_time"] if peer.backend == "cpu" else None,
    }


def describe(row: dict) -> str:
    rate = "{median:.4g} Mpx/s ({least:.4g} to {greatest:.4g}) on {side}²".format_map
    by_cpu_time = f", {row['ratio_by_cpu_time']:,.0f} by CPU time" if row["ratio_by_cpu_time"] else ""
    return (
        f"  window {row['window']}, {row['levels']} levels: {rate(row['peer_mpx_s'])}{row['setting'] and ', '}"
        f"{row['setting']}; texturegpu {row['backend']} {rate(row['texturegpu_mpx_s'])}; "
        f"{row['ratio']:,.0f} times as fast{by_cpu_time}"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--windows", nargs="+", type=int, default=[7, 15], help="odd sides, from 3 to 61")
    parser.add_argument("--levels", nargs="+", type=int, default=[32], help="from 2 to 256")
    parser.add_argument("--side", type=int, help="of the mosaic, from 64 (default: 1024 on the CPU, 4096 on the card)")
    parser.add_argument("--repeats", type=int, default=3, help="timed calls of each peer")
    parser.add_argument("--json", action="store_true", help="print JSON, and the text on standard error")
    arguments = parser.parse_args()
    if not set(arguments.windows) <= set(range(3, 62, 2)) or not set(arguments.levels) <= set(range(2, 257)):
        parser.error("give odd windows from 3 to 61, and 2 to 256 levels")
    if arguments.repeats < 1 or (arguments.side is not None and arguments.side < 64):
        parser.error("give at least one repeat, and a side of at least 64")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    say = partial(print, file=sys.stderr if arguments.json else sys.stdout, flush=True)
    rows = []
    for name in arguments.peers:
        if (version := PEERS[name].version()) is None:
            say(f"{name}: skipped, as it is not installed or cannot run here")
            continue
        say(f"{name} {version}: {PEERS[name].differences}")
        for window, levels in itertools.product(arguments.windows, arguments.levels):
            rows.append(compare(name, window, levels, arguments.side, arguments.repeats))
            say(describe(rows[-1]))
    if arguments.json:
        print(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
