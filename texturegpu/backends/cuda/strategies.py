"""The ways from a plane of levels to a job's bands, and the choice among them."""

import math
from typing import NamedTuple, Protocol

from texturegpu.compiler.jobs import Job
from texturegpu.compiler.program import Program
from texturegpu.features.family import MapKernel
from .arguments import Fields
from .counting import counter_for
from .device import WARP, Device, KernelCode, ceil_div, extent, round_up, strip_count
from .levels import SLACK_COLUMNS, LevelPlanes
from .runs import Runs
from .source import Constants, c_list, feature_constants, histogram_constants, job_constants, source

_MOST_UNROLLED_OFFSETS = 13
_MOST_SLICES_OF_OFFSETS = 52  # past this, a short strip in registers is mostly warm-up
_REGISTERS_PER_LANE = 65536 // WARP  # on a multiprocessor
_OTHER_REGISTERS = 36  # beyond those that hold a lane's sums, pairs, totals and results
_MOST_REGISTERS = 230
_MOST_PLANES, _REGISTERS_FOR_PLANES = 4, 48  # in a thread of `sum_columns`


class Strategy(Protocol):
    def add_launches(self, levels: LevelPlanes, job_arguments: Fields) -> None:
        """Write a job's bands. The arguments are `JobArguments` in features.cuh."""


def strategy_for(device: Device, job: Job) -> Strategy:
    """Return, for pairs, a summing kernel alone where little or nothing is counted, and otherwise `CountThenSum`."""
    if job.family.map_kernel is MapKernel.RUNS:
        return Runs(device, job)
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
        kernel = schedule.device.load(KernelCode(text, name, threads))
        grid = ceil_div(across, threads), rows, planes
        schedule.add(kernel, grid, columns=schedule.pitched("sums", planes, rows, 8 * width), **arguments)


def _term_table(program: Program, most_bytes: int) -> tuple[Constants, int]:
    """Return the constants of term_table.cuh, and the table's size. One that would be too large is left empty."""
    words, reach = program.words_of_k, program.window.top_level
    entry_bytes = len(words) * program.word_bits // 8
    if not words or (2 * reach + 1) * entry_bytes > most_bytes:
        words, reach, entry_bytes = (), 0, 8
    constants: Constants = {"TABULATED_COUNT": len(words), "TABULATED_LIST": c_list(words)}
    constants |= {"TABLE_REACH": reach, "TABLE_ALIGNMENT": math.gcd(entry_bytes, 16)}
    return constants, (2 * reach + 1) * entry_bytes


