"""Launches the kernels of region tables. `backends/regions/kernels.py` says what each gives."""

from functools import lru_cache
from typing import Any

import numpy as np

from texturegpu.backends.regions.kernels import LEVEL_BITS, Grid, Matrices
from texturegpu.backends.regions.segments import Arrays
from texturegpu.compiler.program import Program
from .arguments import layout_of
from .device import WARP, Device, KernelCode, Schedule, ceil_div
from .source import formula_constants, source, tally_constants

_SHARE = 1024  # pixels, for a warp


class CudaKernels:
    def __init__(self, device: Device, xp: Any) -> None:
        self.device, self.xp, self.arrays = device, xp, Arrays(xp, self._reduce)
        self.threads = threads = device.tuning.threads(128)
        self._items = source("region_items.cu", {"THREADS": threads, "LEVEL_BITS": LEVEL_BITS})
        self._reductions = {
            how: source("reduce_segments.cu", {"THREADS": threads, "IS_SUM": how == "add"}) for how in ("add", "fmax")
        }
        self._prepared = lru_cache(maxsize=32)(self._prepare)

    def _launch(self, code: KernelCode, blocks: int, **arguments: Any) -> None:
        """Launch a kernel. The arguments that it does not read can be left out."""
        given = {name: self.device.address(each) if hasattr(each, "ndim") else each for name, each in arguments.items()}
        schedule = Schedule(self.device)
        schedule.add(self.device.load(code), (blocks,), **dict.fromkeys(layout_of(code.source).names or (), 0) | given)
        schedule.run()

    def _reduce(self, reduction: str, values: Any, starts: Any) -> Any:
        results, values = self.xp.empty(len(starts) - 1), self.xp.ascontiguousarray(values)
        code = KernelCode(self._reductions[reduction], "reduce_segments", self.threads, self.threads // WARP * 8)
        self._launch(code, len(results), values=values, starts=starts, results=results)
        return results

    def _each(self, name: str, grid: Grid, steps: list[int] | None = None, **own: Any) -> Any:
        """Launch a kernel of region_items.cu, by default with a thread and a result for each listed pixel."""
        arguments = {"codes": grid.codes, "places": grid.places, "count": len(grid.places)} | own
        if steps:
            arguments |= {"steps": self.xp.asarray(np.array(steps)), "step_count": len(steps)}
        if "results" not in own:
            arguments["results"] = self.xp.empty_like(grid.levels)
        code = KernelCode(self._items, name, self.threads)
        self._launch(code, ceil_div(arguments["count"], self.threads), **arguments)
        return arguments["results"]

    def pair_ends(self, grid: Grid, step: int) -> Any:
        return self._each("pair_ends", grid, step=step)

    def run_lengths(self, grid: Grid, step: int) -> Any:
        return self._each("run_lengths", grid, step=step)

    def neighbours(self, grid: Grid, steps: list[int]) -> tuple[Any, Any]:
        distances = self.xp.empty(len(grid.levels))
        return self._each("neighbours", grid, steps, distances=distances), distances

    def zones(self, grid: Grid, steps: list[int]) -> Any:
        parents = self.xp.arange(grid.codes.size, dtype=np.int32)
        self._each("join_zones", grid, steps, parents=parents)
        return self._each("name_zones", grid, parents=parents)

    def depths(self, grid: Grid, axes: range) -> Any:
        depths = self.xp.full(grid.codes.size, 2**30, np.int32)
        for axis in axes:
            step, length = grid.codes.strides[axis] // 8, grid.codes.shape[axis]
            self._each("deepen", grid, step=step, line_length=length, count=depths.size // length, results=depths)
        return depths

    def _prepare(self, program: Program) -> tuple[str, Any]:
        constants = formula_constants(program) | tally_constants(program) | {"SHARE": _SHARE, "THREADS": self.threads}
        constants["RESIDENT_WARPS"] = min(24, self.device.limits.blocks_per_multiprocessor)
        return source("region_matrices.cu", constants | {"Total": "u64"}), self.device.upload(program.xlogx_table())

    def _prepare_launch(self, program: Program, matrices: Matrices) -> tuple[str, dict[str, Any]]:
        text, xlogx = self._prepared(program)
        arguments = matrices._asdict()
        tables = {"weights": 0, "xlogx": xlogx.ptr, "first_bin": arguments.pop("first_bin")}
        segments = {"starts": matrices.segments.starts, "segments": len(matrices.segments)}
        return text, arguments | segments | {"tables": tables, "pitch": matrices.totals.shape[1]}

    def add_items(self, program: Program, matrices: Matrices, levels: Any, columns: Any, offset: int) -> None:
        text, arguments = self._prepare_launch(program, matrices)
        blocks = len(matrices.segments) + len(levels) // _SHARE
        code = KernelCode(text, "add_items", WARP, 10 * _SHARE + 4)
        self._launch(code, blocks, **arguments, levels=levels, columns=columns, offset=offset)

    def features(self, program: Program, matrices: Matrices) -> Any:
        text, arguments = self._prepare_launch(program, matrices)
        count = len(matrices.segments)
        values = self.xp.empty((len(program.formulas.results), count))
        code = KernelCode(text, "region_features", self.threads)
        self._launch(code, ceil_div(count, self.threads), **arguments, values=values)
        return values
