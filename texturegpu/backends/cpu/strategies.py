"""The ways from a tile of levels to a job's bands, and the choice among them."""

from functools import lru_cache

import numpy as np

from texturegpu.compiler.jobs import Job, PlacedJob
from texturegpu.compiler.program import Counting, Program
from texturegpu.features.family import MapKernel
from . import histograms, matching, runs, sweep
from .bands import band_arguments
from .extremes import find_extremes
from .pairs import SLACK, Levels
from .vectors import VECTOR_BYTES

_weight_table = lru_cache(maxsize=16)(Program.weight_table)


def run_job(placed: PlacedJob, levels: Levels, level_count: int, maps: np.ndarray, corner: list[int]) -> None:
    job, (depth, height, width) = placed.job, levels.cells
    counts = np.empty((len(job.groups), job.program.slots, depth, height, width + SLACK), np.uint32)
    arguments = band_arguments(placed, levels, maps, corner) | {"counts": counts}
    match job.family.map_kernel:
        case MapKernel.PAIRS:
            _count_histograms(job, levels, counts)
            weights = np.pad(_weight_table(job.program, level_count), (0, SLACK))
            sweep.write_bands(placed, levels, weights=weights, **arguments)
        case MapKernel.RUNS:
            runs.write_bands(job, levels, **arguments)
        case _:
            raise NotImplementedError(f"the cpu back end has no kernel for maps of {job.family.name}")


def _count_histograms(job: Job, levels: Levels, counts: np.ndarray) -> None:
    for counting in job.program.countings:
        count = matching.count if _matching_is_quicker(job, counting) else histograms.count
        for boxes, totals in zip(levels.boxes(job), counts, strict=True):
            count(job, counting, levels, boxes, totals)
    if job.program.extremes_slot is not None:
        find_extremes(job, levels, counts[0, job.program.extremes_slot])


def _matching_is_quicker(job: Job, counting: Counting) -> bool:
    # A table of many bins misses the cache, so histograms take over later.
    most = matching.MOST_PAIRS if counting.bins > 2**16 else 48 + VECTOR_BYTES
    return job.most_pairs * len(counting.keys) <= most and job.step[1:] == (1, 1) and not counting.peak
