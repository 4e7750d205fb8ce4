"""How a window's runs are followed as it slides, and the histograms that they are counted in."""

from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np

from texturegpu.spec.settings import Shape
from .jobs import Job

LENGTH_BITS = 11  # a pixel's code is (level + 1) << LENGTH_BITS | how far its run goes on; 0 where it is invalid
_STRIP_WINDOWS = 4


class RunWindows:
    """Windows slide down in strips, pixel by pixel, and steps point the way that pixels come: by y, then z, then x.

    So a pixel that enters ends its run, which is as long as it goes back within the window; and one that leaves starts
    its run. Either changes one run's length by one.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.levels, self.side = 2**job.level_bits, max(job.window)  # of the matrix
        self.steps = [max(each, tuple(-part for part in each), key=_in_turn) for each in job.offsets]
        depth, height, width = job.window
        step = job.step[1]
        self.strip = -(-_STRIP_WINDOWS * height // step) if step < height else 1  # cells
        # No key is ever taken out of a hashed histogram, and a pixel brings one as it enters and one as it leaves.
        pixels = depth * width * (height + (self.strip - 1) * step) * len(job.groups[0])
        self.bins = [each.bins_for(self.levels, self.side) for each in job.program.countings]
        self.slots = [bins if bins <= 8 * pixels else 3 * pixels for bins in self.bins]
        self.firsts = list(accumulate(self.slots, initial=0))  # where each histogram starts; then the end
        self.counter = np.min_scalar_type(job.most_pairs)

    @cached_property
    def reach(self) -> np.ndarray:
        """Return, by (offset, back or forward, z, x), how long a run can be before it leaves through a side."""
        depth, _, width = self.job.window

        def until_out(size: int, step: int) -> np.ndarray:
            if step == 0:
                return np.full(size, self.side)
            steps_back = np.arange(size) // abs(step) + 1
            return steps_back if step < 0 else steps_back[::-1]

        def longest(dz: int, dx: int) -> np.ndarray:
            return np.minimum.outer(until_out(depth, dz), until_out(width, dx))

        return np.array([[longest(-dz, -dx), longest(dz, dx)] for dz, _, dx in self.steps], np.int32)


def _in_turn(step: Shape) -> Shape:
    return step[1], step[0], step[2]


run_windows = lru_cache(maxsize=32)(RunWindows)
