"""What `run` and `stats` share: from their flags to a list of inputs, and from there to the closing line."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import typer

from texturegpu.batch import cluster
from texturegpu.batch.discovery import Input, find_inputs
from texturegpu.batch.engines import CannotStart, EngineChoice
from texturegpu.batch.frames import Reader
from texturegpu.batch.pipeline import Outcomes, Task, process
from texturegpu.batch.ranges import with_common_levels
from texturegpu.batch.streaming import DEFAULT_BUDGET
from texturegpu.cli import console
from texturegpu.cli.flags import BACKENDS, BackendFlags, BatchFlags, InputFlags, SpecFlags
from texturegpu.cli.progress import show_progress
from texturegpu.cli.status import FAILED
from texturegpu.cli.tally import Tally
from texturegpu.cli.values import parse_bytes, parse_choice, parse_shard
from texturegpu.errors import BackendError, InputError
from texturegpu.io import ReadOptions, open_source

_LEAST_MEMORY = 10**6


@dataclass
class Session:
    inputs: list[Input]  # of all the shards, which must agree on names and on the range
    reader: Reader
    engine: EngineChoice
    batch_range: bool
    memory: int
    shard: slice
    client: Any  # of a Dask scheduler, or None
    cleanup: ExitStack  # stops the work and its progress bars, however the session ends
    tally: Tally = field(default_factory=Tally)

    @property
    def files_read(self) -> list[Path]:
        return [item.path for item in self.inputs] + ([self.reader.mask] if self.reader.mask else [])

    def choose_engine(self) -> EngineChoice:
        """The engine for the main pass. Under --value-range batch, this reads all the inputs."""
        if not self.batch_range:
            return self.engine
        run = partial(self._outcomes, inputs=self.inputs, activity="finding the levels")
        engine = with_common_levels(self.engine, self.reader, self.memory, run)
        lo, hi = engine.spec.value_range
        if engine.quantizer:
            console.say(f"the equal levels of the batch span {lo!r} to {hi!r}")
        else:
            console.say(f"the range of the batch: --value-range {lo!r}:{hi!r}")
        return engine

    def work(self, task: Task, inputs: list[Input]) -> Outcomes:
        """Do the task on this shard's inputs, and report and count each outcome on its way out."""
        for outcome in self.cleanup.enter_context(closing(self._outcomes(task, inputs[self.shard], "computing"))):
            self.tally.add(outcome)
            yield outcome

    def _outcomes(self, task: Task, inputs: list[Input], activity: str) -> Outcomes:
        with show_progress(activity, inputs) as progress:
            if self.client and not task.has_large_outcomes:
                outcomes = cluster.process_on(self.client, task, inputs)
            else:
                outcomes = process(task, inputs, progress.within)
            for outcome in outcomes:
                progress.advance(outcome)
                yield outcome


@contextmanager
def open_session(
    paths: Sequence[Path],
    out: Path,
    spec_flags: SpecFlags,
    input_flags: InputFlags,
    backend_flags: BackendFlags,
    batch_flags: BatchFlags,
) -> Iterator[Session]:
    """Check the call and find the inputs. When the block ends, print the closing line and exit 1 if any failed."""
    spec, batch_range = spec_flags.spec_and_batch_range()
    backend = parse_choice("backend", backend_flags.backend, BACKENDS)
    engine = EngineChoice(spec, backend, backend_flags.device, backend_flags.threads)
    options, mask = input_flags.read_options(), input_flags.mask
    max_memory, address = batch_flags.max_memory, batch_flags.scheduler
    memory = DEFAULT_BUDGET if max_memory is None else parse_bytes("max_memory", max_memory, _LEAST_MEMORY)
    shard = slice(None) if batch_flags.shard is None else parse_shard(batch_flags.shard)
    if mask:
        _check_mask(mask)
    if address is not None:  # the workers' folders are not ours
        paths, mask = [path if str(path) == "-" else path.absolute() for path in paths], mask and mask.absolute()
    inputs = _find(paths, options, [out, mask] if mask else [out])
    if (batch_range or address is not None) and (stream := next((item for item in inputs if item.is_stream), None)):
        flag = "--value-range batch" if batch_range else "--scheduler"
        raise ValueError(f"{stream.label} can be read only once, and only here, so it cannot go with {flag}")

    try:
        with ExitStack() as cleanup:
            client = None if address is None else cleanup.enter_context(closing(cluster.connect(address)))
            if client and not client.nthreads():
                console.say(f"waiting for a worker to join {address}")
            session = Session(inputs, Reader(options, mask), engine, batch_range, memory, shard, client, cleanup)
            yield session
    except CannotStart as error:
        raise BackendError(str(error)) from error
    console.say(session.tally.closing_line(backend))
    if session.tally.failed:
        raise typer.Exit(FAILED)


def _check_mask(mask: Path) -> None:
    try:
        if not mask.is_dir():
            open_source(mask).close()
    except InputError as error:
        raise ValueError(f"--mask {error}") from error


def _find(paths: Sequence[Path], options: ReadOptions, leave_out: list[Path]) -> list[Input]:
    inputs = find_inputs(paths, options, leave_out)
    if all(item.fault for item in inputs):
        causes = "; ".join(f"{item.label}: {item.fault}" for item in inputs)
        nothing = f"no image in {', '.join(map(str, paths))} (stored maps do not count, and raw video needs --raw)"
        raise ValueError(console.plain(f"no input found: {causes or nothing}"))
    return inputs
