"""The cpu back end in ratios from one run: against threads, and against image size.

The calls that are compared take turns, so that a busy machine slows them alike.
"""

import argparse
import os
import sys
from functools import partial

import texturegpu as tg
from texturegpu.checks.bench import Timing, by_clock, processor_name
from texturegpu.checks.mosaic import mosaic
from texturegpu.checks.verify import check_maps


def in_turns(runs, repeats):
    """`runs` are (side, threads). Prints and gives the median seconds of each."""
    calls = {(side, threads): partial(tg.Plan(backend="cpu", threads=threads), mosaic(side)) for side, threads in runs}
    seconds = [[by_clock(call, 1, warm_up=0)[0].median for call in calls.values()] for _ in range(1 + repeats)][1:]
    medians = {}
    for ((side, threads), call), column in zip(calls.items(), zip(*seconds, strict=True), strict=True):
        if not (report := check_maps(call(), mosaic(side), samples=40)).passed:
            sys.exit(f"the timed output is wrong: {report}")
        timing = Timing.of(column)
        print(f"{side}², {threads} threads: {timing.rate(side**2 / 1e6, 'Mpx/s')}")
        medians[side, threads] = timing.median
    return medians


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    counts = [count for count in (1, 2, 16) if count <= os.cpu_count()]
    print(f"{processor_name()}, {os.cpu_count()} cores; eight features, window 7; median (slowest to fastest)")
    tenth = round(4096 / 10**0.5)
    took = in_turns([(tenth, 1), *((4096, count) for count in counts)], options.repeats)
    for count in counts[1:]:
        print(f"{count} threads are {took[4096, 1] / took[4096, count]:.2f} times as fast as one")
    print(f"ten times the pixels take {took[4096, 1] / took[tenth, 1]:.2f} times as long")
