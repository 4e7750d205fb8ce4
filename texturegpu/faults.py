"""Whatever goes wrong while a file is read becomes one `InputError`, and the decoders' own remarks are dropped."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from texturegpu.arrays import TooLarge
from texturegpu.errors import InputError

_is_reading = ContextVar("is_reading", default=False)
_filtering = threading.RLock()


class Unreadable(Exception):
    """Why a file cannot be read. `reading` adds the file's name."""


class CutShort(Unreadable):
    def __init__(self, detail: str) -> None:
        super().__init__(f"the file is truncated (cut short): {detail}")


class MissingInput(FileNotFoundError, InputError):  # in the other order, Dask cannot unpickle it
    """There is no such file."""


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the file in any fault of this block. Every step that touches a file runs in one."""
    token = _is_reading.set(True)
    try:
        yield
    except FileNotFoundError as error:
        raise MissingInput(f"{name}: no such file") from error
    except InputError:  # of another file that this one led to
        raise
    except Exception as error:  # on damaged data, decoders raise exceptions of every type
        raise InputError(f"{name}: {_cause(error)}") from error
    finally:
        _is_reading.reset(token)


def _cause(error: Exception) -> str:
    if isinstance(error, Unreadable | TooLarge | ImportError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be read: {error.strerror}"
    if isinstance(error, MemoryError):
        return "there is not enough memory to decode it"
    return f"damaged, truncated or of an unsupported kind ({printable(error)})"


def printable(error: Exception) -> str:
    """Return a library's message without its control characters, since it can quote a file's bytes."""
    return "".join(each if each.isprintable() else " " for each in str(error)[:300]) or type(error).__name__


@contextmanager
def quietly() -> Iterator[None]:
    """Drop the libraries' warnings about a header. The filters are the whole process's, so keep the block short."""
    with _filtering, warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", module=rf"PIL|pydicom|rasterio|scipy\.io|{__package__}\.(faults|image|readers)"
        )
        yield


# A log level would also silence other threads, and the caller's own use of these libraries.
for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addFilter(lambda record: not _is_reading.get())
