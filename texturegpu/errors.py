"""The exceptions and the warning that texturegpu raises, and the wording that they share."""

import difflib
import inspect
import reprlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from types import ModuleType
from typing import NamedTuple


class InputError(ValueError):
    """A file cannot be read or used. The message names the file and the cause."""


class BackendError(RuntimeError):
    """A back end cannot run, or failed. The message gives the cause and, where there is one, the remedy."""


class CannotStart(Exception):
    """A back end or a cluster cannot start. That is no fault of one input, so it ends a batch."""


class TextureWarning(UserWarning):
    """The result is right for the given settings and input, but those are probably not what was meant."""


class Remark(NamedTuple):
    """What a user should know about an input. The command prints it after its kind; the library warns."""

    text: str
    kind: str = "note"


Say = Callable[[Remark], None]
Warn = Callable[[str], None]


def warn_of(remark: Remark) -> None:
    warn(remark.text)


def warn(message: str) -> None:
    """Give a `TextureWarning`, at the line of the first caller outside texturegpu."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (__package__, "dataclasses"):
        frame = frame.f_back
        level += 1
    warnings.warn(message, TextureWarning, stacklevel=level)


class WrongArgument(ValueError):
    """The message gives the argument's name, its value and what is allowed."""

    def __init__(self, name: str, value: object, allowed: str) -> None:
        printer = reprlib.Repr()
        printer.maxstring = printer.maxother = 80
        try:
            shown = printer.repr(value)
        except ValueError:  # an integer with more digits than Python will print
            shown = "<a huge number>"
        super().__init__(f"{name}={shown} is not allowed: {allowed}")
        self.name = name

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return ValueError, self.args  # the value itself may not be fit to pickle


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a "did you mean" clause with the known word nearest to `word`, or nothing if none is near."""
    nearest = difflib.get_close_matches(word[:100].lower(), list(known), n=1, cutoff=0.5)
    return f"did you mean {nearest[0]!r}? " if nearest else ""


def listed(names: Sequence[str]) -> str:
    """Return names from a file as a list that is fit for a message."""
    shown = [name if name.isprintable() else ascii(name) for name in names[:100]]
    if len(names) > 100:
        shown.append("...")
    return ", ".join(shown)


def sides(shape: Sequence[int]) -> str:
    """Return a shape as a message gives it, width first."""
    return " x ".join(map(str, shape[::-1]))


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that this extra of texturegpu installs. `purpose` is what needs it, as in "reading MP4"."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the {extra} extra, texturegpu[{extra}] ({error}). "
            f'In the texturegpu source folder, run: python -m pip install ".[{extra}]"',
            name=module,
        ) from error
