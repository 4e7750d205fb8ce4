"""Runs a Spec's tasks tile by tile, on threads. The kernels release the interpreter lock."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np

from texturegpu.backends.base import Backend, Planes
from texturegpu.backends.cpu.codegen import row_functions
from texturegpu.backends.cpu.counting import count, xlogx_table
from texturegpu.backends.cpu.sweep import COMBINES, MOST_COLUMNS, STRIDE, Inputs, Outputs, Scratch, sweep
from texturegpu.compiler.jobs import Task, tasks_for
from texturegpu.compiler.program import Program
from texturegpu.grid import Tile
from texturegpu.quantize import INVALID, Quantizer
from texturegpu.spec import Spec
from texturegpu.spec.settings import Pair

_TILE_ROWS = 256  # of pixels: enough that the halo and the interpreter cost little
_LEAST_TILE_ROWS = 32
_TILE_PIXEL_COLUMNS = 2048
_COUNT_BYTES = 2**24  # of histogram totals in a tile
_MOST_UPDATES = 2**28  # of histograms in a tile: about a second, which is how long Ctrl-C may wait

_weight_table = lru_cache(maxsize=16)(Program.weight_table)


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, spec: Spec, threads: int | None = None) -> None:
        super().__init__(spec)
        self.threads = threads or _default_threads()

    def compute(
        self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer], out: Any, *, all_valid: bool = False
    ) -> None:
        tasks = tasks_for(self.spec, quantizers[0].levels)

        def run(work: tuple[int, Tile]) -> None:
            index, part = work
            quantizer = quantizers[index % len(quantizers)]
            levels = _padded_levels(planes[(index, *part.source_in(tile))], part, quantizer)
            rows, columns = part.cells_in(tile)
            for task in tasks:
                _run_task(
                    task,
                    levels,
                    part,
                    quantizer.levels,
                    out[index],
                    (rows.start, columns.start),
                )
            if self.spec.step == (1, 1) and not all_valid:
                centres = levels[part.rows.window // 2 :, part.columns.window // 2 :][: part.shape[0], : part.shape[1]]
                if centres.min() == INVALID:
                    np.copyto(out[index, :, rows, columns], np.nan, where=centres == INVALID)

        # Down each column of tiles first: tiles side by side would fault on the same pages of a new output.
        parts = sorted(tile.split(*self._tile_shape(tasks, tile, len(out))), key=lambda part: part.columns.start)
        work = [(index, part) for part in parts for index in range(len(out))]
        if self.threads == 1 or len(work) == 1:
            for each in work:
                run(each)
            return
        pool = ThreadPoolExecutor(min(self.threads, len(work)), "texturegpu")
        try:
            list(pool.map(run, work))
        finally:
            pool.shutdown(cancel_futures=True)

    def _tile_shape(self, tasks: Sequence[Task], tile: Tile, planes: int) -> Pair:
        columns = _even_share(tile.columns.count, min(MOST_COLUMNS, _TILE_PIXEL_COLUMNS // tile.columns.step))
        totals = max(len(task.job.groups) * task.job.program.slots for task in tasks)
        rows = min(max(_TILE_ROWS, tile.rows.window) // tile.rows.step, _COUNT_BYTES // (4 * STRIDE * max(totals, 1)))
        updates = max(len(task.job.program.countings) * len(task.job.offsets) for task in tasks) * 2 * tile.rows.window
        rows = min(rows, _MOST_UPDATES // max(updates * (columns * tile.columns.step + tile.columns.window), 1))
        if self.threads > 1:  # a few tiles for each thread, so that none waits long at the end
            tiles_across = planes * -(-tile.columns.count // columns)
            rows = min(
                rows, max(tile.rows.count * tiles_across // (3 * self.threads), _LEAST_TILE_ROWS // tile.rows.step)
            )
        return _even_share(tile.rows.count, rows), columns


def _even_share(total: int, most: int) -> int:
    """The size of the fewest near-equal parts that are at most `most` long, or 1."""
    return -(-total // -(-total // max(most, 1)))


def _default_threads() -> int:
    if (asked := os.environ.get("NUMBA_NUM_THREADS", "")).isdecimal() and int(asked) > 0:
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _padded_levels(source: Planes, tile: Tile, quantizer: Quantizer) -> np.ndarray:
    levels = quantizer(source.pixels, source.valid)
    for axis, span in enumerate((tile.rows, tile.columns)):
        if span.padded.start < 0 or span.padded.stop > span.size:
            indices = span.source_indices()
            levels = levels.take(indices, axis)
            np.moveaxis(levels, axis, 0)[indices < 0] = INVALID
    return levels


def _run_task(task: Task, padded: np.ndarray, tile: Tile, level_count: int, out: np.ndarray, corner: Pair) -> None:
    job, program = task.job, task.job.program
    top, left = tile.rows.origin(job.window[0]), tile.columns.origin(job.window[1])
    height, width = (
        (cells - 1) * step + side for cells, step, side in zip(tile.shape, job.step, job.window, strict=True)
    )
    levels = np.ascontiguousarray(padded[top : top + height, left : left + width])
    tables = _weight_table(program, level_count), xlogx_table(program)
    inputs = Inputs(
        levels, np.array(job.groups), job.window, job.step, task.first_bin, *tables, count(job, levels, tile.shape)
    )
    outputs = Outputs(out, np.array(task.first_bands), COMBINES.index(job.combine), *corner)
    compiled = row_functions(program)
    scratch = Scratch.allocate(inputs, tile.shape[1], program.words, compiled.word, len(job.features), compiled.real)
    sweep(compiled.add_terms, compiled.evaluate, inputs, outputs, scratch)
