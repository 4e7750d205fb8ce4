"""The two quick kernels, which read planes of codes and are built on stacked.cuh."""

import math
from abc import abstractmethod

from texturegpu.backends.cuda.arguments import Fields
from texturegpu.backends.cuda.device import MOST_GRID_ROWS, WARP, Device, ceil_div, round_up, strip_count
from texturegpu.backends.cuda.levels import LevelPlanes
from texturegpu.backends.cuda.schedule import extent
from texturegpu.backends.cuda.source import Constants, c_list
from texturegpu.compiler.jobs import Job
from texturegpu.compiler.program import Counting
from texturegpu.grid.span import Span
from .base import Counter

_RESERVED_SHARED_BYTES = 1024  # the system's share of each resident block
_MOST_UNROLLED = 1200  # gains in a kernel's text; compiling takes long past this
_ENCODE_BYTES = 16  # for each thread
_WIDEST_MATCHED = 101  # a wider row spills so far out of the registers that a hashed histogram is quicker
_MOST_HALF_CODES = 2 * 0x7C00 - 1


class _OnCodes(Counter):
    threads: int
    shared_bytes: int
    cells_per_block: float
    margin = 0  # columns of codes before the first pair
    past_last_window: int  # columns of codes that are read, from the last window's first
    half_codes = False

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        super().__init__(device, job, counting)
        self.widths = sorted({max(job.pair_grid(offset)[2] for offset in group) for group in job.groups})
        self.code_bytes = 2 if counting.bins <= 2**16 else self.bin_bytes
        self.stack = 4 if self.most_count <= 2**8 else 2 if self.most_count <= 2**16 else 1
        self.gains = min(self.most_count, self.tuning.most_gains_bytes // counting.gain_bytes) if counting.logs else 0
        self.gains_bytes = round_up(counting.gain_bytes * (self.gains + 1), 8)
        most_gain = max((math.log(self.most_count) + 1) * 2**counting.log_bits, 8 * self.most_count)
        is_narrow = max(len(counting.logs), len(counting.squares)) < 2
        self.change_bytes = (
            4 if self.streams * job.window[2] * (8 * self.most_count if is_narrow else most_gain) < 2**31 else 8
        )

    @abstractmethod
    def own_constants(self) -> Constants: ...

    def resident_blocks(self, shared_bytes: int) -> int:
        """On one multiprocessor, as far as shared memory decides."""
        limits = self.device.limits
        room = limits.shared_per_multiprocessor // (shared_bytes + _RESERVED_SHARED_BYTES)
        return min(room, limits.blocks_per_multiprocessor) if shared_bytes <= self.tuning.most_shared_bytes else 0

    def add_launches(self, levels: LevelPlanes, arguments: Fields) -> None:
        job, (rows, columns) = self.job, arguments["cells"].values()
        layout: Constants = {
            "Code": f"u{8 * self.code_bytes}",
            "CODE_MARGIN": self.margin,
            "HALF_CODES": int(self.half_codes),
        }
        width = round_up((round_up(columns, 4) - 1) * job.step[2] + self.past_last_window, _ENCODE_BYTES)
        codes = self._add_encode(levels, layout, self.margin + width)
        constants: Constants = layout | {
            "STACK": self.stack,
            "Change": f"u{8 * self.change_bytes}",
            "TABULATED_GAINS": self.gains,
            "WIDTH_COUNT": len(self.widths),
            "WIDTH_LIST": c_list(self.widths),
        }
        kernel = self.device.load(
            self._code(self.name, self.threads, self.shared_bytes, constants | self.own_constants())
        )
        across, layers = math.ceil(columns / self.cells_per_block), levels.planes * len(job.groups)
        strips = strip_count(
            self.device, rows, across * layers, kernel.resident_blocks, (job.window[1] + 4) / job.step[1]
        )
        levels.schedule.add(kernel, (across, strips, layers), **arguments, codes=codes, width=width)

    def _add_encode(self, levels: LevelPlanes, layout: Constants, width: int) -> Fields:
        job, threads, own_columns = self.job, self.tuning.threads(128), _ENCODE_BYTES // self.code_bytes
        depth, rows, columns = (run.stop - run.start for run in map(Span.under, levels.tile.spans, job.window))
        planes = depth * len(job.offsets) * len(self.counting.keys)
        codes = {"planes": levels.schedule.pitched("codes", planes, rows, width * self.code_bytes)}
        kernel = self.device.load(self._code("encode", threads, 0, layout | {"COLUMNS": own_columns}))
        grid = ceil_div(width, threads * own_columns), min(rows, MOST_GRID_ROWS), depth
        source = {"levels": levels.fields(job.window), "pixels": extent(rows, columns)}
        levels.schedule.add(kernel, grid, **source, codes=codes, width=width)
        return codes


class Histograms(_OnCodes):
    name = "count_in_histograms"

    def __init__(self, device: Device, job: Job, counting: Counting, lanes: int) -> None:
        super().__init__(device, job, counting)
        (height, width), (step_y, step_x), teams = job.window[1:], job.step[1:], WARP // lanes
        self.lanes = lanes
        span = width + (self.stack - 1) * step_x
        lengths = (4, 2, 1) if lanes == 2 else (2, 1)  # longer loads would have more lanes look up pairs in vain
        vectors = [size for size in lengths if self.stack * step_x % size == 0]
        self.vector = min(vectors, key=lambda size: round_up(span, lanes // 2 * size) * (1 + 0.4 / size))
        self.past_last_window = round_up(span, lanes // 2 * self.vector)
        self.own = self.past_last_window // (lanes // 2)  # pairs for each lane in a turn
        warp_bytes = round_up(4 * teams * (counting.bins + self.entries + 1), 8)
        sizes = [warps for warps in (1, 2, 3, 4, 6, 8, 12, 16) if warps * WARP <= self.tuning.most_threads]
        resident = {warps: warps * self.resident_blocks(self.gains_bytes + warps * warp_bytes) for warps in sizes}
        warps = max(sizes, key=lambda warps: min(resident[warps], 16))  # the first of equals
        self.resident_warps, self.threads = resident[warps], warps * WARP
        self.shared_bytes, self.cells_per_block = self.gains_bytes + warps * warp_bytes, warps * teams * self.stack
        pairs_ahead = 24 if counting.peak else 48  # a peak doubles the loop's length
        self.ahead = max(min(self.tuning.most_turns_ahead, pairs_ahead // self.own), 1)
        is_short = self.own <= 32 and len(self.widths) * self.ahead * self.own * self.stack <= _MOST_UNROLLED
        is_dense = step_y <= 2 * height and self.streams <= 512
        self.fits = self.resident_warps > 0 and is_short and is_dense

    def cycles(self) -> float:
        job, gains = self.job, self.own * self.stack
        instructions = 40 + 10 * math.log2(self.lanes) + self.own * 6 + gains * 3.5
        wavefronts = self.own * self.lanes**0.7 * 2 + gains * 1.3
        turn = max(instructions / min(0.44 * self.resident_warps, 2.6), wavefronts)
        waits = 1 if self.resident_warps >= 12 else min(0.95 + 0.035 * self.lanes, 1.4)  # for shuffles, with few warps
        return turn * waits * self.streams * job.step[1] / (WARP // self.lanes * self.stack)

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
        self.half_codes = counting.bins <= _MOST_HALF_CODES
        self.columns = (
            4 if width <= self.tuning.widest_matched_by_fours and self.code_bytes <= 4 and not counting.peak else 2
        )
        self.threads = self.tuning.threads(
            64 if counting.peak else self.tuning.matching_threads * (1 if width < 32 else 2)
        )
        overlap = ceil_div(width - 1, self.columns)
        self.margin = round_up(width, _ENCODE_BYTES)
        self.past_last_window = width + self.margin + self.columns
        self.cells_per_block = (self.threads - overlap) * self.columns / job.step[2]
        posted = 4 * self.change_bytes * self.columns * (overlap + self.threads)
        reached = 4 * (self.entries + 1) * (self.threads * self.columns // self.stack if counting.peak else 1)
        self.shared_bytes = round_up(posted + self.gains_bytes + reached, 8)
        is_small = width <= min(_WIDEST_MATCHED, self.threads) and job.window[1] < 512 and 4 * self.most_count < 2**16
        is_short = 2 * sum(self.widths) * self.columns <= _MOST_UNROLLED
        self.fits = self.streams <= 64 and is_small and is_short and self.resident_blocks(self.shared_bytes) > 0

    def cycles(self) -> float:
        (height, width), step = self.job.window[1:], math.prod(self.job.step[1:])
        instructions = self.streams * (
            self.streams * 2 * width * height * (2 if self.half_codes else 3) + 8 * width + 20
        )
        return (
            instructions
            / 90
            * (1 + width / 128)
            * step
            * self.threads
            * self.columns
            / (self.cells_per_block * self.job.step[2])
        )

    def own_constants(self) -> Constants:
        return {"COLUMNS": self.columns, "WIDEST": self.widths[-1]}
