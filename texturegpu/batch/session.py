"""A whole batch: from the paths that were given to stored maps, or to a table."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from texturegpu.errors import WrongArgument
from texturegpu.io.formats import data_file_of, is_image
from texturegpu.io.signatures import sidecars_of
from texturegpu.io.store.atomic import remove_stale_files
from texturegpu.io.vectors import files_of, is_polygons
from . import cluster, statistics
from .cases import read_cases
from .discovery import Input, find_inputs
from .engines import EngineChoice
from .frames import Reader
from .naming import frame_beyond, inputs_named_like_outputs, name_outputs
from .pipeline import Outcome, Outcomes, Task, process
from .ranges import describe_levels, with_common_levels
from .regions import MeasureRegions
from .sheet import Sheet, is_own_settings
from .store_maps import StoreMaps
from .table import settings_path, write_table


@dataclass
class Session:
    paths: Sequence[Path]
    reader: Reader
    engine: EngineChoice
    batch_range: bool  # whether all the inputs get one set of levels
    memory: int
    shard: slice
    scheduler: str | None
    say: Callable[[str], None]
    count: Callable[[Outcome], None]  # is given each outcome of the main pass
    show_progress: Callable[[str, Sequence[Input]], AbstractContextManager[Any]]  # gives `advance` and `within`
    other_files: Sequence[Path] = ()  # that the command reads, and so must not write

    def store_maps(
        self, folder: Path, file_format: str | None, compress: str | None, preview: bool, overwrite: bool
    ) -> None:
        if compress and file_format not in ("tif", "cog", None):
            raise WrongArgument("compress", compress, "only --format tif and cog can be compressed")
        if str(folder) == "-" or (folder.exists() and not folder.is_dir()):
            raise WrongArgument("out", str(folder), "give a folder")
        with self._started(folder) as inputs:
            folder.mkdir(parents=True, exist_ok=True)
            remove_stale_files(folder)
            read = [item.path for item in inputs] + self.reader.paths
            where = folder.absolute() if self._client else folder
            how = where, file_format, compress, preview, overwrite, inputs_named_like_outputs(read)
            task = StoreMaps(self.reader, self._choose_engine(inputs), self.memory, *how)
            outcomes = self._work(task, name_outputs(inputs, folder, file_format, self.reader))
            for item, count in _numbered_frames(outcomes).items():
                if self.reader.options.frames is None and (old := frame_beyond(item, count, folder, file_format)):
                    self.say(f"warning: {item.title}: {old} and any after it are of frames that it no longer has")
            if self._client:
                remove_stale_files(folder)  # of workers that died

    def write_statistics(self, table: Path, with_times: bool) -> None:
        with self._started_on_table(table) as inputs:
            task = statistics.PoolMoments(self.reader, self._choose_engine(inputs), self.memory)
            columns, rows_of = statistics.columns(with_times), partial(statistics.rows_of, with_times)
            write_table(table, inputs, self._work(task, inputs), columns, rows_of)

    def write_regions(self, table: Path, cases: Path | None, own: Mapping[str, str], flags: Sequence[str]) -> None:
        """`own` are the settings of regions alone that were given, and `flags` say how the inputs are read."""
        self.other_files = [*self.other_files, *filter(None, [cases])]
        with self._started_on_table(table, cases) as inputs:
            if self.reader.label and any(it.case and it.case.label not in (None, self.reader.label) for it in inputs):
                self.say(f"warning: --label has no effect on the rows of {cases} that have a Label of their own")
            if (beside := settings_path(table)).is_file() and not is_own_settings(beside):
                raise WrongArgument("out", str(table), f"its settings would replace {beside}; give another name")
            task = MeasureRegions(self.reader, self._choose_engine(inputs), self.memory, own)
            sheet = Sheet(task, inputs, flags)
            outcomes = self._work(task, inputs, sheet.admit)
            write_table(table, inputs, outcomes, sheet.columns, sheet.rows_of, sheet.settings)

    @contextmanager
    def _started_on_table(self, table: Path, cases: Path | None = None) -> Iterator[list[Input]]:
        if table.is_dir():
            raise WrongArgument("out", str(table), "it is a folder; give a file, such as stats.csv")
        with self._started(table, cases) as inputs:
            self._refuse_to_replace(table, inputs)
            if table.suffix.lower() not in (".csv", "") and not (table.exists() and not table.is_file()):
                self.say(f"warning: {table} is written as CSV, whatever its name says")
            yield inputs

    def _refuse_to_replace(self, table: Path, inputs: list[Input]) -> None:
        if not table.is_file():
            return
        rasters = [*(item.path for item in inputs), *self.reader.paths, *(it.case.labels for it in inputs if it.case)]
        rasters += [*filter(None, map(data_file_of, rasters)), *(path for item in inputs for path in item.series)]
        rasters += [each for path in filter(is_polygons, rasters) for each in files_of(path)]
        read = [*self.paths, *self.other_files, *rasters, *(each for path in rasters for each in sidecars_of(path))]
        if is_image(table) or any(os.path.exists(path) and path.samefile(table) for path in read):  # noqa: PTH110
            allowed = "the table would replace an image, or a file that this command reads; give a name like stats.csv"
            raise WrongArgument("out", str(table), allowed)

    @contextmanager
    def _started(self, out: Path, cases: Path | None = None) -> Iterator[list[Input]]:
        """The inputs of all the shards, which must agree on names and on the range. The work stops with the block."""
        self.reader.check_masks()
        paths, mask, labels, address = self.paths, self.reader.mask, self.reader.labels, self.scheduler
        if address is not None:  # the workers' folders are not ours
            paths, cases = [path if str(path) == "-" else path.absolute() for path in paths], cases and cases.absolute()
            self.reader = replace(self.reader, mask=mask and mask.absolute(), labels=labels and labels.absolute())
        inputs = (
            read_cases(cases) if cases else find_inputs(paths, self.reader.options, [out, *self.reader.paths], self.say)
        )
        if (self.batch_range or address is not None) and (streams := [item for item in inputs if item.is_stream]):
            flag = "--value-range batch" if self.batch_range else "--scheduler"
            raise ValueError(f"{streams[0].title} can be read only once, and only here, so it cannot go with {flag}")
        with ExitStack() as self._cleanup:
            self._client = None if address is None else self._cleanup.enter_context(closing(cluster.connect(address)))
            if self._client and not self._client.nthreads():
                self.say(f"waiting for a worker to join {address}")
            yield inputs

    def _choose_engine(self, inputs: list[Input]) -> EngineChoice:
        """The engine for the main pass. Under --value-range batch, this reads all the inputs."""
        if not self.batch_range:
            return self.engine
        run = partial(self._outcomes, inputs=inputs, activity="finding the levels")
        engine = with_common_levels(self.engine, self.reader, self.memory, run)
        self.say(describe_levels(engine))
        return engine

    def _work(self, task: Task, inputs: list[Input], admit: Callable[[Outcome], None] = lambda _: None) -> Outcomes:
        """`admit` can still fail an outcome, before it is counted."""
        for outcome in self._cleanup.enter_context(closing(self._outcomes(task, inputs[self.shard], "computing"))):
            admit(outcome)
            self.count(outcome)
            yield outcome

    def _outcomes(self, task: Task, inputs: list[Input], activity: str) -> Outcomes:
        with self.show_progress(activity, inputs) as progress:
            if self._client and not task.has_large_outcomes:
                outcomes = cluster.process_on(self._client, task, inputs)
            else:
                outcomes = process(task, inputs, progress.within)
            for outcome in outcomes:
                progress.advance(outcome)
                yield outcome


def _numbered_frames(outcomes: Outcomes) -> dict[Input, int]:
    """How many each input has, of those that were done without a fault."""
    counts, failed = {}, set()
    for outcome in outcomes:
        counts[outcome.input] = outcome.frame + 1 if outcome.numbered else 0
        if outcome.error:
            failed.add(outcome.input)
    return {item: count for item, count in counts.items() if item not in failed}
