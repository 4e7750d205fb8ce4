"""count_in_block_histogram.cu: the kernel that takes anything."""

from itertools import pairwise

from texturegpu.backends.cuda.arguments import Fields
from texturegpu.backends.cuda.device import WARP, Device, KernelCode, ceil_div, round_up
from texturegpu.backends.cuda.levels import LevelPlanes
from texturegpu.backends.cuda.source import Constants
from texturegpu.compiler.jobs import Job
from texturegpu.compiler.program import Counting
from texturegpu.spec.settings import Shape
from .base import Counter


class BlockHistogram(Counter):
    name, fits = "count_in_block_histogram", True

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        super().__init__(device, job, counting)
        (height, width), step = job.window[1:], job.step[1]
        self.run_cells = max(max(height, 16) // step, 1) if step < height else 1
        run_rows = height + (self.run_cells - 1) * step
        self.updates_per_run = self.streams * width * (2 * run_rows - height)
        self.spans_launches = self.updates_per_run > self.tuning.updates_per_launch
        self.turns_per_cell = len(job.groups[0]) if self.spans_launches else 1

        hashed_capacity = self.streams * width * run_rows * 2
        self.hashed = 4 * counting.bins > (4 + self.bin_bytes) * hashed_capacity
        self.capacity = hashed_capacity if self.hashed else counting.bins
        keys = self.bin_bytes * (self.capacity if self.hashed else 1)
        self.table_bytes = 32 + round_up(keys + 4 * (self.capacity + self.entries + 2), 32)
        # About four updates for each thread between barriers; but few large tables fit, and each must hide its waits.
        wanted = max(
            self.updates_per_run // self.run_cells // 4, min(self.table_bytes // 256, 2 * self.streams * width)
        )
        self.threads = self.tuning.threads(min(self.tuning.block_histogram_threads, wanted))
        self.partials_bytes = round_up(self.threads // WARP * 16, 32)
        room = self.partials_bytes + self.table_bytes <= self.tuning.most_shared_bytes
        self.table_is_shared = room and not self.spans_launches

    def cycles(self) -> float:
        return self.updates_per_run / self.run_cells * (3 if self.table_is_shared else 10) * (8 if self.hashed else 3)

    def code(self) -> KernelCode:
        constants: Constants = {
            "THREADS_ACROSS": min(2 ** (self.job.window[2] - 1).bit_length(), self.threads),
            "RUN_CELLS": self.run_cells,
            "TURNS_PER_CELL": self.turns_per_cell,
            "HASHED": self.hashed,
            "CAPACITY": f"{self.capacity}u",
            "TABLE_IS_SHARED": self.table_is_shared,
            "TABLE_BYTES": self.table_bytes,
        }
        shared_bytes = self.partials_bytes + (self.table_bytes if self.table_is_shared else 32)
        return self._code(self.name, self.threads, shared_bytes, constants)

    def add_launches(self, levels: LevelPlanes, arguments: Fields) -> None:
        kernel, multiprocessors = self.device.load(self.code()), self.device.limits.multiprocessors
        cells, arguments = arguments["cells"], arguments | {"levels": levels.fields(self.job.window)}
        runs = levels.planes * len(self.job.groups) * ceil_div(cells["rows"], self.run_cells) * cells["columns"]
        affordable = max(self.tuning.most_scratch_bytes // 2 // self.table_bytes, 1)
        table_count = 0 if self.table_is_shared else min(runs, kernel.resident_blocks, affordable)
        tables = levels.schedule.pitched("tables", table_count, 1, self.table_bytes)
        blocks = table_count or 8 * kernel.resident_blocks
        updates = max(self.updates_per_run, WARP * self.run_cells)
        at_once = min(blocks, multiprocessors) * max(self.tuning.updates_per_launch // updates, 1)
        for first in range(0, runs, at_once):
            stop = min(first + at_once, runs)
            for first_turn, stop_turn in self._turns_by_launch(min(self.run_cells, cells["rows"])):
                share = {"turns": {"start": first_turn, "stop": stop_turn}, "first_run": first, "stop_run": stop}
                levels.schedule.add(kernel, (min(blocks, stop - first),), **arguments, tables=tables, **share)

    def _turns_by_launch(self, cells: int) -> list[Shape]:
        """The (start, stop) of a run's turns in each launch. The first cell fills the window; the others move it."""
        last = cells * self.turns_per_cell
        if not self.spans_launches:
            return [(0, last)]
        (depth, height, width), filled = self.job.window, self.turns_per_cell
        rows = self.tuning.updates_per_launch // (len(self.counting.keys) * depth * width)
        starts = *range(0, filled, max(rows // height, 1)), *range(filled, last, max(rows // (2 * self.job.step[1]), 1))
        return list(pairwise([*starts, last]))
