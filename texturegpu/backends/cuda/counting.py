"""The kernels that count one histogram of a job, and the choice among them."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise

from texturegpu.compiler.jobs import Job
from texturegpu.compiler.printer import word_bits_for
from texturegpu.compiler.program import Counting
from texturegpu.grid import Span
from texturegpu.spec.settings import Shape
from .arguments import Fields
from .device import MOST_GRID_ROWS, WARP, Device, KernelCode, ceil_div, extent, resident_blocks, round_up, strip_count
from .levels import LevelPlanes
from .source import Constants, c_list, histogram_constants, job_constants, source

_MOST_UNROLLED = 1200  # gains in a kernel's text; compiling takes long past this
_ENCODE_BYTES = 16  # for each thread
_WIDEST_MATCHED = 101  # a wider row spills so far out of the registers that a hashed histogram is quicker
_MOST_HALF_CODES = 2 * 0x7C00 - 1


class CountingKernel(ABC):
    name: str  # of its kernel
    fits: bool  # whether it can count this histogram on this card

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        self.device, self.tuning, self.job, self.counting = device, device.tuning, job, counting
        self.streams = len(job.groups[0]) * len(counting.keys) * job.window[0]
        self.most_count = job.most_count(counting)
        self.bin_bytes = word_bits_for(counting.bins) // 8
        self.entries = (1 + counting.is_mirrored) * self.most_count + 2 if counting.peak else 0

    @abstractmethod
    def cycles(self) -> float:
        """Estimate a multiprocessor's cycles for one group of one cell, as fitted on an H100. Only ratios count."""

    @abstractmethod
    def add_launches(self, levels: LevelPlanes, arguments: Fields) -> None:
        """Add the kernel's launches to the schedule. `arguments` are `CountingArguments` in histogram.cuh."""

    def _code(self, name: str, threads: int, shared_bytes: int, own: Constants) -> KernelCode:
        constants = job_constants(self.job) | histogram_constants(self.job, self.counting) | own
        text = source(f"{name}.cu", constants | {"THREADS": threads, "SHARED_BYTES": shared_bytes})
        return KernelCode(text, name, threads, shared_bytes)


