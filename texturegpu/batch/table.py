"""The CSV file of `texturegpu stats` and `texturegpu regions`."""

import codecs
import csv
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from texturegpu.io.store.atomic import atomic_files, remove_stale_files
from .discovery import Input
from .pipeline import Outcome

STANDARD_OUTPUT = "-"
LEADING = "file", "frame"


class CsvRows(NamedTuple):
    """Of one frame, without the leading columns."""

    columns: Sequence[str]
    cells: Iterable[Sequence[object]]


def write_table(
    path: Path,
    inputs: Sequence[Input],
    outcomes: Iterable[Outcome],
    columns: Sequence[str],
    rows_of: Callable[[Outcome], CsvRows],
    settings: Callable[[], str] | None = None,
) -> None:
    """Write the rows as they come. The file appears at the end, unless all failed: then an earlier table stays.

    `columns` head a table that gets no rows. `settings` gives the text of a file that appears beside it.
    """
    names = _file_column(inputs)
    failed = succeeded = False
    with suppress(_NoRows), _open(path, with_settings=settings is not None) as (file, *beside):
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
        for outcome in outcomes:
            if outcome.error:
                failed = True
                continue
            rows = rows_of(outcome)
            if not succeeded:
                writer.writerow((*LEADING, *map(as_text, rows.columns)))
            succeeded, start = True, (names[outcome.input], outcome.frame)
            writer.writerows((*start, *row) for row in rows.cells)
        if not succeeded:
            writer.writerow((*LEADING, *map(as_text, columns)))
        file.flush()
        if failed and not succeeded:
            raise _NoRows
        if beside and settings:
            beside[0].write(settings().encode())


def settings_path(table: Path) -> Path:
    table = table.resolve()
    return table.with_name(f"{table.name.removesuffix('.csv')}.settings.toml")


class _NoRows(Exception):
    """Leaves the block that writes the table, so that the table is dropped."""


@contextmanager
def _open(path: Path, with_settings: bool) -> Iterator[list[BinaryIO]]:
    if str(path) == STANDARD_OUTPUT:
        yield [sys.stdout.buffer]
    elif path.exists() and not path.is_file():  # a pipe or a device, which a rename would destroy
        with path.open("wb") as file:
            yield [file]
    else:
        path = path.resolve()
        remove_stale_files(path.parent, recursive=False)
        with atomic_files(path, *[settings_path(path)] * with_settings) as files:
            yield files


def _file_column(inputs: Sequence[Input]) -> dict[Input, str]:
    """Each input's relative name; or its whole path, where two have the same."""
    uses = Counter(item.relative for item in inputs)

    def name(item: Input) -> str:
        whole = Path(item.title) if item.series_name else item.path
        return item.case.image if item.case else (item.relative if uses[item.relative] == 1 else whole).as_posix()

    return {item: as_text(name(item)) for item in inputs}


def as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. A negative number is none."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and not re.fullmatch(r"-[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?", text) else text
