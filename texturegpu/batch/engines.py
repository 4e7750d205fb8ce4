"""The engine of a batch: started when a frame first needs it, and then kept, once for each process."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from texturegpu.engine import Engine, Warn
from texturegpu.engine.tables import TableEngine
from texturegpu.errors import BackendError, CannotStart
from texturegpu.quantize import Quantizer
from texturegpu.quantize.given import GivenLevels
from texturegpu.spec import Spec
from texturegpu.spec.regions import RegionSpec
from .frames import Frame

_starting = threading.Lock()


@dataclass(frozen=True)
class EngineChoice:
    spec: Spec
    backend: str = "auto"
    device: int | None = None
    threads: int | None = None
    levels: GivenLevels | None = None  # that all the frames share, where a Spec cannot hold them

    def quantizers_for(self, frame: Frame, warn: Warn) -> tuple[Quantizer, ...] | None:
        """One for each of the frame's planes, unless they are to be fitted."""
        if self.levels is None:
            return None
        count = max(len(frame.bands), 1)
        given = self.levels.for_planes(count, frame.bands, warn)
        given *= count // len(given)
        return given if frame.band is None else (given[frame.bands.index(frame.band)],)

    def turn(self) -> AbstractContextManager[Engine]:
        """The engine, once it is this thread's turn to compute."""
        return self._turn(self.spec)

    def turn_at_tables(self, spec: RegionSpec) -> AbstractContextManager[TableEngine]:
        return self._turn(spec)

    @contextmanager
    def _turn(self, spec: Spec | RegionSpec) -> Iterator[Any]:
        with _starting:
            try:
                engine, turns = _start(spec, self.backend, self.device, self.threads)
            except (BackendError, ValueError) as error:
                raise CannotStart(str(error)) from error
        with turns:
            yield engine


@lru_cache(maxsize=2)  # a batch can hold both planes and volumes
def _start(
    spec: Spec | RegionSpec, backend: str, device: int | None, threads: int | None
) -> tuple[Engine | TableEngine, threading.Semaphore]:
    if isinstance(spec, RegionSpec):
        tables = TableEngine(spec, backend, device or 0)  # on the CPU, each table takes one thread
        return tables, threading.Semaphore(2 if tables.backend.name == "cuda" else threads or os.cpu_count() or 1)
    engine = Engine(spec, backend, device or 0, threads)  # no image comes on a card, so the card is known
    # With two frames at a time, one's copies and set-up hide behind the other's kernels.
    return engine, threading.Semaphore(1 if threads else 2)
