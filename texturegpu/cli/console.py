"""Printing, and exit statuses. Whatever comes from a file, its name included, reaches the terminal as plain text."""

import logging
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

import typer

from texturegpu.backends import compile_notice
from texturegpu.errors import BackendError, InputError, Remark

if TYPE_CHECKING:
    from rich.console import Console

FAILED, WRONG_CALL = 1, 2
_STYLES = {"warning": "yellow", "error": "red"}
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, direction marks, undecodable bytes, line breaks


@cache
def console(*, stderr: bool = True) -> "Console":
    """Return a console that reads no markup in strings. Messages go to standard error, results to standard output."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: object, *, keep: str = "") -> str:
    """Spell out escape codes and other unprintable characters, but for those in `keep`."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _UNPRINTABLE and char not in keep else char
        for char in str(text)
    )


def say(message: object, style: str | None = None) -> None:
    """Print a message on standard error, unwrapped, so that the names and commands in it can be copied."""
    console().print(plain(message, keep="\n"), style=style, soft_wrap=True)


def show(result: str, style: str | None = None) -> None:
    """Print a result on standard output, unwrapped."""
    console(stderr=False).print(result, style=style, soft_wrap=True)


def warn(message: object) -> None:
    say(f"warning: {message}", "yellow")


def remark(found: Remark) -> None:
    text = plain(found.text)
    say(f"{found.kind}: {text}" if found.kind else text, _STYLES.get(found.kind))


def error(message: object) -> None:
    say(f"error: {message}", "red")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"note: {record.getMessage()}")


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn warnings and a user's mistakes into one message each, and an exit status. A bug keeps its traceback."""
    compile_notice.log.setLevel(logging.INFO)
    compile_notice.log.handlers = [_Notes()]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn(message)
        try:
            yield
        except BrokenPipeError:
            raise  # typer ends quietly, as `texturegpu features | head` should
        except (InputError, OSError, MemoryError) as fault:
            error(str(fault) or "out of memory")
            raise typer.Exit(FAILED) from None
        except (ValueError, BackendError, ImportError) as fault:
            error(fault)
            raise typer.Exit(WRONG_CALL) from None
