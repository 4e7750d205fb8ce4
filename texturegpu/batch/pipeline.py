"""Read, compute and write at once, in bounded memory.

Each frame goes through all three stages on one of several threads, so the stages of different frames overlap, and no
stage can be left waiting on a queue. The caller's thread opens the files, admits frames while they fit the budget,
and hands back their outcomes in order.
"""

import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

from texturegpu.engine.maps import Sweep
from texturegpu.engine.tiles import Budget, TiledImage, maps_bytes, needs_tiles, working_bytes
from texturegpu.errors import BackendError, CannotStart, Remark
from texturegpu.image import Channel
from texturegpu.quantize import Quantizers
from texturegpu.quantize.warnings import channel_title, scale_hint
from .discovery import Input
from .setup import Setup, Work, usable_cores

_LEAST_THREADS, _MOST_THREADS = 3, 16  # at least one for each stage
_SCRATCH_BYTES_A_PIXEL = 8  # for decoding or for the levels, which a frame never needs at once
FAULTS = (ValueError, OSError, MemoryError, ImportError, BackendError)  # of one input; anything else ends the batch

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]  # as `map`, but perhaps in workers
FrameProgress = Callable[[str, float], None]  # takes the title of a frame in tiles, and the share that is done


@dataclass
class Outcome:
    """What became of one frame, or of the part of an input that could not be read."""

    input: Input
    title: str
    frame: int = 0
    numbered: bool = False  # as in `Work`
    share: float = 0.0
    pixels: int = 0
    channels: tuple[Channel, ...] | None = None
    error: str | None = None  # starts with the input's name
    skipped: bool = False
    backend: str | None = None  # None where nothing was computed
    warnings: list[str] = field(default_factory=list)  # about its levels
    remarks: list[Remark] = field(default_factory=list)  # about its files
    value: Any = None
    entry: Any = None  # of a table: the `journal.Entry` of its rows

    @property
    def parts(self) -> set[tuple[int, Channel | None]]:
        return {(self.frame, channel) for channel in self.channels or [None]}


Outcomes = Generator[Outcome, None, Any]


@dataclass(frozen=True)
class Footprint:
    """The bytes of some frames: in the worker that reads them, and in the back end that computes for it."""

    held: int = 0
    computed: int = 0

    def __add__(self, other: "Footprint") -> "Footprint":
        return Footprint(self.held + other.held, self.computed + other.computed)

    def holds(self, other: "Footprint") -> bool:
        return other.held <= self.held and other.computed <= self.computed


@dataclass(frozen=True)
class Task(ABC):
    """What to do with each frame. It can be pickled, for workers."""

    setup: Setup
    computes: ClassVar[bool] = True  # False for a pass that only looks at the values

    @property
    def has_large_outcomes(self) -> bool:
        """Whether they are too large to pile up on a cluster."""
        return False

    @property
    def library_bytes(self) -> int:
        """The memory that its libraries take in a process, beyond that of reading and counting."""
        return 0

    @property
    def only_copies_maps(self) -> bool:
        """Whether it does no more with the maps than put their bytes in a file."""
        return False

    @abstractmethod
    def do(self, work: Work, tiled: TiledImage, outcome: Outcome) -> None:
        """Work on one frame, and fill in its outcome. Several threads call this at once."""

    def has_result(self, work: Work) -> bool:
        """Say, with no pixel read, whether an earlier run's result stands for the frame's automatic range."""
        return False

    def setups_for(self, item: Input) -> list[Setup]:
        """Return one for each time that the input is to be gone through."""
        return [self.setup]

    def is_large(self, work: Work) -> bool:
        """Say whether the frame must be taken a tile at a time."""
        return needs_tiles(work.subject.image, work.area, work.spec, work.cells, self.setup.memory)

    def bytes_needed(self, work: Work) -> int:
        """Return the memory that a frame takes, if it is not large."""
        return _pixel_bytes(work) + work.subject.image.channel_count * maps_bytes(work.spec, work.cells)

    def bytes_of_large(self, work: Work) -> int:
        """Return the memory that a large frame takes, which is by default all."""
        return self.setup.memory

    def footprint(self, work: Work) -> Footprint:
        """Return the memory that it takes when a worker has it."""
        return Footprint(_pixel_bytes(work), self.bytes_needed(work))


def _pixel_bytes(work: Work) -> int:
    return work.pixel_count * (2 * (work.subject.image.dtype.itemsize + 1) + _SCRATCH_BYTES_A_PIXEL)


class Assignment(NamedTuple):
    task: Task
    work: Work


Step = Assignment | Outcome | ExitStack  # a frame to do, a fault, or files to close once their frames are done


