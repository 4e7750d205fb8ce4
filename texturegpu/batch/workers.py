"""Many small inputs at once, in worker processes. They compute for themselves, or ask this one, which has the card.

In one process, the interpreter's lock would let only one file at a time be opened, checked or described.
"""

import os
import pickle
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from texturegpu.backends.cuda.card import cards
from texturegpu.engine.sharing import Call, CellsCall
from texturegpu.engine.tiles import working_bytes
from texturegpu.errors import CannotStart
from .chunks import ChunkJob, measure
from .discovery import Input
from .pipeline import FAULTS, Footprint, Outcome, Task
from .pool import ANSWERS_AT_ONCE, Ask, Pool
from .setup import Setup, usable_cores

LEAST_INPUTS = 32  # fewer are done before the workers would have started
_CAN_START = os.name == "posix" and "python" in Path(sys.executable or "").name.lower()  # not so within QGIS
_USUAL_WORKER_BYTES = 2**25  # of its own, before it has read anything
_CPU_BACKEND_BYTES = 48 * 2**20  # of Numba and the compiled code
_LEAST_ROOM = 24 * 2**20  # for a worker's frames
_CALL_BYTES, _CALL_BYTES_ON_CARD = 2**27, 2**31  # that a back end may take for a stack of frames
_MOST_HANDED_BYTES = 2**26  # of a frame with its maps
_FRAMES_A_CALL = 4
_SAMPLED = 5  # inputs, from which the others' size is guessed


