"""Chooses and launches the kernels that sum a job's pair terms and write its bands."""

from struct import pack

from texturegpu.cuda.device import WARP, Device, KernelCode, Pitched, ceil_div, pitch_for, strip_rows
from texturegpu.cuda.levels import SLACK_COLUMNS, LevelPlanes
from texturegpu.cuda.source import feature_constants, source
from texturegpu.jobs import Job
from texturegpu.spec import Pair

_MOST_UNROLLED_OFFSETS = 12


def _layout(job: Job) -> str:
    """Of the fields that both `Arguments` start with: Levels, Counts, Tables, Bands and the cells' Extent."""
    return f"3q2i 3q 2qi {4 + len(job.features)}q 2i"


class SumsInRegisters:
    def __init__(self, device: Device, job: Job, columns: int) -> None:
        self.device, self.job = device, job
        self.cells_per_warp = (WARP * columns - (job.window[1] - 1)) // columns * columns
        constants = {
            **feature_constants(job),
            "COLUMNS": columns,
            "CELLS_PER_WARP": self.cells_per_warp,
            "RESIDENT_WARPS": device.tuning.sum_resident_warps,
        }
        self.codes = [KernelCode(source("sums_in_registers.cu", constants), "sums_in_registers", (WARP,))]

    def scratch_bytes(self, cells: Pair, planes: int) -> int:
        return 0

    def launch(self, levels: LevelPlanes, fields: tuple[int, ...]) -> None:
        kernel, (height, width) = self.device.load(self.codes[0]), levels.tile.shape
        across = ceil_div(width, self.cells_per_warp)
        warm_up = self.job.window[0] / 6  # such rows only add terms
        rows = strip_rows(self.device, height, across * levels.count, kernel.resident_blocks, warm_up)
        arguments = pack(f"{_layout(self.job)} 5i0q", *fields, *levels.valid_rectangle(self.job.window), rows)
        kernel((across, ceil_div(height, rows), levels.count), arguments)


class SumsByPrefix:
    def __init__(self, device: Device, job: Job) -> None:
        self.device, self.job = device, job
        self.threads = device.tuning.threads(128)
        text = source("sums_by_prefix.cu", {**feature_constants(job), "THREADS": self.threads})
        self.codes = [KernelCode(text, name, (self.threads,)) for name in ("sum_columns", "scan_rows", "finish_cells")]

    def _scratch_shape(self, cells: Pair, planes: int) -> tuple[int, int, int]:
        """The planes, rows and columns of column sums."""
        job = self.job
        return planes * len(job.offsets) * job.program.words, cells[0], (cells[1] - 1) * job.step[1] + job.window[1]

    def scratch_bytes(self, cells: Pair, planes: int) -> int:
        layers, rows, width = self._scratch_shape(cells, planes)
        return layers * rows * pitch_for(width * self.job.program.word_bits // 8)

    def launch(self, levels: LevelPlanes, fields: tuple[int, ...]) -> None:
        job, planes, cells = self.job, levels.count, levels.tile.shape
        sum_columns, scan_rows, finish_cells = map(self.device.load, self.codes)
        layers, height, width = self._scratch_shape(cells, planes)
        sums = Pitched.allocate(self.device, layers, height, width * job.program.word_bits // 8)
        across, offsets = ceil_div(width, self.threads), planes * len(job.offsets)
        warm_up = max(job.window[0] / job.step[0] - 1, 0.1) / 2
        rows = strip_rows(self.device, height, across * offsets, sum_columns.resident_blocks, warm_up)
        arguments = pack(f"{_layout(job)} 3q3i0q", *fields, *sums.fields, width, planes, rows)
        sum_columns((across, ceil_div(height, rows), offsets), arguments)
        scan_rows((ceil_div(layers * height * WARP, self.threads),), arguments)
        finish_cells((ceil_div(cells[1], self.threads), height, planes), arguments)


def sums_for(device: Device, job: Job) -> SumsInRegisters | SumsByPrefix:
    program, tuning, width = job.program, device.tuning, job.window[1]
    if job.step == (1, 1) and len(job.offsets) <= _MOST_UNROLLED_OFFSETS:
        results = len(job.features) * (2 if job.combine == "range" else 1) * program.real_bits
        registers = (len(job.offsets) * program.words * program.word_bits + results) // 32
        for columns in 4, 2, 1:
            few_registers = columns <= tuning.most_columns_per_lane and columns * registers <= tuning.most_sum_registers
            half_the_lanes_write = width - 1 <= WARP * columns // 2
            if few_registers and half_the_lanes_write and width + columns <= SLACK_COLUMNS:
                return SumsInRegisters(device, job, columns)
    return SumsByPrefix(device, job)
