"""The histograms that regions and runs are counted in, and how a window's runs are followed as it slides."""

from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np

from texturegpu.spec.settings import Shape
from .jobs import Job
from .program import Counting

LENGTH_BITS = 11  # a pixel's code is (level + 1) << LENGTH_BITS | how far its run goes on; 0 where it is invalid
_STRIP_WINDOWS = 4


def bins_of(counting: Counting, levels: int, side: int) -> int:
    """For i under `levels` and j under `side`."""
    special = {"ordered": levels * side, "unordered": side * (side + 1) // 2, "sum": 2 * side, "second": side}
    return special.get(counting.keys[0], levels)


class RunWindows:
    """Windows slide down in strips, pixel by pixel, and steps point the way that pixels come: by y, then z, then x.

    So a pixel that enters ends its run, which is as long as it goes back within the window; and one that leaves starts
    its run. Either changes one run's length by one.
    """

    def __init__(self, job: Job) -> None:
        self.job, self.levels, self.side = job, 2**job.level_bits, max(job.window)
        self.steps = [max(each, tuple(-part for part in each), key=_in_turn) for each in job.offsets]
        (depth, height, width), step = job.window, job.step[1]
        self.strip = -(-_STRIP_WINDOWS * height // step) if step < height else 1  # cells
        # No key is ever taken out of a hashed histogram, and a pixel brings one as it enters and one as it leaves.
        pixels = depth * width * (height + (self.strip - 1) * step) * len(job.groups[0])
        self.bins = [bins_of(each, self.levels, self.side) for each in job.program.countings]
        self.slots = [bins if bins <= 8 * pixels else 3 * pixels for bins in self.bins]
        self.firsts = list(accumulate(self.slots, initial=0))  # where each histogram starts; then the end
        self.counter = np.min_scalar_type(job.most_pairs)

    @cached_property
    def reach(self) -> np.ndarray:
        """(offset, back or forward, z, x): how long a run from there can be, before it leaves through a side."""
        places = np.indices(self.job.window[::2])

        def until_out(dz: int, dx: int) -> np.ndarray:
            room = [
                (size - 1 - at if part > 0 else at) // abs(part) + 1 if part else np.full_like(at, self.side)
                for part, at, size in zip((dz, dx), places, self.job.window[::2], strict=True)
            ]
            return np.minimum(*room)

        return np.array([[until_out(-dz, -dx), until_out(dz, dx)] for dz, _, dx in self.steps], np.int32)


def _in_turn(step: Shape) -> Shape:
    return step[1], step[0], step[2]


run_windows = lru_cache(maxsize=32)(RunWindows)
