"""What `run`, `stats` and `regions` share: from their flags to a batch, and from its end to the closing line."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer

from texturegpu.backends import BACKENDS
from texturegpu.batch.engines import EngineChoice
from texturegpu.batch.session import Session
from texturegpu.batch.streaming import DEFAULT_BUDGET
from texturegpu.io.store.atomic import remove_unfinished_files
from texturegpu.spec.config import find_config
from texturegpu.spec.settings import as_choice
from . import console, signals
from .flags import BackendFlags, BatchFlags, InputFlags, RegionFlags, SettingFlags
from .progress import show_progress
from .tally import Tally
from .values import parse_bytes, parse_shard

_LEAST_MEMORY = 10**6
signals.before_exit.append(remove_unfinished_files)


@contextmanager
def open_session(
    paths: Sequence[Path], what: SettingFlags, how: InputFlags, where: BackendFlags, batch: BatchFlags
) -> Iterator[Session]:
    """When the block ends, print the closing line and exit 1 if any input failed."""
    (spec, batch_range), backend = what.spec_and_batch_range(), as_choice("backend", where.backend, BACKENDS)
    engine, tally = EngineChoice(spec, backend, where.device, where.threads), Tally()
    memory = DEFAULT_BUDGET if batch.max_memory is None else parse_bytes("max_memory", batch.max_memory, _LEAST_MEMORY)
    shard = slice(None) if batch.shard is None else parse_shard(batch.shard)
    reporting = console.say, tally.add, show_progress
    configs = [] if what.config is None else [find_config(what.config)]
    reader = how.reader(spec, takes_bands=isinstance(what, RegionFlags))
    yield Session(paths, reader, engine, batch_range, memory, shard, batch.scheduler, *reporting, configs)
    console.say(tally.closing_line(backend))
    if tally.failed:
        raise typer.Exit(console.FAILED)
