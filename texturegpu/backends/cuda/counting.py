"""Chooses and launches the kernel that counts one histogram of a job."""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from texturegpu.compiler.jobs import Job
from texturegpu.compiler.program import Counting
from texturegpu.spec.settings import Shape
from .arguments import Fields
from .device import WARP, Device, KernelCode, ceil_div, round_up, strip_count
from .levels import LevelPlanes
from .source import Constants, c_list, c_type, job_constants, source

_RESERVED_SHARED_BYTES = 1024  # the system's share of each resident block
_MOST_UNROLLED_COLUMNS = 320  # over all the widths of pairs; compiling takes long past this


class Counter(ABC):
    """What the three kernels share: the sizes that histogram.cuh derives from the job."""

    fits: bool  # whether this kernel can count this histogram on this card, and is a good choice for it

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        self.device, self.tuning, self.job, self.counting = device, device.tuning, job, counting
        self.keys = counting.keys
        self.streams = len(job.groups[0]) * len(self.keys)
        self.most_count = job.most_pairs * len(self.keys)
        self.kinds = 3 if self.keys == ("unordered",) else 2
        levels = 2**job.level_bits
        valid_bins = {"ordered": levels**2, "unordered": levels * (levels + 1) // 2, "sum": 2 * levels - 1}
        self.bins = 1 + valid_bins.get(self.keys[0], levels)
        self.bin_bytes = 4 if self.bins <= 2**32 else 8
        self.reached_size = (self.kinds - 1) * self.most_count + 1 if counting.peak else 0
        slots = len(counting.squares) + len(counting.logs) + len(counting.peak)
        self.totals_bytes = 4 * 2 ** (slots - 1).bit_length()
        places = {"SQUARES": counting.squares, "LOGS": counting.logs, "PEAK": counting.peak}
        self.constants: Constants = {
            **job_constants(job),
            **{f"{total}_SLOT": slots.start for total, slots in places.items()},
            **{f"{total}_SLOTS": len(slots) for total, slots in places.items()},
            "TOTALS_BYTES": self.totals_bytes,
            "LEVELS": levels,
            "Bin": f"u{8 * self.bin_bytes}",
            "KEY_COUNT": len(self.keys),
            "KEY_LIST": c_list(f"Key::{key}" for key in self.keys),
            "MOST_COUNT": self.most_count,
        }

    @abstractmethod
    def code(self) -> KernelCode: ...

    @abstractmethod
    def add_launches(self, levels: LevelPlanes, arguments: Fields) -> None:
        """`arguments` are those that every counting kernel takes: levels, counts, xlogx_table and cells."""

    def _code(self, name: str, threads: int, shared_bytes: int, own: Constants, feeders: int = 0) -> KernelCode:
        text = source(f"{name}.cu", self.constants | own | {"THREADS": threads, "SHARED_BYTES": shared_bytes})
        return KernelCode(text, name, (threads + feeders,), shared_bytes)


class _ThreadPerWindow(Counter):
    """The kernels built on own_totals.cuh."""

    cells_per_block: int

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        super().__init__(device, job, counting)
        self.counter_type = np.min_scalar_type(self.most_count)
        self.widths = sorted({job.pair_grid(offset)[1] for offset in job.offsets})
        self.gain_count = self.kinds * self.most_count
        self.can_unroll = sum(self.widths) * self.streams <= _MOST_UNROLLED_COLUMNS and self.gain_count < 2**16
        self.constants |= {
            "Counter": c_type(self.counter_type),
            "WIDTH_COUNT": len(self.widths),
            "WIDTH_LIST": c_list(self.widths),
        }

    def own_bytes(self, counters: int) -> int:
        """For one thread's counters."""
        return (counters * self.counter_type.itemsize // 4 + 1) * 4

    def totals_memory_bytes(self, threads: int) -> int:
        return round_up(self.gain_count * self.totals_bytes, 32) + threads * self.own_bytes(self.reached_size)

    def add_launches(self, levels: LevelPlanes, arguments: Fields) -> None:
        job, kernel, cells = self.job, self.device.load(self.code()), arguments["cells"]
        across, layers = ceil_div(cells["columns"], self.cells_per_block), levels.planes * len(job.groups)
        warm_up = (job.window[0] + 2) / job.step[0]
        strips = strip_count(self.device, cells["rows"], across * layers, kernel.resident_blocks, warm_up)
        levels.schedule.add(kernel, (across, strips, layers), **arguments)


class OwnHistograms(_ThreadPerWindow):
    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        super().__init__(device, job, counting)
        tuning = self.tuning
        self.preloaded = self.gain_count <= np.iinfo(self.counter_type).max  # a counter can start at its row of gains
        # The block size that keeps the most threads on a multiprocessor; the first of equals wins.
        sizes = [size for size in (128, 64, 192, 256, 160, 96, 320, 32) if size + WARP <= tuning.most_threads]
        sizes = [size for size in sizes if self.shared_bytes(size) <= tuning.most_shared_bytes]
        self.cells_per_block = max(sizes, key=lambda size: min(size * self.resident_blocks(size), 1024), default=0)
        dense = all(step <= min(side, 8) for step, side in zip(job.step, job.window, strict=True))
        small = self.own_bytes(self.bins) <= tuning.most_own_histogram_bytes and self.streams <= 16
        self.fits = dense and small and self.can_unroll and self.cells_per_block > 0

    def shared_bytes(self, threads: int) -> int:
        (height, width), at_once = self.job.window, self.tuning.rows_at_once
        rows, columns = round_up(height, at_once) + 2 * at_once, (threads - 1) * self.job.step[1] + width
        ring = self.streams * rows * columns * (2 if self.preloaded else 4)
        return round_up(threads * self.own_bytes(self.bins) + self.totals_memory_bytes(threads) + ring, 32)

    def resident_blocks(self, threads: int) -> int:
        """On one multiprocessor, as far as shared memory decides."""
        return self.device.limits.shared_per_multiprocessor // (self.shared_bytes(threads) + _RESERVED_SHARED_BYTES)

    def code(self) -> KernelCode:
        threads = self.cells_per_block
        feeders = min(self.tuning.feeders, (self.tuning.most_threads - threads) // WARP * WARP)
        constants: Constants = {
            "BINS": self.bins,
            "ROWS_AT_ONCE": self.tuning.rows_at_once,
            "FEEDERS": feeders,
            "RESIDENT_BLOCKS": max(min(self.resident_blocks(threads), 1024 // (threads + feeders)), 1),
            "PRELOADED": self.preloaded,
            "RingEntry": "u16" if self.preloaded else "u32",
        }
        return self._code("count_in_own_histograms", threads, self.shared_bytes(threads), constants, feeders)


class Matching(_ThreadPerWindow):
    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        super().__init__(device, job, counting)
        height, width = job.window
        self.threads = threads = self.tuning.threads(self.tuning.matching_threads)
        ring = (height + 1) * (threads + 2 * (width - 1)) * self.bin_bytes
        self.shared_bytes = round_up(self.totals_memory_bytes(threads) + ring + width * threads * 4, 32)
        self.cells_per_block = threads - (width - 1)
        small = height * width <= min(self.tuning.most_matching_area, 2**12 // 3) and self.cells_per_block >= width
        simple = job.step == (1, 1) and self.streams == 1 and self.can_unroll
        self.fits = small and simple and self.shared_bytes <= self.tuning.most_shared_bytes

    def code(self) -> KernelCode:
        return self._code("count_by_matching", self.threads, self.shared_bytes, {})


class BlockHistogram(Counter):
    fits = True

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        super().__init__(device, job, counting)
        (height, width), step = job.window, job.step[0]
        self.run_cells = max(max(height, 16) // step, 1) if step < height else 1
        run_rows = height + (self.run_cells - 1) * step
        self.updates_per_run = self.streams * width * (2 * run_rows - height)
        self.spans_launches = self.updates_per_run > self.tuning.updates_per_launch
        self.turns_per_cell = len(job.groups[0]) if self.spans_launches else 1

        hashed_capacity = self.streams * width * run_rows * 3 // 2
        self.hashed = 4 * self.bins > (4 + self.bin_bytes) * hashed_capacity
        self.capacity = hashed_capacity if self.hashed else self.bins
        keys = self.bin_bytes * (self.capacity if self.hashed else 1)
        self.table_bytes = 32 + round_up(keys + 4 * (self.capacity + self.reached_size + 1), 32)
        # About four updates for each thread between barriers.
        wanted = self.updates_per_run // self.run_cells // 4
        self.threads = self.tuning.threads(min(self.tuning.block_histogram_threads, wanted))
        self.partials_bytes = round_up(self.threads // WARP * self.totals_bytes, 32)
        room = self.partials_bytes + self.table_bytes <= self.tuning.most_shared_bytes
        self.table_is_shared = room and not self.spans_launches

    def code(self) -> KernelCode:
        constants: Constants = {
            "THREADS_ACROSS": min(2 ** (self.job.window[1] - 1).bit_length(), self.threads),
            "RUN_CELLS": self.run_cells,
            "TURNS_PER_CELL": self.turns_per_cell,
            "HASHED": self.hashed,
            "CAPACITY": f"{self.capacity}u",
            "TABLE_IS_SHARED": self.table_is_shared,
            "TABLE_BYTES": self.table_bytes,
        }
        shared_bytes = self.partials_bytes + (self.table_bytes if self.table_is_shared else 32)
        return self._code("count_in_block_histogram", self.threads, shared_bytes, constants)

    def add_launches(self, levels: LevelPlanes, arguments: Fields) -> None:
        kernel, multiprocessors = self.device.load(self.code()), self.device.limits.multiprocessors
        cells = arguments["cells"]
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
        (height, width), filled = self.job.window, self.turns_per_cell
        rows = self.tuning.updates_per_launch // (len(self.keys) * width)
        starts = *range(0, filled, max(rows // height, 1)), *range(filled, last, max(rows // (2 * self.job.step[0]), 1))
        return list(pairwise([*starts, last]))


def counter_for(device: Device, job: Job, counting: Counting) -> Counter:
    """The first kernel that fits, from the quickest to the most general."""
    candidates = (kind(device, job, counting) for kind in (OwnHistograms, Matching, BlockHistogram))
    return next(candidate for candidate in candidates if candidate.fits)
