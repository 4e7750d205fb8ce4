"""The engine of a batch: started when a frame first needs it, and then kept, once for each process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from texturegpu.engine import Engine
from texturegpu.errors import BackendError, CannotStart
from texturegpu.quantize import Quantizer
from texturegpu.spec import Spec

_starting = threading.Lock()


@dataclass(frozen=True)
class EngineChoice:
    spec: Spec
    backend: str = "auto"
    device: int | None = None
    threads: int | None = None
    quantizer: Quantizer | None = None  # the equal levels that all the frames share, which a Spec cannot hold

    @contextmanager
    def turn(self) -> Iterator[Engine]:
        """The engine, once it is this thread's turn to compute."""
        with _starting:
            try:
                engine, turns = _start(self.spec, self.backend, self.device, self.threads)
            except (BackendError, ValueError) as error:
                raise CannotStart(str(error)) from error
        with turns:
            yield engine


@lru_cache(maxsize=2)  # a batch can hold both planes and volumes
def _start(spec: Spec, backend: str, device: int | None, threads: int | None) -> tuple[Engine, threading.Semaphore]:
    engine = Engine(spec, backend, device or 0, threads)  # no image comes on a card, so the card is known
    # With two frames at a time, one's copies and set-up hide behind the other's kernels.
    return engine, threading.Semaphore(1 if threads else 2)
