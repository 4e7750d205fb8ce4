"""The ways from a tile of levels to a job's bands, and the choice among them."""

from functools import lru_cache

import numpy as np

from texturegpu.compiler.jobs import Job, PlacedJob
from texturegpu.compiler.program import Counting, Program
from . import histograms, matching
from .pairs import SLACK, Levels
from .sweep import write_bands
from .vectors import VECTOR_BYTES

_weight_table = lru_cache(maxsize=16)(Program.weight_table)


def count_then_sum(placed: PlacedJob, levels: Levels, level_count: int, maps: np.ndarray, corner: list[int]) -> None:
    job, program, (depth, height, width) = placed.job, placed.job.program, levels.cells
    counts = np.empty((len(job.groups), program.slots, depth, height, width + SLACK), np.uint32)
    for counting in program.countings:
        count = matching.count if _matching_is_quicker(job, counting) else histograms.count
        for boxes, totals in zip(levels.boxes(job), counts, strict=True):
            count(job, counting, levels, boxes, totals)
    weights = np.pad(_weight_table(program, level_count), (0, SLACK))
    write_bands(placed, levels, counts, {"weights": weights, "xlogx_table": program.xlogx_table()}, maps, corner)


def _matching_is_quicker(job: Job, counting: Counting) -> bool:
    # A table of many bins misses the cache, so histograms take over later.
    most = matching.MOST_PAIRS if counting.bins > 2**16 else 48 + VECTOR_BYTES
    return job.most_pairs * len(counting.keys) <= most and job.step[1:] == (1, 1) and not counting.peak
