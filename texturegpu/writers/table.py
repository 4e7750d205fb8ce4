"""Tables as CSV, and the settings beside them."""

import csv
import io
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from texturegpu import __version__
from texturegpu.spec.config import config_text
from .atomic import atomic_files, remove_stale_files

STANDARD_OUTPUT = "-"
_FIRST_WORDS = "The settings of a table by texturegpu"


class TableWriter:
    """Takes rows as they come. Text that a spreadsheet would run as a formula gets a ' in front."""

    def __init__(self, files: Sequence[BinaryIO]) -> None:
        self._files = files

    def write_rows(self, rows: Iterable[Sequence[object]]) -> None:
        text = io.StringIO()  # for one write, since each lets another thread take the interpreter
        csv.writer(text).writerows([_as_text(cell) if type(cell) is str else cell for cell in row] for row in rows)
        self._files[0].write(text.getvalue().encode("utf-8", "backslashreplace"))

    def write_settings(self, settings: Mapping[str, Any], flags: Sequence[str]) -> None:
        """Write a config that gives the same table again. Standard output and pipes have none."""
        comments = [
            f"{_FIRST_WORDS} {__version__}. For the same again, give this file to --config,",
            f"with the same inputs and these flags: {shlex.join(flags)}",
        ]
        for file in self._files[1:]:
            file.write(config_text(settings, comments).encode())


@contextmanager
def table_writer(path: Path, with_settings: bool) -> Iterator[TableWriter]:
    """Yield the writer of a table. A file appears when the block ends without an error, together with its settings."""
    if str(path) == STANDARD_OUTPUT:
        yield TableWriter([sys.stdout.buffer])
        sys.stdout.buffer.flush()
    elif path.exists() and not path.is_file():  # a pipe or a device, which a rename would destroy
        with path.open("wb") as file:
            yield TableWriter([file])
    else:
        paths = [path.resolve()]
        if with_settings:
            paths.append(settings_path(path))
        remove_stale_files(paths[0].parent, recursive=False)
        with atomic_files(*paths) as files:
            yield TableWriter(files)


def settings_path(table: Path) -> Path:
    table = table.resolve()
    return table.with_name(f"{table.name.removesuffix('.csv')}.settings.toml")


def is_own_settings(path: Path) -> bool:
    return path.read_bytes().startswith(f"# {_FIRST_WORDS}".encode())


def _as_text(text: str) -> str:
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    if is_formula and not re.fullmatch(r"-[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?", text):  # a negative number is none
        return f"'{text}"
    return text
