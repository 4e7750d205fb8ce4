"""What `run`, `stats` and `regions` share: from their flags to a batch, and from its end to the closing line."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import typer

from texturegpu.backends import BACKENDS
from texturegpu.batch.bounds import Bounds
from texturegpu.batch.budget import DEFAULT_BUDGET
from texturegpu.batch.engines import EngineChoice
from texturegpu.batch.session import Session
from texturegpu.errors import InputError
from texturegpu.io.store.atomic import remove_unfinished_files
from texturegpu.io.store.writing import output_files
from texturegpu.maps import levels_of
from texturegpu.spec.config import find_config
from texturegpu.spec.settings import as_choice
from . import console, signals
from .flags import BackendFlags, BatchFlags, InputFlags, SettingFlags
from .progress import show_progress
from .tally import Tally
from .values import parse_bounds, parse_bytes, parse_shard

_LEAST_MEMORY = 10**6
signals.before_exit.append(remove_unfinished_files)


@contextmanager
def open_session(
    paths: Sequence[Path],
    what: SettingFlags,
    how: InputFlags,
    where: BackendFlags,
    batch: BatchFlags,
    bounds: str | None = None,
) -> Iterator[Session]:
    """When the block ends, print the closing line and exit 1 if any input failed."""
    (spec, batch_range), backend = what.spec_and_batch_range(), as_choice("backend", where.backend, BACKENDS)
    engine, tally = EngineChoice(spec, backend, where.device, where.threads), Tally()
    memory = DEFAULT_BUDGET if batch.max_memory is None else parse_bytes("max_memory", batch.max_memory, _LEAST_MEMORY)
    shard = slice(None) if batch.shard is None else parse_shard(batch.shard)
    reporting = console.say, tally.add, show_progress
    other_files = [] if what.config is None else [find_config(what.config)]
    if batch.levels_from is not None:
        engine, batch_range = _with_levels_from(batch.levels_from, engine, batch_range), False
        other_files += output_files(batch.levels_from)
    reader = replace(how.reader(spec), bounds=None if bounds is None else Bounds(parse_bounds(bounds), spec))
    yield Session(paths, reader, engine, batch_range, memory, shard, batch.scheduler, *reporting, other_files)
    console.say(tally.closing_line(backend))
    if tally.failed:
        raise typer.Exit(console.FAILED)


def _with_levels_from(path: Path, engine: EngineChoice, batch_range: bool) -> EngineChoice:
    try:
        levels = replace(levels_of(path), argument="--levels-from")
    except InputError as error:  # a wrong call, and no fault of each input
        raise ValueError(f"--levels-from {error}") from error
    for name in dict.fromkeys(levels.overrides(engine.spec) + ["value_range"] * batch_range):
        console.warn(f"--{name.replace('_', '-')} has no effect beside --levels-from; leave one of them out")
    return replace(engine, spec=levels.in_spec(engine.spec), levels=levels)
