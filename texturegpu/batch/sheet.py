"""What `texturegpu regions` writes: the rows of its table, and the settings beside it."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from texturegpu import __version__
from texturegpu.spec.config import config_text
from texturegpu.spec.idle import idle_settings
from texturegpu.spec.regions import OF_WINDOWS
from texturegpu.spec.settings import percentiles
from .discovery import Input
from .pipeline import Outcome
from .ranges import BATCH
from .regions import MeasureRegions
from .table import LEADING, CsvRows, as_text

_FIRST_WORDS = "The settings of a table by texturegpu"
_ROWS_AT_A_TIME = 1000  # as Python's numbers, which take four times the room


def is_own_settings(path: Path) -> bool:
    return path.read_bytes().startswith(f"# {_FIRST_WORDS}".encode())


class Sheet:
    def __init__(self, task: MeasureRegions, inputs: Sequence[Input], flags: Sequence[str]) -> None:
        self._task, self._flags = task, flags
        self._carried = [name for name, _ in inputs[0].case.carried] if inputs[0].case else []
        self._first: list[str] | None = None  # the columns of the first frame's table
        self._has_pages = False
        self.columns = self._header(task.columns)

    def _header(self, measured: Sequence[str]) -> list[str]:
        names = ["band", *measured]
        for name in self._carried:
            while name in (*LEADING, *names):
                name = f"case_{name}"
            names.append(name)
        return names

    def admit(self, outcome: Outcome) -> None:
        """Fail a frame whose rows do not go under the header."""
        if not outcome.error:
            self._first = self._first or list(outcome.value.table)
            self._has_pages |= outcome.value.is_page
            if list(outcome.value.table) != self._first:
                cause = "under --combine none, planes and volumes have other columns; give each kind its own table"
                outcome.error = f"{outcome.title}: {cause}"

    def rows_of(self, outcome: Outcome) -> CsvRows:
        band, table, _ = outcome.value
        carried = [as_text(text) for _, text in outcome.input.case.carried] if outcome.input.case else []

        def cells() -> Iterator[Sequence[object]]:
            for first in range(0, len(table["label"]), _ROWS_AT_A_TIME):
                columns = (column[first : first + _ROWS_AT_A_TIME].tolist() for column in table.values())
                for label, *numbers in zip(*columns, strict=True):
                    yield as_text(str(band)), as_text(str(label)), *numbers, *carried

        return CsvRows(self._header(table), cells())

    def settings(self) -> str:
        """A config that gives the same table again."""
        spec = self._task.spec_for(self._task.spec.axes)
        given = self._task.spec.to_dict()
        unused = {*OF_WINDOWS, *(idle.name for idle in idle_settings(spec.counting, given))}
        settings = {name: value for name, value in given.items() if value is not None and name not in unused}
        if (levels := self._task.engine.levels) and levels.argument == BATCH:
            own = self._task.spec.value_range
            settings["value_range"] = f"batch:{own}" if percentiles(own) else "batch"
        if "aggregate" in self._task.own or not self._has_pages:  # giving it would make volumes of the pages
            settings["aggregate"] = spec.aggregate
        comments = [
            f"{_FIRST_WORDS} {__version__}. For the same again, give this file to --config,",
            f"with the same inputs and these flags: {shlex.join(self._flags)}",
        ]
        return config_text(settings | {"levels_per": spec.levels_per}, comments)
