"""What the three commands share: finding the inputs, joining a cluster, pooling the levels, and the main pass."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from texturegpu.errors import Remark, WrongArgument
from texturegpu.inputs.overlays import OverlaySource
from texturegpu.readers import data_file_of, is_image
from texturegpu.readers.formats import sidecars_of
from texturegpu.readers.vectors import files_of_polygons, is_polygons
from . import cluster
from .cases import read_cases
from .discovery import Input, find_inputs
from .levels import with_pooled_levels
from .options import Options, check_overlays
from .pipeline import Outcome, Outcomes, Task, process
from .report import Listener, Tally
from .setup import Setup


class Session:
    def __init__(self, options: Options, listener: Listener, inputs: list[Input], client: Any) -> None:
        self.options = options
        self.listener = listener
        self.inputs = inputs  # of all the shards, which must agree on names and on levels
        self.client = client  # of a cluster
        self.tally = Tally(listener)

    def final_setup(self) -> Setup:
        """Return the Setup for the main pass. Under `value_range="batch"`, this reads all the inputs."""
        if not self.options.pools_levels:
            return self.options.setup
        run = partial(self._outcomes, inputs=self.inputs, activity="finding the levels")
        setup, said = with_pooled_levels(self.options.setup, run)
        self.listener.say(Remark(said, ""))
        return setup

    def work(self, task: Task, take: Callable[[Outcome], None]) -> None:
        """Do the main pass over this shard's inputs. `take` is given each outcome, and can still fail it."""
        with closing(self._outcomes(task, self.inputs[self.options.shard], "computing")) as outcomes:
            for outcome in outcomes:
                take(outcome)
                self.tally.add(outcome)

    def _outcomes(self, task: Task, inputs: list[Input], activity: str) -> Outcomes:
        if self.client and not task.has_large_outcomes:
            outcomes = cluster.process_on(self.client, task, inputs)
        else:
            outcomes = process(task, inputs, self.listener.advance_within)
        with self.listener.activity(activity, inputs), closing(outcomes):
            for outcome in outcomes:
                self.listener.advance(outcome)
                yield outcome

    def check_table_path(self, table: Path, given: Sequence[Path]) -> None:
        """Refuse a table that would replace an image, or any of the files that are read or were `given`."""
        if table.is_file():
            self._refuse_to_replace(table, given)
        is_device = table.exists() and not table.is_file()
        if table.suffix.lower() not in (".csv", "") and not is_device:
            self.listener.say(Remark(f"{table} is written as CSV, whatever its name says", "warning"))

    def _refuse_to_replace(self, table: Path, given: Sequence[Path]) -> None:
        rasters = [*self.options.setup.overlay_paths, *(item.path for item in self.inputs)]
        rasters += [item.case.labels for item in self.inputs if item.case]
        rasters += [*filter(None, map(data_file_of, rasters)), *(path for item in self.inputs for path in item.series)]
        rasters += [each for path in filter(is_polygons, rasters) for each in files_of_polygons(path)]
        read = [*given, *self.options.other_files, *rasters, *(each for path in rasters for each in sidecars_of(path))]
        if is_image(table) or any(os.path.exists(path) and path.samefile(table) for path in read):  # noqa: PTH110
            allowed = "the table would replace an image, or a file that this command reads; give a name like stats.csv"
            raise WrongArgument("out", str(table), allowed)


@contextmanager
def open_session(
    paths: Sequence[Path], out: Path, options: Options, listener: Listener, cases: Path | None = None
) -> Iterator[Session]:
    setup, address = options.setup, options.scheduler
    check_overlays(replace(setup, selection=replace(setup.selection, labels=None)) if cases else setup)
    if address is not None:  # the workers' folders are not ours
        paths = [path if str(path) == "-" else path.absolute() for path in paths]
        cases = cases and cases.absolute()
        selection = replace(
            setup.selection, mask=_absolute(setup.selection.mask), labels=_absolute(setup.selection.labels)
        )
        options = replace(options, setup=replace(setup, selection=selection))
    if cases:
        inputs = read_cases(cases)
    else:
        inputs = find_inputs(paths, setup.selection.options, [out, *setup.overlay_paths], listener.say)
    if options.pools_levels or address is not None:
        flag = "--value-range batch" if options.pools_levels else "--scheduler"
        for item in inputs:
            if item.is_stream:
                raise ValueError(f"{item.title} can be read only once, and only here, so it cannot go with {flag}")
    with ExitStack() as cleanup:
        client = None
        if address is not None:
            client = cleanup.enter_context(closing(cluster.connect(address)))
            if not client.nthreads():
                listener.say(Remark(f"waiting for a worker to join {address}", ""))
        yield Session(options, listener, inputs, client)


def _absolute(overlay: OverlaySource | None) -> OverlaySource | None:
    if overlay and isinstance(overlay.source, Path):
        return replace(overlay, source=overlay.source.absolute())
    return overlay
