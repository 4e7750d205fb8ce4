"""What the three commands share: finding the inputs, joining a cluster, pooling the levels, and the main pass."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from texturegpu.errors import InputError, Remark, WrongArgument
from texturegpu.inputs.keywords import members_of
from texturegpu.inputs.overlays import NO_ATTRIBUTES, OverlaySource, open_structures
from texturegpu.readers import data_file_of, is_image, open_reader
from texturegpu.readers.formats import sidecars_of
from texturegpu.readers.locations import Url, archive_of, located, refuse_url
from texturegpu.readers.series import holds_structures
from texturegpu.readers.vectors import files_of_polygons, is_polygons, read_polygons
from texturegpu.spec.config import find_config
from texturegpu.spec.text import parse_shard
from texturegpu.writers.stored import is_own_output
from . import cluster
from .cases import read_cases
from .discovery import Input, PartlyFitted, count_pictures, find_inputs
from .levels import AnyTask, Recorded, with_pooled_levels, with_run_levels
from .paths import is_folder, is_stream
from .patterns import find_sets, is_template
from .pipeline import Map, Outcome, Outcomes, Task, process
from .report import Listener, Tally
from .setup import Setup, read_setup
from .workers import LEAST_INPUTS, Workers

Take = Callable[[Outcome], None]

_GDAL_CACHE_BYTES = 2**25
_POLYGON_LIBRARY_BYTES = 100 * 10**6  # pyogrio brings a GDAL of its own, and imports pandas and pyarrow


class Session:
    """One call of a command. Its `inputs` are those of all the shards, which must agree on names and on levels."""

    def __init__(self, paths: Sequence[Path | Url], out: Path, listener: Listener, options: dict[str, Any]) -> None:
        self.listener = listener
        self.tally = Tally(listener)
        self.client: Any = None  # of a cluster
        self._scheduler = options.pop("scheduler", None)
        self._shard = parse_shard(options.pop("shard", None) or "0/1")
        is_of_regions = "cases" in options
        cases = options.pop("cases", None)
        pattern = options.pop("pattern", None)
        for name, value in (
            ("cases", cases),
            ("config", options.get("config")),
            ("levels_from", options.get("levels_from")),
        ):
            refuse_url(name, value)
        if self._scheduler:  # the workers' folders are not ours
            paths = [path if str(path) == "-" else _absolute(path) for path in paths]
            cases = cases and Path(cases).absolute()
            for name in "mask", "exclude":
                options[name] = [_absolute(mask) for mask in members_of(options.get(name))]
            options["labels"] = _absolute(options.get("labels"))
        if cases:
            options["labels"] = cases  # which stands in for each row's
        self.setup = read_setup(listener.say, is_of_regions, **options)
        for overlay in filter(None, [*self.setup.selection.masks, None if cases else self.setup.selection.labels]):
            _check_overlay(overlay, has_pattern=pattern is not None)
        local = [path for path in paths if isinstance(path, Path)]
        self._other_files = [*local]  # that it reads, and so must not write
        if options.get("config") is not None:
            self._other_files.append(find_config(options["config"]))
        self._partly_fitted: dict[Input, PartlyFitted] = {}
        self._workers = Workers(self.setup)
        self.map: Map = self._workers.map
        with ExitStack() as cleanup:
            _limit_gdal_cache(cleanup)
            cleanup.callback(self._workers.close)
            self._start_workers(count_pictures(local, LEAST_INPUTS), out)  # now, so that they start during the search
            if cases:
                self.inputs = read_cases(Path(cases))
            else:
                leave_out = [out, *self.setup.overlay_paths]
                self.inputs = find_inputs(paths, self.setup.selection.options, leave_out, listener.say)
            if pattern is not None:
                self._take_sets(pattern)
            if is_of_regions and not self.setup.selection.labels and any(map(_holds_inputs, local)):
                self.inputs = list(map(_with_folder_column, self.inputs))
            if self._reads_polygons():
                memory = self.setup.memory
                self.setup = replace(self.setup, memory=max(memory - _POLYGON_LIBRARY_BYTES, memory // 2))
            self._start_workers(len(self.inputs), out)
            if not os.path.lexists(out):  # else all may be skipped
                self._workers.start_card()
            self._cleanup = cleanup.pop_all()

    def _take_sets(self, pattern: str) -> None:
        setup = self.setup
        self.inputs = find_sets(self.inputs, pattern, setup.overlay_paths, setup.selection.options.channels)
        if any(item.band_files for item in self.inputs):  # which hold just the bands that were asked for
            self.setup = setup.reading(channels=())
        if setup.spec.names == "cellprofiler":
            self.inputs = list(map(_with_cellprofiler_columns, self.inputs))

    def _reads_polygons(self) -> bool:
        overlays = self.setup.overlay_paths
        of_cases = (item.case.labels for item in self.inputs if item.case)
        in_folders = (each for folder in filter(is_folder, overlays) for each in folder.rglob("*"))
        return any(map(is_polygons, chain(overlays, of_cases, in_folders)))

    def _start_workers(self, input_count: int, out: Path) -> None:
        if not (self._scheduler or is_stream(out)):  # whose rows must come in the inputs' order
            self._workers.start(input_count)

    def close(self) -> None:
        self._cleanup.close()

    def start(self) -> Setup:
        """Join any cluster, pool the levels if that is asked for, and return the Setup of the main pass."""
        setup = self.setup
        for item in self.inputs:
            if (setup.pools_levels or self._scheduler) and item.is_stream:
                flag = "--levels-per run, or --value-range batch" if setup.pools_levels else "--scheduler"
                raise ValueError(f"{item.title} can be read only once, and only here, so it cannot go with {flag}")
        if self._scheduler:
            self.client = self._cleanup.enter_context(closing(cluster.connect(self._scheduler)))
            if not self.client.nthreads():
                self.listener.say(Remark(f"waiting for a worker to join {self._scheduler}", ""))
        if setup.pools_levels:
            return with_pooled_levels(setup, partial(self._survey, self.inputs), self.listener.say)
        return setup

    @property
    def own_inputs(self) -> list[Input]:
        """Those of this shard."""
        return self.inputs[self._shard]

    def work(self, task: AnyTask, take: Take, recorded: Callable[[], Recorded] = list, anew: bool = False) -> AnyTask:
        """Do the main pass over this shard's inputs. `take` is given each outcome, and can still fail it.

        Return the task with the automatic ranges of all the shards: fitted `anew`, or starting from those `recorded`.
        """
        own, everyone = self.own_inputs, self.inputs
        with closing(self.tally):
            if task.setup.fits_run and self._workers and len(own) == len(everyone):
                # Files of a declared range need no look at the others, and so are opened only once.
                early = replace(task, setup=replace(task.setup, awaits_ranges=True))
                done = self._take_each(own, self._workers.process(early, own), take)
                own = [item for item in own if item not in done]
                if not own:
                    return task
                # One that is done stands for all of a declared range, in the note that there are two scales.
                succeeded = [item for item, has_failed in done.items() if not has_failed]
                everyone = [*own, *succeeded[:1]]
            task = with_run_levels(task, everyone, self.map, self._survey, self.listener.say, recorded, anew)
            if self._partly_fitted:
                own = [replace(item, partly_fitted=self._partly_fitted.get(replace(item, output=None))) for item in own]
            self._take_each(own, self._outcomes(own, task), take)
        return task

    def _take_each(self, inputs: Sequence[Input], outcomes: Outcomes, take: Take) -> dict[Input, bool]:
        """Return the inputs that had outcomes, each with whether it failed."""
        done = {}
        with closing(self._followed("computing", inputs, outcomes)) as followed:
            for outcome in followed:
                take(outcome)
                self.tally.add(outcome)
                done[outcome.input] = bool(outcome.error)
        return done

    def _survey(self, inputs: Sequence[Input], task: Task) -> Outcomes:
        """Make a pass for the levels. What fails in it fails in the main pass too, even if it can be read then."""
        errors: dict[Input, str] = {}
        parts: dict[Input, set[Any]] = defaultdict(set)
        for outcome in self._followed("finding the levels", inputs, self._outcomes(inputs, task)):
            if outcome.error:
                errors.setdefault(outcome.input, outcome.error)
            else:
                parts[outcome.input] |= outcome.parts
            yield outcome
        for item, error in errors.items():
            self._partly_fitted.setdefault(replace(item, output=None), PartlyFitted(error, frozenset(parts[item])))

    def _outcomes(self, inputs: Sequence[Input], task: Task) -> Outcomes:
        """Those of the small inputs come first, where there are workers."""
        if not task.has_large_outcomes:
            if self.client:
                yield from cluster.process_on(self.client, task, inputs)
                return
            inputs = yield from self._workers.process(task, inputs)
        if inputs:
            with self._workers.paused(is_for_good=task.computes):
                yield from process(task, inputs, self.listener.advance_within)

    def _followed(self, activity: str, inputs: Sequence[Input], outcomes: Outcomes) -> Outcomes:
        with self.listener.activity(activity, inputs), closing(outcomes):
            for outcome in outcomes:
                self.listener.advance(outcome)
                yield outcome

    def paths_read(self) -> list[Path]:
        """Return those of all the inputs, masks and labels."""
        return [*self.setup.overlay_paths, *(path for item in self.inputs for path in item.paths)]

    def check_table_path(self, table: Path) -> None:
        """Refuse a table that would replace an image, or any of the files that are read."""
        if table.is_dir():
            raise WrongArgument("out", str(table), "it is a folder; give a file, such as stats.csv")
        is_kept = table.is_file() and (is_image(table) or is_own_output(table))
        if is_kept or (table.is_file() and any(path.samefile(table) for path in self._files_read(table))):
            allowed = "the table would replace an image, or a file that this command reads; give a name like stats.csv"
            raise WrongArgument("out", str(table), allowed)

    def _files_read(self, table: Path) -> Iterator[Path]:
        rasters = self.paths_read()
        rasters += [*filter(None, map(data_file_of, rasters))]
        rasters += [each for path in filter(is_polygons, rasters) for each in files_of_polygons(path)]
        may_be_sidecar = table.resolve().suffix.lower() not in (".csv", ".tsv")  # which take long to look for
        sidecars = [each for path in rasters if may_be_sidecar for each in sidecars_of(path)]
        return filter(os.path.exists, [*self._other_files, *rasters, *sidecars])


def _limit_gdal_cache(cleanup: ExitStack) -> None:
    """GDAL would keep 5 % of the machine's memory, whatever the budget. It reads the variable only when it starts."""
    if "GDAL_CACHEMAX" not in os.environ:
        os.environ["GDAL_CACHEMAX"] = str(_GDAL_CACHE_BYTES)
        cleanup.callback(os.environ.pop, "GDAL_CACHEMAX", None)
        if "rasterio" in sys.modules:
            cleanup.enter_context(sys.modules["rasterio"].Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES))


