"""The tasks of `stats` and `regions`, and the table that their outcomes make."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from texturegpu.engine.tables import COLUMNS, as_table, measure_regions
from texturegpu.engine.tiles import TABLE_BYTES_A_PIXEL, TiledImage, table_pixels
from texturegpu.errors import InputError, WrongArgument
from texturegpu.inputs.selection import Selection
from texturegpu.readers.options import EVERY_CHANNEL
from texturegpu.spec import WINDOW_SETTINGS
from texturegpu.spec.bands import band_names, channel_prefix
from texturegpu.spec.idle import idle_settings
from texturegpu.spec.settings import percentiles
from texturegpu.writers.table import TableWriter
from .discovery import Input
from .levels import sample_values, start_sweep
from .pipeline import Outcome, Task
from .setup import Setup, Work

_LEADING = "file", "frame"
_MOMENTS = "count", "mean", "std", "min", "max", "skewness", "kurtosis"
_ROWS_AT_A_TIME = 1000  # as Python's numbers, which take four times the room


@dataclass(frozen=True)
class PoolMoments(Task):
    """Leaves a row for each band as the outcome's value."""

    with_times: bool = False

    @property
    def columns(self) -> list[str]:
        return ["band", *_MOMENTS, "time"] if self.with_times else ["band", *_MOMENTS]

    def do(self, work: Work, tiled: TiledImage, outcome: Outcome) -> None:
        image, warn = work.subject.image, outcome.warnings.append
        if 0 in work.cells.shape:
            warn(f"step {work.spec.step} is larger than its shape, {image.shape}, so it has no cell")
        given = self.setup.given_levels(image, warn)
        sweep = start_sweep(self.setup, work, tiled, sample_values(tiled), given, outcome)
        prefixes = map(channel_prefix, image.channels) if image.channels and image.channel_count > 1 else [""]
        rows = [
            {"band": prefix + name, **{column: getattr(found, column) for column in _MOMENTS}}
            for prefix, moments in zip(prefixes, sweep.moments(), strict=True)
            for name, found in moments.items()
        ]
        time = math.nan if outcome.time is None else outcome.time
        outcome.value = {name: [row.get(name, time) for row in rows] for name in self.columns}


@dataclass(frozen=True)
class MeasureRegions(Task):
    """Leaves the frame's table as the outcome's value."""

    def __post_init__(self) -> None:
        spec = self.setup.spec
        if spec.bin_width and band_names(spec, 1) != band_names(spec, 2):
            allowed = "a feature has a column for each level, and all rows need the same columns; give --levels"
            raise WrongArgument("bin_width", spec.bin_width, allowed)

    @property
    def columns(self) -> list[str]:
        return ["band", *COLUMNS, *band_names(self.setup.spec, self.setup.spec.levels)]

    def setups_for(self, item: Input) -> list[Setup]:
        """Take the channels one at a time, so that each has its rows together. Any fault is left to their frames."""
        channels = self.setup.selection.options.channels
        if item.fault or item.is_stream:
            return [self.setup]
        if channels == EVERY_CHANNEL:
            with suppress(InputError, ImportError), ExitStack() as files:
                opened = self.setup.open(item, files, Selection(self.setup.selection.options))
                channels = next(iter(opened.reader)).channels or ()
        setups = [replace(self.setup.reading(channels=(channel,)), passes=len(channels)) for channel in channels]
        return setups or [self.setup]

    def is_large(self, work: Work) -> bool:
        return math.prod(work.subject.image.shape) > table_pixels(self.setup.memory)

    def bytes_needed(self, work: Work) -> int:
        return math.prod(work.subject.image.shape) * TABLE_BYTES_A_PIXEL

    def do(self, work: Work, tiled: TiledImage, outcome: Outcome) -> None:
        image, regions, warn = work.subject.image, work.subject.regions, outcome.warnings.append
        assert regions
        if image.channel_count > 1:
            raise InputError("it can be read only once, so give one --band")
        given = self.setup.given_levels(image, warn)
        engine = self.setup.engine_for(work)
        outcome.backend = engine.backend.name
        outcome.own_levels &= work.spec.levels_per == "image"
        table = as_table(work.spec, measure_regions(engine, tiled, regions, warn, given))
        if not len(table["label"]):
            warn("it has no region, and so no row")
        (band,) = image.channels or ["luma" if image.metadata.is_of_colours else 1]
        outcome.value = {"band": [str(band)] * len(table["label"]), **table, "label": regions.names(table["label"])}


class Sheet:
    """Writes each outcome's rows as they come, after its file and frame and before the columns of its case."""

    def __init__(self, writer: TableWriter, inputs: Sequence[Input]) -> None:
        self._writer = writer
        self._uses = Counter(item.relative for item in inputs)
        self._carried = [name for name, _ in inputs[0].case.carried] if inputs[0].case else []
        self.columns: list[str] | None = None  # those of the first frame
        self.has_pages = False  # some planes were frames of their files

    def write_header(self, columns: Iterable[str]) -> None:
        self.columns = list(columns)
        names = [*_LEADING, *self.columns]
        for name in self._carried:
            while name in names:
                name = f"case_{name}"
            names.append(name)
        self._writer.write_rows([names])

    def add(self, outcome: Outcome) -> None:
        """Write a frame's rows, or fail it if they do not go under the header."""
        if outcome.error:
            return
        if self.columns is None:
            self.write_header(outcome.value)
        if list(outcome.value) != self.columns:
            cause = "under --combine none, planes and volumes have other columns; give each kind its own table"
            outcome.error = f"{outcome.title}: {cause}"
            return
        self.has_pages |= outcome.numbered and outcome.axes == 2
        item = outcome.input
        carried = [text for _, text in item.case.carried] if item.case else []
        name = self._file_name(item)
        for first in range(0, len(outcome.value["band"]), _ROWS_AT_A_TIME):
            parts = (column[first : first + _ROWS_AT_A_TIME] for column in outcome.value.values())
            rows = zip(*(part if isinstance(part, list) else part.tolist() for part in parts), strict=True)
            self._writer.write_rows((name, outcome.frame, *row, *carried) for row in rows)

    def _file_name(self, item: Input) -> str:
        """Return an input's relative name; or its whole path, where two have the same."""
        if item.case:
            return item.case.image
        if self._uses[item.relative] == 1:
            return item.relative.as_posix()
        return Path(item.title if item.series_name else item.path).as_posix()


def table_settings(setup: Setup, has_pages: bool) -> dict[str, Any]:
    """Return the config that gives the same table again."""
    spec = setup.spec
    settings = spec.to_dict() | {"levels_per": spec.levels_per or "region"}
    if not has_pages:  # of which it would make volumes
        settings["aggregate"] = spec.aggregate or "3d"
    if setup.levels and setup.pools_levels:
        settings["value_range"] = f"batch:{spec.value_range}" if percentiles(spec.value_range) else "batch"
    unused = {*WINDOW_SETTINGS, *(idle.name for idle in idle_settings(spec, settings.keys() - {"value_range"}))}
    if not setup.levels and spec.quantize == "equal":
        unused.add("value_range")
    return {name: value for name, value in settings.items() if value is not None and name not in unused}
