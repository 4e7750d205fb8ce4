"""The exceptions and the warning that texturegpu raises."""

import difflib
import reprlib
from collections.abc import Iterable


class InputError(ValueError):
    """A file cannot be read or used. The message names the file and the cause."""


class BackendError(RuntimeError):
    """A back end cannot run, or failed. The message gives the cause and, where there is one, the remedy."""


class TextureWarning(UserWarning):
    """The maps are right for the given settings, but the settings are probably not what was meant."""


def wrong_argument(name: str, value: object, allowed: str) -> ValueError:
    """The error for a bad argument: its name, its value and what is allowed."""
    printer = reprlib.Repr()
    printer.maxstring = printer.maxother = 80
    try:
        shown = printer.repr(value)
    except ValueError:  # an integer with more digits than Python will print
        shown = "<a huge number>"
    return ValueError(f"{name}={shown} is not allowed: {allowed}")


def suggestion(word: str, known: Iterable[str]) -> str:
    """A "did you mean" clause with the known word nearest to `word`, or nothing if none is near."""
    nearest = difflib.get_close_matches(word[:100].lower(), list(known), n=1, cutoff=0.5)
    return f"did you mean {nearest[0]!r}? " if nearest else ""