def process(task: Task, inputs: Iterable[Input], progress: FrameProgress = lambda title, share: None) -> Outcomes:
    """Do the task on every frame of the inputs, and yield the outcomes in order. A fault fails only its own input."""
    memory = task.setup.memory
    threads = min(task.setup.threads or max(usable_cores(), _LEAST_THREADS), _MOST_THREADS)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="texturegpu")
    in_hand = _WorkInHand(most_entries=4 * threads, most_bytes=working_bytes(memory))
    cancel = threading.Event()

    def admit(task: Task, work: Work) -> Iterator[Outcome]:
        if task.is_large(work):
            size, budget = task.bytes_of_large(work), Budget(memory, cancel=cancel)
            if size == memory:  # so that it is alone
                budget.progress = partial(progress, work.title)
        else:
            size, budget = task.bytes_needed(work), None
        yield from in_hand.make_room(size)
        in_hand.join(pool.submit(attempt, task, work, budget), size)

    try:
        for item in inputs:
            for step in steps_of(task, item):
                if isinstance(step, Assignment):
                    yield from admit(*step)
                else:
                    yield from in_hand.make_room(0)
                    in_hand.join(step)
        yield from in_hand.make_room(sys.maxsize)
    finally:
        cancel.set()
        pool.shutdown(wait=False, cancel_futures=True)


def steps_of(task: Task, item: Input) -> Iterator[Step]:
    """Open an input, once for each of the task's passes."""
    said = set()  # a fault of the file comes again each time that it is opened
    for setup in task.setups_for(item):
        files = ExitStack()
        try:
            own = None
            for work in setup.frames(item, files):
                own = own or _starting_with(work, task)
                yield Assignment(own, work)
        except CannotStart:
            raise
        except FAULTS as error:
            cause = describe(item, item.title, error)
            if cause not in said:
                said.add(cause)
                yield Outcome(item, item.title, error=cause)
        yield files


def _starting_with(first: Work, task: Task) -> Task:
    """Return the task for an input's frames. A pipe cannot be read ahead, so it takes its first frame's range."""
    if not (task.setup.fits_run and first.input.is_stream):
        return task
    return replace(task, setup=replace(task.setup, ranges=task.setup.own_ranges(first, first.tiled(None))))


class _WorkInHand:
    """Holds the steps that have been begun, in their order."""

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
            first, taken = self._entries[0]
            fits = size <= self._free_bytes and len(self._entries) < self._most_entries
            if fits and isinstance(first, Future) and not first.done():
                return
            self._entries.popleft()
            if isinstance(first, ExitStack):
                first.close()
            elif isinstance(first, Future):
                yield first.result()
            else:
                yield first
            self._free_bytes += taken


def attempt(task: Task, work: Work, budget: Budget | None) -> Outcome:
    """Do the task on one frame. A fault of the frame is left in its outcome."""
    image = work.subject.image
    outcome = Outcome(work.input, work.title, image.metadata.frame, work.numbered, work.share, work.pixel_count)
    outcome.channels = image.channels
    fitted = work.input.partly_fitted
    if fitted and not outcome.parts <= fitted.parts:
        outcome.error = fitted.error
        return outcome
    try:
        task.do(work, work.tiled(budget), outcome)
        outcome.remarks += work.subject.remarks()
    except CannotStart:
        raise
    except FAULTS as error:
        outcome.error = describe(work.input, work.title, error)
    return outcome


def describe(item: Input, title: str, error: Exception) -> str:
    """Return the cause, after the title of the input or of one of its frames. A reader has named the input already."""
    return f"{title}: {(str(error) or type(error).__name__).removeprefix(f'{item.title}: ')}"


def start_sweep(setup: Setup, work: Work, tiled: TiledImage, given: Quantizers | None, outcome: Outcome) -> Sweep:
    """Fit a frame's levels, and note in its outcome where they leave it little texture, or it has no valid pixel."""
    if not tiled.budget:
        _ = tiled.planes  # now, while another thread may be starting the back end
    engine = setup.engine_for(work.spec)
    outcome.backend = engine.backend.name

    def note_empty(channel: int) -> None:
        reason = _nothing_valid_warning(work, channel)
        if reason:
            outcome.warnings.append(channel_title(tiled.image, channel) + reason)

    return Sweep(engine, tiled, outcome.warnings.append, given, work.subject.cells, note_empty)


def _nothing_valid_warning(work: Work, channel: int) -> str | None:
    subject = work.subject
    if work.spec.valid_range:
        return f"no pixel is valid under --valid-range, so all is NaN{scale_hint(subject.image, channel)}"
    if work.spec.decibels and not subject.mask:
        return "no pixel is above 0, so all is NaN; if its values are decibels already, give --no-decibels"
    if subject.mask and subject.mask.is_empty:
        return None
    pixels = "every pixel within --bounds" if subject.cells else "every pixel"
    cause = "nodata or outside the mask" if subject.mask else "nodata"
    return f"{pixels} is {cause}, so all is NaN"