def _absolute(source: Any) -> Any:
    source = located(source)
    return Path(source).absolute() if isinstance(source, str | Path) and not is_template(source) else source


def _holds_inputs(path: Path) -> bool:
    return is_folder(path) or archive_of(path) == path


def _with_folder_column(item: Input) -> Input:
    """Let an input carry its folder under the one that was searched; or that one's own name."""
    folder = "/".join(item.relative.parts[:-1]) or Path(os.path.normpath(item.path.absolute())).parent.name
    return replace(item, carried=(("folder", folder), *item.carried))


def _with_cellprofiler_columns(item: Input) -> Input:
    return replace(item, carried=tuple((f"Metadata_{name}", text) for name, text in item.carried))


def _check_overlay(overlay: OverlaySource, has_pattern: bool) -> None:
    """Refuse a mask or labels for all the inputs that cannot be opened: that is a wrong call, and no fault of each."""
    source = overlay.source
    if not isinstance(source, Path) or is_folder(source) or (has_pattern and is_template(source)):
        return
    try:
        if is_polygons(source):
            read_polygons(source, overlay.field, overlay.vector_layer, takes_points=not overlay.is_mask)
        elif overlay.field is not None:
            raise InputError(f"{source}: {NO_ATTRIBUTES}")
        elif holds_structures(source):
            open_structures(source, is_mask=False)
        else:
            open_reader(source).close()
    except InputError as error:
        flag = "mask" if overlay.is_mask else "labels"
        if overlay.excludes:
            flag = "exclude"
        hint = "; a name with fields needs --pattern" if is_template(source) else ""
        raise ValueError(f"--{flag} {error}{hint}") from error
