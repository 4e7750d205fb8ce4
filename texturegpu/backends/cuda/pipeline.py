"""The launches for one tile: quantise, count each histogram, then sum and write the bands."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from texturegpu.backends.base import Planes
from texturegpu.backends.cuda.counting import counter_for
from texturegpu.backends.cuda.device import MOST_GRID_ROWS, WARP, Buffer, Device, KernelCode, ceil_div, round_up
from texturegpu.backends.cuda.levels import ImageLayout, LevelPlanes, RuleLayout, image_addresses, rule_table
from texturegpu.backends.cuda.schedule import Address, Schedule, int32
from texturegpu.backends.cuda.source import source
from texturegpu.backends.cuda.sums import sums_for
from texturegpu.backends.moments import Moments
from texturegpu.compiler.jobs import Job, Task, tasks_for
from texturegpu.grid import Tile, whole
from texturegpu.quantize import Quantizer
from texturegpu.spec import Spec
from texturegpu.spec.settings import Pair


class Part(NamedTuple):
    """How much is computed at a time."""

    planes: int
    cells: Pair
    needed_bytes: int


class JobKernels:
    """The kernels and tables of one job."""

    def __init__(self, device: Device, job: Job, level_count: int) -> None:
        self.job = job
        self.counters = [counter_for(device, job, counting) for counting in job.program.countings]
        self.sums = sums_for(device, job)
        self.weights = device.upload(job.program.weight_table(level_count))
        histograms = {"joint", *(counting.histogram for counting in job.program.countings)}
        self.xlogx_tables = {each: device.upload(job.program.xlogx_table(each)) for each in histograms}

    def add_launches(self, task: Task, levels: LevelPlanes, out_strides: tuple[int, ...], out_address: int) -> None:
        """Of `out_address`, only the alignment is used."""
        job, tile = self.job, levels.tile
        # `sums_in_registers` loads totals up to four at a time, so whole fours are counted.
        rows, columns = tile.rows.count, round_up(tile.columns.count, 4 if job.step == (1, 1) else 1)
        layers = levels.planes * len(job.groups) * job.program.slots
        inputs = *levels.words(job.window), *levels.schedule.pitched("counts", layers, rows, 4 * columns)
        for counter in self.counters:
            counter.add_launches(levels, (rows, columns), [*inputs, self.xlogx_tables[counter.counting.histogram].ptr])
        tables = self.weights.ptr, self.xlogx_tables["joint"].ptr, *int32(task.first_bin)
        firsts = (Address("out", band * out_strides[1]) for band in task.first_bands)
        in_floats = (size // 4 for size in (*out_strides[:3], math.gcd(out_address, *out_strides[:3], 16)))
        self.sums.add_launches(levels, [*inputs, *tables, *firsts, *in_floats, *int32(*tile.shape)])


class Pipeline:
    """A Spec's kernels for one level count. Not for two threads at once."""

    def __init__(self, device: Device, spec: Spec, level_count: int) -> None:
        self._device, self._spec, self._level_count = device, spec, level_count
        self._tasks = tasks_for(spec, level_count)
        self.jobs = {job: JobKernels(device, job, level_count) for job in {task.job for task in self._tasks}}
        self._most_offsets = max(len(job.offsets) for job in self.jobs)
        self._schedule = lru_cache(maxsize=32)(self._make_schedule)
        self._rules = lru_cache(maxsize=2)(self._upload_rules)

    def run(self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer], out: Any, all_valid: bool) -> None:
        """Queue the work. `planes` and `out` are on the device, and the rows of `out` are contiguous."""
        rules, rule_layout = self._rules(tuple(quantizers))
        address = self._device.address(out)
        schedule = self._schedule(
            tile, len(out), all_valid, ImageLayout.of(planes), rule_layout, out.strides, address % 16
        )
        schedule.run(out=address, rules=rules.ptr, **image_addresses(self._device, planes))

    def _make_schedule(
        self,
        tile: Tile,
        planes: int,
        all_valid: bool,
        image: ImageLayout,
        rules: RuleLayout,
        out_strides: tuple[int, ...],
        out_address: int,
    ) -> Schedule:
        levels = LevelPlanes(Schedule(self._device), tile, planes, self._level_count, all_valid)
        levels.add_quantize(image, rules)
        for task in self._tasks:
            self.jobs[task.job].add_launches(task, levels, out_strides, out_address)
        return levels.schedule

    def _upload_rules(self, quantizers: tuple[Quantizer, ...]) -> tuple[Buffer, RuleLayout]:
        table, layout = rule_table(quantizers)
        return self._device.upload(table), layout

    def _scratch_bytes(self, tile: Tile, planes: int) -> int:
        levels = LevelPlanes(Schedule(self._device), tile, planes, self._level_count, all_valid=False)
        for task in self._tasks:
            self.jobs[task.job].add_launches(task, levels, (0, 0, 0), 0)
        return sum(levels.schedule.scratch.values())

    def _can_launch(self, tile: Tile, planes: int) -> bool:
        """Whether the grids and the 32-bit coordinates hold this much, and each launch is short."""
        layers, spans = planes * self._most_offsets, (tile.rows, tile.columns)
        pixels = math.prod(span.count * min(span.step, span.window) for span in spans)
        short = layers * pixels <= self._device.tuning.pairs_per_launch * self._device.limits.multiprocessors
        return (
            short and max(layers, tile.rows.count) <= MOST_GRID_ROWS and max(len(span.padded) for span in spans) < 2**28
        )

    @cached_property
    def usual_budget(self) -> int:
        """Bytes of scratch for a part. Where one cell needs most of the tuned amount, smaller parts would not help."""
        one_cell = whole(self._spec, self._spec.step)
        return max(self._device.tuning.most_scratch_bytes, 2 * self._scratch_bytes(one_cell, 1))

    def part_size(self, tile: Tile, planes: int, staged_bands: int, uploaded_bytes: int, budget: int) -> Part:
        """Halve the work until it fits in `budget` bytes and in one set of launches.

        `staged_bands` is how many bands go back to the host, and `uploaded_bytes` how much comes up for each pixel.
        """
        while True:
            staged = 4 * planes * staged_bands * math.prod(tile.shape)
            uploaded = planes * len(tile.rows.padded) * len(tile.columns.padded) * uploaded_bytes
            is_one_cell = planes == 1 and tile.shape == (1, 1)
            # A small part downloads while the next is computed, but that alone is no reason to cut a thin one.
            downloads_well = staged <= self._device.tuning.download_bytes or (planes == 1 and _is_thin(tile))
            if is_one_cell or (downloads_well and self._can_launch(tile, planes)):
                needed = self._scratch_bytes(tile, planes) + 2 * staged + uploaded
                if is_one_cell or needed <= budget:
                    return Part(planes, tile.shape, needed)
            planes, tile = (ceil_div(planes, 2), tile) if planes > 1 else (1, _first_half(tile))