class Workers:
    """Those of one batch. Together with this process, they keep within its memory."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._cores = setup.threads or usable_cores()
        self._pool = Pool(self._answer)
        self._backend = "reference" if setup.backend == "reference" else "cpu"  # until this process computes
        self._starter = ThreadPoolExecutor(1, "texturegpu")
        self._have_answered = False

    def __bool__(self) -> bool:
        """Say whether there are any. They are ended if the first cannot start, or cannot take the Setup."""
        if self._pool and not self._have_answered:
            with suppress(pickle.PicklingError, TypeError, AttributeError):  # as of a mask that is in an open file
                answers = self._pool.map(partial(_apply, bool), [self._setup], lambda item, cause: False)
                self._have_answered = all(answers)
            if not self._have_answered:
                self._pool.resize(0)
        return bool(self._pool)

    def start(self, input_count: int) -> None:
        """Start as many as are of use, and the card's driver, without waiting for either."""
        count = self._count_within(working_bytes(self._setup.memory), _USUAL_WORKER_BYTES + _LEAST_ROOM)
        self._pool.resize(count if _CAN_START and input_count >= LEAST_INPUTS and count > 1 else 0)
        if self._pool and self._setup.backend in ("auto", "cuda"):
            self._starter.submit(cards)

    def start_card(self) -> None:
        """Start any card's back end while they read their first files."""
        if self._pool:
            self._starter.submit(lambda: self._may_use_card and self._uses_card)

    def close(self) -> None:
        self._pool.resize(0)
        self._starter.shutdown()

    @property
    def _may_use_card(self) -> bool:
        return self._setup.backend == "cuda" or (self._setup.backend == "auto" and bool(cards()))

    @property
    def _uses_card(self) -> bool:
        """Start the back end, to see which it is."""
        with suppress(CannotStart):  # which the first frame to be computed will report
            return self._setup.engine_for(self._setup.spec).backend.name == "cuda"
        return False

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """Yield what a function that reads only headers gives for each item; or None, where it kills its worker."""
        if not (items and self):
            return map(function, items)
        return self._pool.map(partial(_apply, function), items, lambda item, cause: None)

    def process(self, task: Task, inputs: Sequence[Input]) -> Generator[Outcome, None, list[Input]]:
        """Yield the outcomes of the inputs that they can do, in order, and return the others."""
        job = self._job_for(task, inputs) if inputs and self else None
        if not job:
            return list(inputs)
        others = []
        with closing(self._pool.map(job, inputs, _lost)) as results:
            for item, outcomes in zip(inputs, results, strict=True):
                if outcomes is None:
                    others.append(item)
                for outcome in outcomes or ():
                    outcome.input = item
                    outcome.backend = outcome.backend and self._backend
                    yield outcome
        return others

    @contextmanager
    def paused(self, is_for_good: bool) -> Iterator[None]:
        """End them for this block, which so has all the memory."""
        count = len(self._pool)
        self._pool.resize(0)
        yield
        self._pool.resize(0 if is_for_good else count)

    def _job_for(self, task: Task, inputs: Sequence[Input]) -> ChunkJob | None:
        """Keep as many workers as the usual frame leaves memory for, and return their job; or None, if too few."""
        sample = inputs[:: -(-len(inputs) // _SAMPLED)]
        found = list(self._pool.map(partial(measure, task), sample, lambda item, cause: (None, 0)))
        frames = [frame for frame, _ in found if frame]
        if 2 * len(frames) < len(sample):
            return None
        frame = max(frames, key=lambda frame: frame.held)
        if task.only_copies_maps and frame.held > _MOST_HANDED_BYTES and self._may_use_card:
            return None  # threads write them from where the card put them, and a worker would need another copy
        worker_bytes = max(own_bytes for _, own_bytes in found) + task.library_bytes
        computes_alone = task.computes and not self._may_use_card
        share = self._share_on_cpu if computes_alone else self._share_with_parent
        count, room = share(working_bytes(task.setup.memory), frame, worker_bytes)
        if count < 2:
            return None
        self._pool.resize(count)
        own_setup = replace(self._setup, backend=self._backend, threads=-(-self._cores // count))
        return ChunkJob(task, room, own_setup if computes_alone else None)

    def _share_on_cpu(self, spare: int, frame: Footprint, worker_bytes: int) -> tuple[int, Footprint]:
        """Return how many workers with back ends of their own there can be for such frames, and the room of each."""
        frame_bytes = frame.held + frame.computed
        worker_bytes += _CPU_BACKEND_BYTES
        count = self._count_within(spare, worker_bytes + max(frame_bytes, _LEAST_ROOM))
        frames = (spare // max(count, 1) - worker_bytes) / frame_bytes
        return count, Footprint(round(frames * frame.held), round(frames * frame.computed))

    def _share_with_parent(self, spare: int, frame: Footprint, worker_bytes: int) -> tuple[int, Footprint]:
        """Return the same for workers that leave any computing to this process."""
        on_host = call_bytes = max(min(_CALL_BYTES, spare // 8), frame.computed) if frame.computed else 0
        is_heavy_on_card = frame.computed > _CALL_BYTES and self._uses_card
        if is_heavy_on_card:
            on_host, call_bytes = max(_CALL_BYTES, frame.held), max(_CALL_BYTES_ON_CARD, frame.computed)
        spare -= ANSWERS_AT_ONCE * on_host
        count = self._count_within(spare, worker_bytes + max(frame.held, _LEAST_ROOM))
        if is_heavy_on_card:  # the calls set the pace, and fewer workers can put more into each
            count = min(count, max(spare // (worker_bytes + _FRAMES_A_CALL * frame.held), self._cores // 2, 2))
        return count, Footprint(spare // max(count, 1) - worker_bytes, call_bytes)

    def _count_within(self, spare: int, worker_bytes: int) -> int:
        return min(spare // worker_bytes, self._cores)

    def _answer(self, call: Call) -> tuple[Any, bool]:
        """Return a call's result or its fault, and whether that is maps, which are too large to copy once more."""
        engine = self._setup.engine_for(call.spec)
        self._backend = engine.backend.name
        try:
            return call.answer(engine), isinstance(call, CellsCall)
        except FAULTS as fault:
            return fault, False


def _lost(item: Input, cause: str) -> list[Outcome]:
    return [Outcome(item, item.title, error=f"{item.title}: the process that was working on it died ({cause})")]


def _apply(function: Callable[[Any], Any], items: Sequence[Any], ask: Ask) -> list[Any]:
    return list(map(function, items))
