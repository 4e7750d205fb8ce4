"""Exit statuses, and the errors that lead to each."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from texturegpu.cli import console
from texturegpu.errors import BackendError, InputError

FAILED = 1
WRONG_CALL = 2


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn warnings and a user's mistakes into one message each, and an exit status. A bug keeps its traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: console.warn(message)
        try:
            yield
        except BrokenPipeError:
            raise  # typer ends quietly, as `texturegpu features | head` should
        except (InputError, OSError, MemoryError) as error:
            console.error(str(error) or "out of memory")
            raise typer.Exit(FAILED) from None
        except (ValueError, BackendError, ImportError) as error:
            console.error(error)
            raise typer.Exit(WRONG_CALL) from None