def _is_thin(tile: Tile) -> bool:
    """Whether the halo would be much of a tile half as tall."""
    return tile.rows.count * tile.rows.step < 8 * tile.rows.window


def _first_half(tile: Tile) -> Tile:
    """Whole rows copy best, so cut across them unless the tile is thin and wide."""
    rows, columns = tile.shape
    if rows > 1 and (rows > columns or not _is_thin(tile)):
        return next(tile.split(ceil_div(rows, 2), columns))
    return next(tile.split(rows, ceil_div(columns, 2)))


def band_moments(device: Device, maps: Any) -> list[Moments]:
    """Of contiguous (bands, rows, columns) maps on the device."""
    bands, cells = len(maps), maps.size // len(maps)
    threads = device.tuning.threads(512)
    kernel = device.load(
        KernelCode(source("moments.cu", {"THREADS": threads}), "moments", (threads,), threads // WARP * 56)
    )
    shares = min(cells // 2**15 + 1, 32)
    results = device.allocate(bands * shares * 56)
    schedule = Schedule(device)
    schedule.add(kernel, (bands, shares), (device.address(maps), cells, results.ptr))
    schedule.run()
    partials = device.download(results, (bands, shares, 7)).tolist()
    return [sum((Moments(int(count), *rest) for count, *rest in band if count), Moments()) for band in partials]
