"""Chooses and launches the kernel that counts one histogram of a job."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import pairwise

import numpy as np

from texturegpu.backends.cuda.device import WARP, Device, KernelCode, ceil_div, round_up, strip_count
from texturegpu.backends.cuda.levels import LevelPlanes
from texturegpu.backends.cuda.schedule import Word, int32
from texturegpu.backends.cuda.source import Constants, c_list, c_type, job_constants, source
from texturegpu.compiler.jobs import Job
from texturegpu.compiler.program import Counting
from texturegpu.spec.settings import Pair

_RESERVED_SHARED_BYTES = 1024  # the system's share of each resident block
_MOST_UNROLLED_COLUMNS = 320  # over all the widths of pairs; compiling takes long past this


class Counter(ABC):
    """What the three kernels share: the sizes that histogram.cuh derives from the job."""

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        self.device, self.tuning, self.job, self.counting = device, device.tuning, job, counting
        self.keys = job.keys(counting.histogram)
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

    @property
    @abstractmethod
    def fits(self) -> bool:
        """Whether this kernel can count this histogram on this card, and is a good choice for it."""

    @property
    @abstractmethod
    def code(self) -> KernelCode: ...

    @abstractmethod
    def add_launches(self, levels: LevelPlanes, cells: Pair, shared_words: list[Word]) -> None:
        """`shared_words` are those that each `Arguments` starts with: Levels, Counts and the xlogx table."""

    def _code(self, name: str, threads: int, shared_bytes: int, constants: Constants, feeders: int = 0) -> KernelCode:
        places = {"SQUARES": self.counting.squares, "LOGS": self.counting.logs, "PEAK": self.counting.peak}
        constants = {
            **job_constants(self.job),
            **{f"{total}_SLOT": slots.start for total, slots in places.items()},
            **{f"{total}_SLOTS": len(slots) for total, slots in places.items()},
            "TOTALS_BYTES": self.totals_bytes,
            "LEVELS": 2**self.job.level_bits,
            "Bin": f"u{8 * self.bin_bytes}",
            "KEY_COUNT": len(self.keys),
            "KEY_LIST": c_list(f"Key::{key}" for key in self.keys),
            "MOST_COUNT": self.most_count,
            "THREADS": threads,
            "SHARED_BYTES": shared_bytes,
            **constants,
        }
        return KernelCode(source(f"{name}.cu", constants), name, (threads + feeders,), shared_bytes)


class _ThreadPerWindow(Counter):
    """The kernels built on own_totals.cuh."""

    name: str

    @property
    @abstractmethod
    def cells_per_block(self) -> int: ...

    @property
    def counter_type(self) -> np.dtype:
        return np.min_scalar_type(self.most_count)

    @property
    def widths(self) -> list[int]:
        return sorted({self.job.pair_grid(offset)[1] for offset in self.job.offsets})

    @property
    def can_unroll(self) -> bool:
        return sum(self.widths) * self.streams <= _MOST_UNROLLED_COLUMNS and self.kinds * self.most_count < 2**16

    def own_bytes(self, counters: int) -> int:
        """For one thread's counters."""
        return (counters * self.counter_type.itemsize // 4 + 1) * 4

    def totals_memory_bytes(self, threads: int) -> int:
        gains = round_up(self.kinds * self.most_count * self.totals_bytes, 32)
        return gains + threads * self.own_bytes(self.reached_size)

    def _own_code(self, threads: int, shared_bytes: int, constants: Constants, feeders: int = 0) -> KernelCode:
        own: Constants = {
            "Counter": c_type(self.counter_type),
            "WIDTH_COUNT": len(self.widths),
            "WIDTH_LIST": c_list(self.widths),
        }
        return self._code(self.name, threads, shared_bytes, own | constants, feeders)

    def add_launches(self, levels: LevelPlanes, cells: Pair, shared_words: list[Word]) -> None:
        job, kernel = self.job, self.device.load(self.code)
        across, layers = ceil_div(cells[1], self.cells_per_block), levels.planes * len(job.groups)
        warm_up = (job.window[0] + 2) / job.step[0]
        strips = strip_count(self.device, cells[0], across * layers, kernel.resident_blocks, warm_up)
        levels.schedule.add(kernel, (across, strips, layers), [*shared_words, *int32(*cells)])


class OwnHistograms(_ThreadPerWindow):
    name = "count_in_own_histograms"

    @property
    def preloaded(self) -> bool:
        """Whether a counter has room to start at its bin's row of gains."""
        return self.kinds * self.most_count <= np.iinfo(self.counter_type).max

    def shared_bytes(self, threads: int) -> int:
        (height, width), at_once = self.job.window, self.tuning.rows_at_once
        rows, columns = round_up(height, at_once) + 2 * at_once, (threads - 1) * self.job.step[1] + width
        ring = self.streams * rows * columns * (2 if self.preloaded else 4)
        return round_up(threads * self.own_bytes(self.bins) + self.totals_memory_bytes(threads) + ring, 32)

    def resident_blocks(self, threads: int) -> int:
        """On one multiprocessor, as far as shared memory decides."""
        return self.device.limits.shared_per_multiprocessor // (self.shared_bytes(threads) + _RESERVED_SHARED_BYTES)

    @cached_property
    def cells_per_block(self) -> int:
        """The block size that keeps the most threads on a multiprocessor; 0 where none fits."""
        sizes = (128, 64, 192, 256, 160, 96, 320, 32)  # the first of equals wins
        allowed = [
            size
            for size in sizes
            if size + WARP <= self.tuning.most_threads and self.shared_bytes(size) <= self.tuning.most_shared_bytes
        ]
        return max(allowed, key=lambda size: min(size * self.resident_blocks(size), 1024), default=0)

    @property
    def fits(self) -> bool:
        dense = all(step <= min(side, 8) for step, side in zip(self.job.step, self.job.window, strict=True))
        small = self.own_bytes(self.bins) <= self.tuning.most_own_histogram_bytes and self.streams <= 16
        return dense and small and self.can_unroll and self.cells_per_block > 0

    @cached_property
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
        return self._own_code(threads, self.shared_bytes(threads), constants, feeders)


class Matching(_ThreadPerWindow):
    name = "count_by_matching"

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        super().__init__(device, job, counting)
        height, width = job.window
        self.threads = threads = self.tuning.threads(self.tuning.matching_threads)
        ring = (height + 1) * (threads + 2 * (width - 1)) * self.bin_bytes
        self.shared_bytes = round_up(self.totals_memory_bytes(threads) + ring + width * threads * 4, 32)

    @property
    def cells_per_block(self) -> int:
        return self.threads - (self.job.window[1] - 1)

    @property
    def fits(self) -> bool:
        height, width = self.job.window
        small = (
            height * width <= min(self.tuning.most_matching_area, 2**12 // 3)
            and self.shared_bytes <= self.tuning.most_shared_bytes
        )
        return (
            self.job.step == (1, 1)
            and self.streams == 1
            and small
            and self.can_unroll
            and self.cells_per_block >= width
        )

    @cached_property
    def code(self) -> KernelCode:
        return self._own_code(self.threads, self.shared_bytes, {})


class Together(Counter):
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
        self.threads = self.tuning.threads(min(self.tuning.together_threads, wanted))
        self.partials_bytes = round_up(self.threads // WARP * self.totals_bytes, 32)
        room = self.partials_bytes + self.table_bytes <= self.tuning.most_shared_bytes
        self.table_is_shared = room and not self.spans_launches

    @property
    def fits(self) -> bool:
        return True

    @cached_property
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
        return self._code("count_together", self.threads, shared_bytes, constants)

    def add_launches(self, levels: LevelPlanes, cells: Pair, shared_words: list[Word]) -> None:
        kernel, multiprocessors = self.device.load(self.code), self.device.limits.multiprocessors
        runs = levels.planes * len(self.job.groups) * ceil_div(cells[0], self.run_cells) * cells[1]
        affordable = max(self.tuning.most_scratch_bytes // 2 // self.table_bytes, 1)
        table_count = 0 if self.table_is_shared else min(runs, kernel.resident_blocks, affordable)
        tables = levels.schedule.pitched("tables", table_count, 1, self.table_bytes)
        blocks = table_count or 8 * kernel.resident_blocks
        updates = max(self.updates_per_run, WARP * self.run_cells)
        at_once = min(blocks, multiprocessors) * max(self.tuning.updates_per_launch // updates, 1)
        for first in range(0, runs, at_once):
            stop = min(first + at_once, runs)
            for turns in self._turns_by_launch(min(self.run_cells, cells[0])):
                arguments = *shared_words, *tables, *int32(*cells, *turns), first, stop
                levels.schedule.add(kernel, (min(blocks, stop - first),), arguments)

    def _turns_by_launch(self, cells: int) -> list[Pair]:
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
    candidates = (kind(device, job, counting) for kind in (OwnHistograms, Matching, Together))
    return next(candidate for candidate in candidates if candidate.fits)