class SumsInRegisters:
    def __init__(self, device: Device, job: Job, columns: int, registers: int, counts_itself: bool) -> None:
        self.device, self.job = device, job
        # Reading totals makes the kernel wait on memory, and then whole 32-byte sectors are worth a few idle lanes.
        # A lone column can spare them only where it has many bands to write.
        waits = job.program.slots and not counts_itself and (columns > 1 or len(job.features) > len(job.offsets))
        multiple = 8 if waits else columns
        self.cells_per_warp = (WARP * columns - (job.window[2] - 1)) // multiple * multiple
        table, table_bytes = _term_table(job.program, device.tuning.most_term_table_bytes)
        resident_warps = min(_REGISTERS_PER_LANE // registers // 4 * 4, device.limits.blocks_per_multiprocessor)
        self.warps_on_card = resident_warps * device.limits.multiprocessors
        own: Constants = {"COLUMNS": columns, "CELLS_PER_WARP": self.cells_per_warp, "RESIDENT_WARPS": resident_warps}
        own["COUNTS_ITSELF"] = int(counts_itself)
        if counts_itself:
            own |= histogram_constants(job, *job.program.countings)
        text = source("sums_in_registers.cu", feature_constants(job) | table | own)
        self.code = KernelCode(text, "sums_in_registers", WARP, table_bytes)

    def warps_across(self, levels: LevelPlanes) -> int:
        return ceil_div((levels.tile.columns.count - 1) * self.job.step[2] + 1, self.cells_per_warp)

    def add_launches(self, levels: LevelPlanes, job_arguments: Fields) -> None:
        kernel = self.device.load(self.code)
        height, across = levels.tile.rows.count, self.warps_across(levels)
        warm_up = (1.2 + self.job.window[1] / 6) / self.job.step[1]  # rows that only add terms are cheap
        strips = strip_count(height, across * levels.planes, kernel.resident_blocks, warm_up)
        all_valid = levels.valid_box(self.job.window)
        levels.schedule.add(kernel, (across, strips, levels.planes), **job_arguments, all_valid=all_valid)


class SumsByPrefix:
    def __init__(self, device: Device, job: Job) -> None:
        self.device, self.job = device, job
        self.threads = device.tuning.threads(128)
        self.scans = job.window[2] > device.tuning.widest_unscanned
        self.planes = 1  # for each thread of `sum_columns`
        if job.window[0] > 2 * job.step[0]:
            registers = job.program.words * job.program.word_bits // 32
            self.planes = max(min(_MOST_PLANES, _REGISTERS_FOR_PLANES // registers), 1)
        own: Constants = {"THREADS": self.threads, "SCANS": self.scans, "PLANES": self.planes}
        text = source("sums_by_prefix.cu", feature_constants(job) | own)
        self.codes = [KernelCode(text, name, self.threads) for name in ("sum_columns", "scan_rows", "finish_cells")]

    def add_launches(self, levels: LevelPlanes, job_arguments: Fields) -> None:
        job, schedule = self.job, levels.schedule
        _, height, columns = levels.tile.shape
        sum_columns, scan_rows, finish_cells = map(self.device.load, self.codes)
        offsets = len(job.offsets)
        width = (columns - 1) * job.step[2] + job.window[2]
        layers = levels.planes * offsets * job.program.words
        sums = schedule.pitched("sums", layers, height, width * job.program.word_bits // 8)
        across = ceil_div(ceil_div(levels.planes, self.planes) * width, self.threads)
        warm_up = max(job.window[1] / job.step[1] - 1, 0.1) / 2
        strips = strip_count(height, across * offsets, sum_columns.resident_blocks, warm_up)
        arguments = job_arguments | {"sums": {"planes": sums}, "width": width, "planes": levels.planes}
        schedule.add(sum_columns, (across, strips, offsets), **arguments)
        if self.scans:
            schedule.add(scan_rows, (ceil_div(layers * height * WARP, self.threads),), **arguments)
        schedule.add(finish_cells, (ceil_div(columns, self.threads), height, levels.planes), **arguments)


class SumsOfDeepWindows(NamedTuple):
    """Keeps the sums in registers only for a volume that fills the card with strips of its whole height."""

    in_registers: SumsInRegisters
    by_prefix: SumsByPrefix

    def add_launches(self, levels: LevelPlanes, job_arguments: Fields) -> None:
        fills_card = self.in_registers.warps_across(levels) * levels.planes >= self.in_registers.warps_on_card
        chosen = self.in_registers if fills_card else self.by_prefix
        chosen.add_launches(levels, job_arguments)


def sums_for(device: Device, job: Job) -> Strategy:
    in_registers = sums_in_registers(device, job)
    if in_registers and len(job.offsets) * job.window[0] > _MOST_SLICES_OF_OFFSETS:
        return SumsOfDeepWindows(in_registers, SumsByPrefix(device, job))
    return in_registers or SumsByPrefix(device, job)


def sums_in_registers(device: Device, job: Job, counts_itself: bool = False) -> SumsInRegisters | None:
    """Return the strategy that keeps the sums in registers, or None where they do not fit."""
    program, tuning, width = job.program, device.tuning, job.window[2]
    is_dense = all(step <= 2 * side for step, side in zip(job.step[1:], job.window[1:], strict=True))
    if is_dense and len(job.offsets) <= _MOST_UNROLLED_OFFSETS and width + 4 <= SLACK_COLUMNS:
        results = len(job.features) * (2 if job.combine == "range" else 1) * program.real_bits // 32
        sums_and_pairs = len(job.offsets) * (program.words * program.word_bits // 32 + 2)
        per_column = sums_and_pairs + len(job.groups) * program.slots + results
        # Fewer columns leave registers for more warps; more columns leave fewer lanes idle at the window's edge.
        enough = next((each for each in (2, 4) if width - 1 <= WARP * each * tuning.most_idle_lanes), 4)
        for columns in 4, 2, 1:
            registers = _OTHER_REGISTERS + columns * per_column
            if columns <= enough and registers <= _MOST_REGISTERS and width - 1 <= WARP * columns // 2:
                return SumsInRegisters(device, job, columns, registers, counts_itself)
    return None
