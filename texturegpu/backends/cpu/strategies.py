"""The ways from a tile of levels to a job's bands, and the choice among them."""

from collections.abc import Callable

import numpy as np

from texturegpu.compiler.jobs import Job
from texturegpu.spec.settings import Shape
from .codegen import row_functions
from .counting import count
from .sweep import Inputs, Outputs, Scratch, sweep

Strategy = Callable[[Job, Inputs, Outputs, Shape], None]  # the last is the tile's shape


def strategy_for(job: Job) -> Strategy:
    return _count_then_sum if job.program.countings else _sum_only


def _sum_only(job: Job, inputs: Inputs, outputs: Outputs, cells: Shape) -> None:
    _sum(job, inputs, np.empty((len(job.groups), cells[0], 0), np.uint32), outputs, cells[1])


def _count_then_sum(job: Job, inputs: Inputs, outputs: Outputs, cells: Shape) -> None:
    _sum(job, inputs, count(job, inputs.levels, cells), outputs, cells[1])


def _sum(job: Job, inputs: Inputs, counts: np.ndarray, outputs: Outputs, width: int) -> None:
    compiled = row_functions(job.program)
    scratch = Scratch.allocate(inputs, width, job.program.words, compiled.word, len(job.features), compiled.real)
    sweep(compiled.add_terms, compiled.evaluate, inputs, counts, outputs, scratch)
