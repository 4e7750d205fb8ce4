"""The ways from a plane of levels to a job's bands, and the choice among them."""

from texturegpu.compiler.jobs import Job
from .arguments import Fields
from .counting import counter_for
from .device import Device, round_up
from .levels import LevelPlanes
from .schedule import extent
from .sums import Strategy, sums_for


def strategy_for(device: Device, job: Job) -> Strategy:
    """Where nothing is counted, a summing kernel does it all."""
    return CountThenSum(device, job) if job.program.countings else sums_for(device, job)


class CountThenSum:
    """Each histogram is counted by a kernel of its own, which stores its totals for the summing kernel to read."""

    def __init__(self, device: Device, job: Job) -> None:
        self.job, self._sums = job, sums_for(device, job)
        self._counters = [counter_for(device, job, counting) for counting in job.program.countings]
        self._tables = [device.upload(job.program.xlogx_table(each.histogram)) for each in job.program.countings]

    def add_launches(self, levels: LevelPlanes, job_arguments: Fields) -> None:
        job, tile = self.job, levels.tile
        # `sums_in_registers` loads totals up to four at a time, so whole fours are counted.
        rows, columns = tile.rows.count, round_up(tile.columns.count, 4 if job.step == (1, 1) else 1)
        layers = levels.planes * len(job.groups) * job.program.slots
        counts = {"planes": levels.schedule.pitched("counts", layers, rows, 4 * columns)}
        for counter, table in zip(self._counters, self._tables, strict=True):
            own = {"counts": counts, "xlogx_table": table.ptr, "cells": extent(rows, columns)}
            counter.add_launches(levels, {"levels": job_arguments["levels"], **own})
        self._sums.add_launches(levels, job_arguments | {"counts": counts})
