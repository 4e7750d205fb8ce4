"""The least and greatest level in each window: down its columns, and then across them."""

import numpy as np

from texturegpu.compiler.jobs import Job
from .compiling import traced
from .pairs import TileLevels
from .primitives import LANES, i32, u32
from .tracing import Array, Variable, loop, maximum, minimum


def find_extremes(job: Job, levels: TileLevels, slot: np.ndarray) -> None:
    """Write each window's extremes to `slot`, as `Program.extremes_slot` describes them."""
    depth, height, width = levels.cells
    step = job.step[2]
    found = slot if step == 1 else np.empty((depth, height, levels.array.shape[2]), np.uint32)
    geometry = np.array([(depth, height, (width - 1) * step + 1), job.step, job.window])
    columns = np.zeros((2, levels.array.shape[2]), np.int32)
    _extremes(levels=levels.array, geometry=geometry, columns=columns, found=found)
    if step > 1:
        slot[..., :width] = found[..., : (width - 1) * step + 1 : step]


@traced
def _extremes(*, levels: Array, geometry: Array, columns: Array, found: Array) -> None:
    cells, step, window = (geometry[row].fields(3) for row in range(3))

    # An invalid level, −1, is the greatest of unsigned numbers and the least of signed ones.
    def none() -> tuple[Variable, Variable]:
        return Variable(u32(i32(-1), lanes=LANES)), Variable(i32(-1, lanes=LANES))

    for z in loop(cells[0]):
        for y in loop(cells[1]):
            for x in loop(0, cells[2] + window[2] - 1, LANES):
                least, greatest = none()
                for layer in loop(z * step[0], z * step[0] + window[0]):
                    for row in loop(y * step[1], y * step[1] + window[1]):
                        least.set(minimum(least, u32(levels.by(LANES)[layer, row, x])))
                        greatest.set(maximum(greatest, levels.by(LANES)[layer, row, x]))
                columns.by(LANES)[0, x], columns.by(LANES)[1, x] = least, greatest
            for x in loop(0, cells[2], LANES):
                least, greatest = none()
                for column in loop(x, x + window[2]):
                    least.set(minimum(least, u32(columns.by(LANES)[0, column])))
                    greatest.set(maximum(greatest, columns.by(LANES)[1, column]))
                found.by(LANES)[z, y, x] = least & 0xFFFF | u32(greatest) * 2**16
