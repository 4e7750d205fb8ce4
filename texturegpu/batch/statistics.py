"""The task of `texturegpu stats`: the moments of each frame's bands, as rows of a CSV file."""

import csv
import io
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from texturegpu.io.store.atomic import atomic_files, remove_stale_files
from .discovery import Input
from .frames import Frame
from .pipeline import Outcome, Task
from .streaming import Stream

STANDARD_OUTPUT = "-"
_MOMENTS = ("count", "mean", "std", "min", "max", "skewness", "kurtosis")


class PoolMoments(Task):
    """Leaves each band's `Moments`, by its name, as the outcome's value."""

    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        luma = None if self.is_large(frame) else stream.read()
        with self.engine.turn() as engine:
            outcome.backend, warn, quantizer = engine.backend.name, outcome.warnings.append, self.engine.quantizer
            if luma is None:
                outcome.value = stream.moments(engine, warn=warn, quantizer=quantizer)
            else:
                outcome.value, quantizer = engine.moments(luma, None, warn, quantizer)
                stream.check_spread(quantizer, warn)


def write_table(path: Path, inputs: Sequence[Input], outcomes: Iterable[Outcome]) -> None:
    """Write the rows as they come. The file appears at the end, unless all failed: then an earlier table stays."""
    names = _file_column(inputs)
    failed = succeeded = False
    with suppress(_NoRows), _open(path) as file:
        _write_rows(file, [("file", "frame", "band", *_MOMENTS)])
        for outcome in outcomes:
            if outcome.error:
                failed = True
                continue
            succeeded, start, bands = True, (names[outcome.input], outcome.frame), outcome.value.items()
            _write_rows(file, [(*start, band, *(getattr(found, name) for name in _MOMENTS)) for band, found in bands])
        file.flush()
        if failed and not succeeded:
            raise _NoRows


class _NoRows(Exception):
    """Leaves the block that writes the table, so that the table is dropped."""


def _write_rows(file: BinaryIO, rows: list[tuple[object, ...]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    file.write(text.getvalue().encode(errors="backslashreplace"))


@contextmanager
def _open(path: Path) -> Iterator[BinaryIO]:
    if str(path) == STANDARD_OUTPUT:
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # a pipe or a device, which a rename would destroy
        with path.open("wb") as file:
            yield file
    else:
        path = path.resolve()
        remove_stale_files(path.parent, recursive=False)
        with atomic_files(path) as (file,):
            yield file


def _file_column(inputs: Sequence[Input]) -> dict[Input, str]:
    """Each input's relative name; or its whole path, where two have the same."""
    uses = Counter(item.relative for item in inputs)
    whole = {item: Path(item.label) if item.part else item.path for item in inputs}
    return {item: _as_text((item.relative if uses[item.relative] == 1 else whole[item]).as_posix()) for item in inputs}


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name.startswith(("\t", "\r")) else name
