"""Printing. Whatever comes from a file, its name included, reaches the terminal as plain text."""

import unicodedata
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, direction marks, undecodable bytes, line breaks


@cache
def console(*, stderr: bool = True) -> "Console":
    """A rich console that reads no markup in strings. Messages go to standard error, results to standard output."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: object, *, keep: str = "") -> str:
    """The text with its escape codes and other unprintable characters, but for those in `keep`, spelled out."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _UNPRINTABLE and char not in keep else char
        for char in str(text)
    )


def say(message: object, style: str | None = None) -> None:
    """Print a message on standard error, unwrapped, so that the names and commands in it can be copied."""
    console().print(plain(message, keep="\n"), style=style, soft_wrap=True)


def warn(message: object) -> None:
    say(f"warning: {message}", "yellow")


def error(message: object) -> None:
    say(f"error: {message}", "red")
