"""Read, compute and write at once, in bounded memory.

Each frame goes through all three stages on one of several threads, so the stages of different frames overlap, and no
stage can be left waiting on a queue. The caller's thread opens the files, admits frames while they fit the budget,
and hands back their outcomes in order.
"""

import math
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

from texturegpu.engine.inputs import uneven_spacing
from texturegpu.errors import BackendError, Remark
from texturegpu.io.volume import Volume
from texturegpu.quantize import explicit_range, fixed_quantizer
from texturegpu.spec import Spec, for_volumes
from .budget import maps_shape, needs_streaming, read_shape, working_bytes
from .discovery import Input
from .engines import EngineChoice
from .frames import Frame, Reader
from .streaming import Stream

_LEAST_THREADS, _MOST_THREADS = 3, 16  # at least one for each stage
_SCRATCH_BYTES_A_PIXEL = 8  # for decoding or for the levels, which a frame never needs at once
_FAULTS = (ValueError, OSError, MemoryError, ImportError, BackendError)  # of one input; anything else ends the batch

FrameProgress = Callable[[Frame, float], None]  # takes a frame that is worked on in tiles, and the share that is done


@dataclass
class Outcome:
    """What became of one frame, or of the part of an input that could not be read."""

    input: Input
    title: str
    frame: int = 0
    share: float = 0.0  # of the input's frames; 0 where their number is not known
    pixels: int = 0
    error: str | None = None  # starts with the input's name
    skipped: bool = False
    backend: str | None = None  # None where nothing was computed
    own_levels: bool = False  # fitted to this frame's values alone
    warnings: list[str] = field(default_factory=list)  # about its levels
    remarks: list[Remark] = field(default_factory=list)  # about its files
    value: Any = None
    time: float | None = None  # of a video's frame
    is_limited: bool = False  # in range, as most video is
    numbered: bool = False  # as in `Frame`
    band: int | str | None = None


Outcomes = Generator[Outcome, None, None]


@dataclass(frozen=True)
class Task(ABC):
    """What to do with each frame. It can be pickled, for the workers of a cluster."""

    reader: Reader
    engine: EngineChoice
    memory: int  # bytes, for the whole process
    has_large_outcomes: ClassVar[bool] = False  # too large to pile up on a cluster
    joins_bands: ClassVar[bool] = False  # it takes a frame's bands together, and not as a frame each

    @property
    def spec(self) -> Spec:
        return self.engine.spec

    def fitted_to(self, frame: Frame) -> Self:
        """The task whose Spec has the frame's axes."""
        is_volume = isinstance(frame.plane, Volume)
        return replace(self, engine=replace(self.engine, spec=for_volumes(self.spec))) if is_volume else self

    @abstractmethod
    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        """Work on one frame, and fill in its outcome. Several threads call this at once."""

    def is_large(self, frame: Frame) -> bool:
        """Whether the frame must be taken a tile at a time, from its stream."""
        return needs_streaming(frame.plane, self.spec, self.memory, frame.part)

    def goes_in_tiles(self, frame: Frame) -> bool:
        """A large frame does, and so do several bands and a part of a scene, which are thus never read whole."""
        return self.is_large(frame) or len(frame.planes) > 1 or frame.part is not None

    def bytes_needed(self, frame: Frame) -> int:
        if self.is_large(frame):
            return self.memory
        pixel_bytes = 2 * (frame.plane.dtype.itemsize + 1) + _SCRATCH_BYTES_A_PIXEL
        maps_bytes = 4 * math.prod(maps_shape(frame.plane, self.spec, frame.part))
        return math.prod(read_shape(frame.plane, frame.part)) * pixel_bytes + maps_bytes


def process(task: Task, inputs: Iterable[Input], progress: FrameProgress = lambda frame, share: None) -> Outcomes:
    """Do the task on every frame of the inputs, and yield the outcomes in order. A fault fails only its own input."""
    threads = min(max(os.cpu_count() or 1, _LEAST_THREADS), _MOST_THREADS)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="texturegpu")
    in_hand = _WorkInHand(most_entries=4 * threads, most_bytes=working_bytes(task.memory))
    cancel = threading.Event()
    try:
        for item in inputs:
            said = set()  # a fault of the file comes again with each band
            for reader in [task.reader] if task.joins_bands else task.reader.by_band(item):
                files = ExitStack()
                try:
                    for frame in reader.frames(item, files):
                        fitted = task.fitted_to(frame)
                        size = fitted.bytes_needed(frame)
                        yield from in_hand.make_room(size)
                        in_hand.join(pool.submit(_attempt, fitted, frame, progress, cancel), size)
                except _FAULTS as error:
                    yield from in_hand.make_room(0)
                    if (cause := describe(item, item.title, error)) not in said:
                        said.add(cause)
                        in_hand.join(Outcome(item, item.title, error=cause))
                in_hand.join(files)
        yield from in_hand.empty()
    finally:
        cancel.set()
        pool.shutdown(wait=False, cancel_futures=True)


class _WorkInHand:
    """In order: frames, faults, and files to close once the frames before them are done."""

    def __init__(self, most_entries: int, most_bytes: int) -> None:
        self._entries: deque[tuple[Future[Outcome] | Outcome | ExitStack, int]] = deque()
        self._most_entries = most_entries
        self._free_bytes = most_bytes

    def join(self, entry: Future[Outcome] | Outcome | ExitStack, size: int = 0) -> None:
        self._entries.append((entry, size))
        self._free_bytes -= size

    def make_room(self, size: int) -> Iterator[Outcome]:
        """Yield what is finished, and wait for more until `size` bytes fit. A frame over the budget goes alone."""
        while self._entries:
            first, _ = self._entries[0]
            fits = size <= self._free_bytes and len(self._entries) < self._most_entries
            if fits and isinstance(first, Future) and not first.done():
                return
            yield from self._leave()

    def empty(self) -> Iterator[Outcome]:
        while self._entries:
            yield from self._leave()

    def _leave(self) -> Iterator[Outcome]:
        entry, size = self._entries.popleft()
        if isinstance(entry, ExitStack):
            entry.close()
        else:
            yield entry.result() if isinstance(entry, Future) else entry
        self._free_bytes += size


def _attempt(task: Task, frame: Frame, progress: FrameProgress, cancel: threading.Event) -> Outcome:
    plane, spec = frame.plane, task.spec
    pixels = math.prod(read_shape(plane, frame.part)) * len(frame.planes)
    outcome = Outcome(frame.input, frame.title, plane.index, frame.share, pixels, time=plane.time)
    outcome.numbered, outcome.band = frame.numbered, frame.band
    common = task.engine.levels or explicit_range(spec) or fixed_quantizer(spec, plane.dtype, plane.full_scale)
    outcome.own_levels, outcome.is_limited = not common, bool(plane.black)
    report = partial(progress, frame) if task.is_large(frame) else lambda share: None
    try:
        task.do(frame, Stream(plane, frame.mask, task.memory, report, cancel, frame.part), outcome)
        outcome.remarks += frame.remarks()
        uneven = isinstance(plane, Volume) and outcome.backend and uneven_spacing(spec, plane.georeference.spacing)
        if uneven and uneven not in outcome.warnings:
            outcome.warnings.append(uneven)
    except _FAULTS as error:
        outcome.error = describe(frame.input, frame.title, error)
    return outcome


def describe(item: Input, title: str, error: Exception) -> str:
    """The cause, after the title of the input or of one of its frames. A reader has put the input's there already."""
    return f"{title}: {(str(error) or type(error).__name__).removeprefix(f'{item.title}: ')}"
