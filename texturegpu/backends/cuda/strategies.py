"""The ways from a plane of levels to a job's bands, and the choice among them."""

from texturegpu.compiler.jobs import Job
from texturegpu.features.family import MapKernel
from .arguments import Fields
from .counting import counter_for
from .device import Device, KernelCode, ceil_div, round_up
from .levels import LevelPlanes
from .runs import Runs
from .schedule import extent
from .source import job_constants, source
from .sums import Strategy, sums_for, sums_in_registers


def strategy_for(device: Device, job: Job) -> Strategy:
    match job.family.map_kernel:
        case MapKernel.PAIRS:
            return _strategy_for_pairs(device, job)
        case MapKernel.RUNS:
            return Runs(device, job)
    raise NotImplementedError(f"the cuda back end has no kernel for maps of {job.family.name}")


def _strategy_for_pairs(device: Device, job: Job) -> Strategy:
    """Return a summing kernel alone where little or nothing is counted, and otherwise `CountThenSum`."""
    countings = job.program.countings
    if job.program.extremes_slot is not None:
        return CountThenSum(device, job)
    if not countings:
        return sums_for(device, job)
    is_simple = len(countings) == len(countings[0].keys) == len(job.groups[0]) == 1 and countings[0].gain_bytes == 4
    is_tiny = is_simple and job.window[0] == 1 and job.most_pairs <= device.tuning.most_pairs_counted_afresh
    return (is_tiny and sums_in_registers(device, job, counts_itself=True)) or CountThenSum(device, job)


class CountThenSum:
    """Each histogram is counted by a kernel of its own, which stores its totals for the summing kernel to read."""

    def __init__(self, device: Device, job: Job) -> None:
        self.job, self._sums = job, sums_for(device, job)
        self._counters = [counter_for(device, job, counting) for counting in job.program.countings]

    def add_launches(self, levels: LevelPlanes, job_arguments: Fields) -> None:
        job, tile = self.job, levels.tile
        # `sums_in_registers` loads totals up to four at a time, so whole fours are counted.
        rows, columns = tile.rows.count, round_up(tile.columns.count, 4 if job.step[2] == 1 else 1)
        layers = levels.planes * len(job.groups) * job.program.slots
        counts = {"planes": levels.schedule.pitched("counts", layers, rows, 4 * columns)}
        arguments = {"counts": counts, "xlogx_table": job_arguments["tables"]["xlogx"], "cells": extent(rows, columns)}
        for counter in self._counters:
            counter.add_launches(levels, arguments)
        if job.program.extremes_slot is not None:
            _add_extremes(job, levels, counts, columns)
        self._sums.add_launches(levels, job_arguments | {"counts": counts})


def _add_extremes(job: Job, levels: LevelPlanes, counts: Fields, columns: int) -> None:
    schedule = levels.schedule
    planes, rows, _ = levels.tile.shape
    width = (columns - 1) * job.step[2] + job.window[2]
    threads = schedule.device.tuning.threads(128)
    text = source("extremes.cu", job_constants(job) | {"THREADS": threads, "SLOT": job.program.extremes_slot or 0})
    arguments = {"levels": levels.fields(job.window), "counts": counts, "cells": extent(rows, columns)}
    for name, across in ("extremes_down", width), ("extremes_across", columns):
        kernel = schedule.device.load(KernelCode(text, name, (threads,)))
        grid = ceil_div(across, threads), rows, planes
        schedule.add(kernel, grid, columns=schedule.pitched("sums", planes, rows, 8 * width), **arguments)
