"""Chooses and launches the kernels that sum a job's pair terms and write its bands."""

import math
from typing import Protocol

from texturegpu.compiler.jobs import Job
from texturegpu.compiler.program import Program
from .arguments import Fields
from .device import WARP, Device, KernelCode, ceil_div, strip_count
from .levels import SLACK_COLUMNS, LevelPlanes
from .source import Constants, c_list, feature_constants, histogram_constants, source

_MOST_UNROLLED_OFFSETS = 13
_REGISTERS_PER_LANE = 65536 // WARP  # on a multiprocessor
_OTHER_REGISTERS = 36  # beyond those that hold a lane's sums, pairs, totals and results
_MOST_REGISTERS = 230


class Strategy(Protocol):
    def add_launches(self, levels: LevelPlanes, job_arguments: Fields) -> None:
        """Write a job's bands. The arguments are `JobArguments` in features.cuh."""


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
        own: Constants = {"COLUMNS": columns, "CELLS_PER_WARP": self.cells_per_warp, "RESIDENT_WARPS": resident_warps}
        own["COUNTS_ITSELF"] = int(counts_itself)
        if counts_itself:
            own |= histogram_constants(job, *job.program.countings)
        text = source("sums_in_registers.cu", feature_constants(job) | table | own)
        self.code = KernelCode(text, "sums_in_registers", (WARP,), table_bytes)

    def add_launches(self, levels: LevelPlanes, job_arguments: Fields) -> None:
        kernel = self.device.load(self.code)
        _, height, width = levels.tile.shape
        across = ceil_div((width - 1) * self.job.step[2] + 1, self.cells_per_warp)
        warm_up = (1.2 + self.job.window[1] / 6) / self.job.step[1]  # rows that only add terms are cheap
        strips = strip_count(self.device, height, across * levels.planes, kernel.resident_blocks, warm_up)
        all_valid = levels.valid_box(self.job.window)
        levels.schedule.add(kernel, (across, strips, levels.planes), **job_arguments, all_valid=all_valid)


class SumsByPrefix:
    def __init__(self, device: Device, job: Job) -> None:
        self.device, self.job = device, job
        self.threads = device.tuning.threads(128)
        text = source("sums_by_prefix.cu", {**feature_constants(job), "THREADS": self.threads})
        self.codes = [KernelCode(text, name, (self.threads,)) for name in ("sum_columns", "scan_rows", "finish_cells")]

    def add_launches(self, levels: LevelPlanes, job_arguments: Fields) -> None:
        job, schedule = self.job, levels.schedule
        _, height, columns = levels.tile.shape
        sum_columns, scan_rows, finish_cells = map(self.device.load, self.codes)
        offsets = levels.planes * len(job.offsets)
        width = (columns - 1) * job.step[2] + job.window[2]
        layers = offsets * job.program.words
        sums = schedule.pitched("sums", layers, height, width * job.program.word_bits // 8)
        across = ceil_div(width, self.threads)
        warm_up = max(job.window[1] / job.step[1] - 1, 0.1) / 2
        strips = strip_count(self.device, height, across * offsets, sum_columns.resident_blocks, warm_up)
        arguments = job_arguments | {"sums": {"planes": sums}, "width": width, "planes": levels.planes}
        schedule.add(sum_columns, (across, strips, offsets), **arguments)
        schedule.add(scan_rows, (ceil_div(layers * height * WARP, self.threads),), **arguments)
        schedule.add(finish_cells, (ceil_div(columns, self.threads), height, levels.planes), **arguments)


def sums_for(device: Device, job: Job) -> Strategy:
    return sums_in_registers(device, job) or SumsByPrefix(device, job)


def sums_in_registers(device: Device, job: Job, counts_itself: bool = False) -> Strategy | None:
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