class _OnCodes(CountingKernel):
    """The two quick kernels, which read planes of codes and are built on stacked.cuh."""

    threads: int
    shared_bytes: int
    workers_per_block: int  # threads or teams
    margin = 0  # columns of codes before the first pair
    past_last_window: int  # columns of codes that are read, from the last window's first
    half_codes = False

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        super().__init__(device, job, counting)
        self.widths = sorted({max(job.pair_grid(offset)[2] for offset in group) for group in job.groups})
        self.warm_up_rows = job.window[1] + 4 / job.window[0]  # what starting a strip costs
        self.code_bytes = 2 if counting.bins <= 2**16 else self.bin_bytes
        self.stack = next(windows for windows in (4, 2, 1) if self.most_count <= 2 ** (32 // windows))  # in a word
        self.gains = min(self.most_count, self.tuning.most_gains_bytes // counting.gain_bytes) if counting.logs else 0
        self.gains_bytes = round_up(counting.gain_bytes * (self.gains + 1), 8)
        most_gain: float = 8 * self.most_count
        if max(len(counting.logs), len(counting.squares)) > 1:
            most_gain = max(most_gain, (math.log(self.most_count) + 1) * 2**counting.log_bits)
        self.change_bytes = 4 if self.streams * job.window[2] * most_gain < 2**31 else 8

    @abstractmethod
    def own_constants(self) -> Constants: ...

    @abstractmethod
    def workers_for(self, columns: int) -> int:
        """Return how many threads or teams one plane of so many cells across takes."""

    def add_launches(self, levels: LevelPlanes, arguments: Fields) -> None:
        job = self.job
        rows, columns = arguments["cells"].values()
        layout: Constants = {"Code": f"u{8 * self.code_bytes}", "CODE_MARGIN": self.margin}
        layout["HALF_CODES"] = int(self.half_codes)
        width = round_up((round_up(columns, 4) - 1) * job.step[2] + self.past_last_window, _ENCODE_BYTES)
        codes = self._add_encode(levels, layout, self.margin + width)
        constants: Constants = layout | {
            "STACK": self.stack,
            "Change": f"u{8 * self.change_bytes}",
            "TABULATED_GAINS": self.gains,
            "WIDTH_COUNT": len(self.widths),
            "WIDTH_LIST": c_list(self.widths),
        }
        code = self._code(self.name, self.threads, self.shared_bytes, constants | self.own_constants())
        kernel = self.device.load(code)
        across = self.workers_for(columns)
        blocks, groups = ceil_div(levels.planes * across, self.workers_per_block), len(job.groups)
        strips = strip_count(rows, blocks * groups, kernel.resident_blocks, self.warm_up_rows / job.step[1])
        arguments = arguments | {"codes": codes, "width": width, "planes": levels.planes, "across": across}
        levels.schedule.add(kernel, (blocks, strips, groups), **arguments)

    def _add_encode(self, levels: LevelPlanes, layout: Constants, width: int) -> Fields:
        job, threads = self.job, self.tuning.threads(128)
        own_columns = _ENCODE_BYTES // self.code_bytes
        depth, rows, columns = (run.stop - run.start for run in map(Span.under, levels.tile.spans, job.window))
        planes = depth * len(job.offsets) * len(self.counting.keys)
        codes = {"planes": levels.schedule.pitched("codes", planes, rows, width * self.code_bytes)}
        kernel = self.device.load(self._code("encode", threads, 0, layout | {"COLUMNS": own_columns}))
        grid = ceil_div(width, threads * own_columns), min(rows, MOST_GRID_ROWS), depth
        pixels = extent(rows, columns)
        levels.schedule.add(kernel, grid, levels=levels.fields(job.window), pixels=pixels, codes=codes, width=width)
        return codes


class Histograms(_OnCodes):
    name = "count_in_histograms"

    def __init__(self, device: Device, job: Job, counting: Counting, lanes: int) -> None:
        super().__init__(device, job, counting)
        _, height, width = job.window
        _, step_y, step_x = job.step
        teams = WARP // lanes
        self.lanes = lanes
        span = width + (self.stack - 1) * step_x
        lengths = (4, 2, 1) if lanes == 2 else (2, 1)  # longer loads would have more lanes look up pairs in vain
        vectors = [size for size in lengths if self.stack * step_x % size == 0]
        self.vector = min(vectors, key=lambda size: round_up(span, lanes // 2 * size) * (1 + 0.4 / size))
        self.own = round_up(span, lanes // 2 * self.vector) // (lanes // 2)  # pairs for each lane in a turn
        if lanes == 2 and span <= 12:  # a lane has the whole row, so it skips what it loads past the end
            self.vector = max(vectors)
        self.past_last_window = round_up(span, lanes // 2 * self.vector)
        warp_bytes = round_up(4 * teams * (counting.bins + self.entries + 1), 8)
        sizes = [warps for warps in (1, 2, 3, 4, 6, 8, 12, 16) if warps * WARP <= self.tuning.most_threads]
        resident = {warps: warps * resident_blocks(device, self.gains_bytes + warps * warp_bytes) for warps in sizes}
        warps = max(sizes, key=lambda warps: min(resident[warps], 16))  # the first of equals
        self.resident_warps, self.threads = resident[warps], warps * WARP
        self.shared_bytes = self.gains_bytes + warps * warp_bytes
        self.workers_per_block = warps * teams
        pairs_ahead = 24 if counting.peak else 48  # a peak doubles the loop's length
        self.ahead = max(min(self.tuning.most_turns_ahead, pairs_ahead // self.own), 1)
        is_short = self.own <= 32 and len(self.widths) * self.ahead * self.own * self.stack <= _MOST_UNROLLED
        is_dense = step_y <= 2 * height and self.streams <= 512
        self.fits = self.resident_warps > 0 and is_short and is_dense

    def cycles(self) -> float:
        gains = self.own * self.stack
        instructions = 40 + 10 * math.log2(self.lanes) + self.own * 6 + gains * 3.5
        wavefronts = self.own * self.lanes**0.7 * 2 + gains * 1.3
        turn = max(instructions / min(0.44 * self.resident_warps, 2.6), wavefronts)
        waits = 1 if self.resident_warps >= 12 else min(0.95 + 0.035 * self.lanes, 1.4)  # for shuffles, with few warps
        return turn * waits * self.streams * self.job.step[1] / (WARP // self.lanes * self.stack)

    def workers_for(self, columns: int) -> int:
        return ceil_div(columns, self.stack)

    def own_constants(self) -> Constants:
        return {
            "LANES": self.lanes,
            "VECTOR": self.vector,
            "AHEAD": self.ahead,
            "RESIDENT_BLOCKS": max(min(self.resident_warps, 16) * WARP // self.threads, 1),
            "BINS": self.counting.bins,
            "NARROWEST": min(self.job.pair_grid(offset)[2] for offset in self.job.offsets),
        }


class Matching(_OnCodes):
    name = "count_by_matching"

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        super().__init__(device, job, counting)
        width = job.window[2]
        self.widths = sorted({job.pair_grid(offset)[2] for offset in job.offsets})
        self.half_codes = device.tuning.has_fast_halves and counting.bins <= _MOST_HALF_CODES
        self.columns, threads = 2, self.tuning.matching_threads
        if width >= 32:
            threads *= 2
        if counting.peak:
            threads = 64
        elif width * self.streams <= self.tuning.widest_matched_by_fours and self.code_bytes <= 4:
            self.columns = 4
            if self.half_codes:  # rows are then so quick that barriers count, and rows that only enter are cheap
                threads //= 2
                self.warm_up_rows //= 2
        if job.window[0] > 1:  # whose groups differ much in cost, which short strips even out
            self.warm_up_rows /= 4
        self.threads = self.tuning.threads(threads)
        self.overlap = ceil_div(width - 1, self.columns)
        self.batch = 1
        if len(job.groups[0]) == 1:
            most = max(self.tuning.most_tallies // (self.columns * (2 * width - 1)), 1)
            self.batch = ceil_div(self.streams, ceil_div(self.streams, most))
        self.margin = round_up(width, _ENCODE_BYTES)
        self.past_last_window = width + self.margin + self.columns
        self.workers_per_block = self.threads - self.overlap
        posted = 4 * self.change_bytes * self.columns * (self.overlap + self.threads)
        reached = 4 * (self.entries + 1) * (self.threads * self.columns // self.stack if counting.peak else 1)
        self.shared_bytes = round_up(posted + self.gains_bytes + reached, 8)
        has_room_in_tallies = self.streams * job.window[1] < 512 and 4 * self.most_count < 2**16
        is_small = width <= min(_WIDEST_MATCHED, self.threads) and has_room_in_tallies
        is_short = 2 * sum(self.widths) * self.columns <= _MOST_UNROLLED
        self.fits = self.streams <= 64 and is_small and is_short and resident_blocks(device, self.shared_bytes) > 0

    def cycles(self) -> float:
        _, height, width = self.job.window
        per_comparison = 2 if self.half_codes else 3
        instructions = self.streams * (self.streams * 2 * width * height * per_comparison + 8 * width + 20)
        per_pair = instructions / 90 * (1 + width / 128) * math.prod(self.job.step[1:])
        return per_pair * self.threads / self.workers_per_block

    def workers_for(self, columns: int) -> int:
        return ceil_div((columns - 1) * self.job.step[2] + 1, self.columns) + self.overlap

    def own_constants(self) -> Constants:
        return {"COLUMNS": self.columns, "BATCH": self.batch, "WIDEST": self.widths[-1]}


class BlockHistogram(CountingKernel):
    name = "count_in_block_histogram"
    fits = True  # it takes anything

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        super().__init__(device, job, counting)
        _, height, width = job.window
        step = job.step[1]
        self.run_cells = max(max(height, 16) // step, 1) if step < height else 1
        run_rows = height + (self.run_cells - 1) * step
        self.updates_per_run = self.streams * width * (2 * run_rows - height)
        self.spans_launches = self.updates_per_run > self.tuning.updates_per_launch
        self.turns_per_cell = len(job.groups[0]) if self.spans_launches else 1

        hashed_capacity = self.streams * width * run_rows * 2
        self.hashed = 4 * counting.bins > (4 + self.bin_bytes) * hashed_capacity
        if self.hashed:
            self.capacity, keys = hashed_capacity, self.bin_bytes * hashed_capacity
        else:
            self.capacity, keys = counting.bins, self.bin_bytes
        self.table_bytes = 32 + round_up(keys + 4 * (self.capacity + self.entries + 2), 32)
        # About four updates for each thread between barriers; but few large tables fit, and each must hide its waits.
        to_hide_waits = min(self.table_bytes // 256, 2 * self.streams * width)
        wanted = max(self.updates_per_run // self.run_cells // 4, to_hide_waits)
        self.threads = self.tuning.threads(min(self.tuning.block_histogram_threads, wanted))
        self.partials_bytes = round_up(self.threads // WARP * 16, 32)
        room = self.partials_bytes + self.table_bytes <= self.tuning.most_shared_bytes
        self.table_is_shared = room and not self.spans_launches

    def cycles(self) -> float:
        per_access = 3 if self.table_is_shared else 10
        accesses = 8 if self.hashed else 3
        return self.updates_per_run / self.run_cells * per_access * accesses

    def add_launches(self, levels: LevelPlanes, arguments: Fields) -> None:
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
        kernel = self.device.load(self._code(self.name, self.threads, shared_bytes, constants))
        cells = arguments["cells"]
        arguments = arguments | {"levels": levels.fields(self.job.window)}
        runs = levels.planes * len(self.job.groups) * ceil_div(cells["rows"], self.run_cells) * cells["columns"]
        affordable = max(self.tuning.most_scratch_bytes // 2 // self.table_bytes, 1)
        table_count = 0 if self.table_is_shared else min(runs, kernel.resident_blocks, affordable)
        tables = levels.schedule.pitched("tables", table_count, 1, self.table_bytes)
        blocks = table_count or 8 * kernel.resident_blocks
        updates = max(self.updates_per_run, WARP * self.run_cells)
        at_once = min(blocks, self.device.limits.multiprocessors) * max(self.tuning.updates_per_launch // updates, 1)
        for first in range(0, runs, at_once):
            stop = min(first + at_once, runs)
            for first_turn, stop_turn in self._turns_by_launch(min(self.run_cells, cells["rows"])):
                share = {"turns": {"start": first_turn, "stop": stop_turn}, "first_run": first, "stop_run": stop}
                levels.schedule.add(kernel, (min(blocks, stop - first),), **arguments, tables=tables, **share)

    def _turns_by_launch(self, cells: int) -> list[Shape]:
        """Return each launch's (start, stop) of a run's turns. The first cell fills the window; the others move it."""
        last = cells * self.turns_per_cell
        if not self.spans_launches:
            return [(0, last)]
        depth, height, width = self.job.window
        filled = self.turns_per_cell
        rows = self.tuning.updates_per_launch // (len(self.counting.keys) * depth * width)
        starts = *range(0, filled, max(rows // height, 1)), *range(filled, last, max(rows // (2 * self.job.step[1]), 1))
        return list(pairwise([*starts, last]))


def counter_for(device: Device, job: Job, counting: Counting) -> CountingKernel:
    """Return the quickest way in which this card can count this histogram. They all give the same bits."""
    teams = [Histograms(device, job, counting, lanes) for lanes in (2, 4, 8, 16, 32)]
    kernels = *teams, Matching(device, job, counting), BlockHistogram(device, job, counting)
    usable = [each for each in kernels if each.fits and each.name not in device.tuning.left_out]
    return min(usable, key=lambda each: each.cycles())
