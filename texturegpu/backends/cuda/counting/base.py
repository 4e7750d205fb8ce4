"""What the counting kernels' launchers share."""

from abc import ABC, abstractmethod

from texturegpu.backends.cuda.arguments import Fields
from texturegpu.backends.cuda.device import Device, KernelCode
from texturegpu.backends.cuda.levels import LevelPlanes
from texturegpu.backends.cuda.source import Constants, histogram_constants, job_constants, source
from texturegpu.compiler.jobs import Job
from texturegpu.compiler.program import Counting


class Counter(ABC):
    name: str  # of its kernel
    fits: bool  # whether it can count this histogram on this card

    def __init__(self, device: Device, job: Job, counting: Counting) -> None:
        self.device, self.tuning, self.job, self.counting = device, device.tuning, job, counting
        self.streams = len(job.groups[0]) * len(counting.keys) * job.window[0]
        self.most_count = job.most_count(counting)
        self.bin_bytes = 4 if counting.bins < 2**32 else 8
        self.entries = (1 + counting.is_mirrored) * self.most_count + 2 if counting.peak else 0

    @abstractmethod
    def cycles(self) -> float:
        """Roughly what one group of one cell takes of a multiprocessor, as fitted on an H100. Only ratios count."""

    @abstractmethod
    def add_launches(self, levels: LevelPlanes, arguments: Fields) -> None:
        """`arguments` are `CountingArguments` in histogram.cuh."""

    def _code(self, name: str, threads: int, shared_bytes: int, own: Constants) -> KernelCode:
        constants = job_constants(self.job) | histogram_constants(self.job, self.counting) | own
        text = source(f"{name}.cu", constants | {"THREADS": threads, "SHARED_BYTES": shared_bytes})
        return KernelCode(text, name, (threads,), shared_bytes)
