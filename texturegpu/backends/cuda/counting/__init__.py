"""The kernels that count one histogram of a job, and the choice among them."""

from texturegpu.backends.cuda.device import Device
from texturegpu.compiler.jobs import Job
from texturegpu.compiler.program import Counting
from .base import Counter
from .block import BlockHistogram
from .stacked import Histograms, Matching


def candidates(device: Device, job: Job, counting: Counting) -> list[Counter]:
    """Each way in which this card can count this histogram. They all give the same bits."""
    teams = [Histograms(device, job, counting, lanes) for lanes in (2, 4, 8, 16, 32)]
    return [
        each for each in (*teams, Matching(device, job, counting), BlockHistogram(device, job, counting)) if each.fits
    ]


def counter_for(device: Device, job: Job, counting: Counting) -> Counter:
    wanted = [each for each in candidates(device, job, counting) if each.name not in device.tuning.left_out]
    return min(wanted, key=lambda each: each.cycles())
