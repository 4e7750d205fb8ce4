"""Runs a Spec's jobs tile by tile, on threads. The kernels release the interpreter lock."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from texturegpu.arrays import Planes
from texturegpu.backends.base import Backend
from texturegpu.compiler.jobs import Job, PlacedJob, jobs_for
from texturegpu.grid import Slices, Tile
from texturegpu.grid.span import Span
from texturegpu.quantize import INVALID, Quantizer
from texturegpu.spec import Spec
from texturegpu.spec.settings import Shape
from .pairs import Levels
from .strategies import count_then_sum

_TILE_ROWS = 256  # of pixels: enough that the halo and the interpreter cost little
_LEAST_TILE_ROWS = 32
_TILE_COLUMNS, _TILE_PIXEL_COLUMNS = 512, 2048
_COUNT_BYTES = 2**24  # of histogram totals in a tile
_MOST_UPDATES = 2**28  # of histograms in a tile: about a second, which is how long Ctrl-C may wait


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, spec: Spec, threads: int | None = None) -> None:
        super().__init__(spec)
        self.threads = threads or _default_threads()

    def compute(
        self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer], out: Any, *, all_valid: bool = False
    ) -> None:
        jobs = jobs_for(self.spec, quantizers[0].levels)

        def run(work: tuple[int, Tile]) -> None:
            index, part = work
            quantizer = quantizers[index % len(quantizers)]
            source, cells = planes[index, *part.source_in(tile)], part.cells_in(tile)
            levels = part.padded(quantizer(source.pixels, source.valid), INVALID)
            for placed in jobs:
                _run_job(placed, levels, part, quantizer.levels, out[index], cells)

        # Down each column of tiles first: tiles side by side would fault on the same pages of a new output.
        parts = sorted(
            tile.split(*self._tile_shape([each.job for each in jobs], tile, len(out))),
            key=lambda part: part.columns.start,
        )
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

    def _tile_shape(self, jobs: Sequence[Job], tile: Tile, planes: int) -> Shape:
        columns = _even_share(tile.columns.count, min(_TILE_COLUMNS, _TILE_PIXEL_COLUMNS // tile.columns.step))
        totals = max(len(job.groups) * job.program.slots for job in jobs)
        rows = min(max(_TILE_ROWS, tile.rows.window) // tile.rows.step, _COUNT_BYTES // (4 * columns * max(totals, 1)))
        updates = max(len(job.program.countings) * len(job.offsets) for job in jobs) * 2 * tile.rows.window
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


def _run_job(
    placed: PlacedJob, padded: np.ndarray, tile: Tile, level_count: int, out: np.ndarray, cells: Slices
) -> None:
    job = placed.job
    levels = Levels.of(padded[None, *map(Span.under, tile.spans, job.window)], (1, *tile.shape))
    groups = tuple(tuple((0, *offset) for offset in group) for group in job.groups)
    placed = replace(placed, job=replace(job, window=(1, *job.window), step=(1, *job.step), groups=groups))
    count_then_sum(placed, levels, level_count, out[:, None], [0, *(run.start for run in cells)])
