"""The launches for one tile: quantise, count each histogram, then sum and write the bands."""

from collections.abc import Sequence
from struct import pack
from typing import Any

from texturegpu.backend import Planes
from texturegpu.cuda.counting import counter_for
from texturegpu.cuda.device import MOST_GRID_ROWS, WARP, Device, KernelCode, Pitched, pitch_for, round_up
from texturegpu.cuda.levels import LevelPlanes, PixelReader, level_bytes
from texturegpu.cuda.source import source
from texturegpu.cuda.sums import sums_for
from texturegpu.jobs import Job, Task, level_bits, tasks_for
from texturegpu.moments import Moments
from texturegpu.quantize import Quantizer
from texturegpu.spec import Pair, Spec
from texturegpu.tiling import Tile


class JobKernels:
    """The kernels and tables of one job."""

    def __init__(self, device: Device, job: Job, level_count: int) -> None:
        self.device, self.job = device, job
        self.counters = [counter_for(device, job, counting) for counting in job.program.countings]
        self.sums = sums_for(device, job)
        self.weights = device.upload(job.program.weight_table(level_count))
        self.xlogx_table = device.upload(job.program.xlogx_table())
        self.count_planes = len(job.groups) * job.program.slots

    def _counted_cells(self, tile: Tile) -> Pair:
        """`sums_in_registers` loads totals four at a time, so whole fours are counted."""
        return tile.rows.count, round_up(tile.columns.count, 4 if self.job.step == (1, 1) else 1)

    def scratch_bytes(self, tile: Tile, planes: int) -> int:
        rows, columns = cells = self._counted_cells(tile)
        own = self.sums.scratch_bytes(tile.shape, planes) + sum(
            each.scratch_bytes(cells, planes) for each in self.counters
        )
        return planes * self.count_planes * rows * pitch_for(4 * columns) + own

    def launch(self, task: Task, levels: LevelPlanes, out: Any) -> None:
        rows, columns = cells = self._counted_cells(levels.tile)
        counts = Pitched.allocate(self.device, levels.count * self.count_planes, rows, 4 * columns)
        for counter in self.counters:
            counter.launch(levels, cells, counts, self.xlogx_table)
        tables = self.weights.ptr, self.xlogx_table.ptr, task.first_bin
        bands = self.device.address(out), *(stride // 4 for stride in out.strides[:3]), *task.first_bands
        self.sums.launch(levels, (*levels.fields(self.job.window), *counts.fields, *tables, *bands, *levels.tile.shape))


class Pipeline:
    """A Spec's kernels for one level count."""

    def __init__(self, device: Device, reader: PixelReader, spec: Spec, level_count: int) -> None:
        self._device, self._reader = device, reader
        self._level_bits = level_bits(level_count)
        tasks = tasks_for(spec, level_count)
        self.jobs = {job: JobKernels(device, job, level_count) for job in {task.job for task in tasks}}
        self._tasks = [(task, self.jobs[task.job]) for task in tasks]
        self._most_offsets = max(len(job.offsets) for job in self.jobs)

    def scratch_bytes(self, tile: Tile, planes: int) -> int:
        most = max(kernels.scratch_bytes(tile, planes) for kernels in self.jobs.values())
        return planes * level_bytes(tile, self._level_bits) + most

    def can_launch(self, tile: Tile, planes: int) -> bool:
        """Whether the grids and the 32-bit coordinates hold this much, and each launch is short."""
        layers, (rows, columns) = planes * self._most_offsets, tile.shape
        most_cells = self._device.tuning.cells_per_launch * self._device.limits.multiprocessors
        sides = len(tile.rows.padded), len(tile.columns.padded)
        return max(layers, rows) <= MOST_GRID_ROWS and max(sides) < 2**30 and layers * rows * columns <= most_cells

    def run(self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer], out: Any, all_valid: bool) -> None:
        """Queue the work. `planes` and `out` are on the device, and the rows of `out` are contiguous."""
        levels = self._reader.quantize(planes, tile, quantizers, self._level_bits, all_valid)
        for task, kernels in self._tasks:
            kernels.launch(task, levels, out)


def band_moments(device: Device, maps: Any) -> list[Moments]:
    """Of contiguous (bands, rows, columns) maps on the device."""
    bands, cells = len(maps), maps.size // len(maps)
    threads = device.tuning.threads(512)
    kernel = device.load(
        KernelCode(source("moments.cu", {"THREADS": threads}), "moments", (threads,), threads // WARP * 56)
    )
    shares = min(cells // 2**15 + 1, 32)
    results = device.allocate(bands * shares * 56)
    kernel((bands, shares), pack("3q", device.address(maps), cells, results.ptr))
    partials = device.download(results, (bands, shares, 7)).tolist()
    return [sum((Moments(int(count), *rest) for count, *rest in band if count), Moments()) for band in partials]
