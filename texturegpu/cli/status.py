"""Exit statuses, and the errors and signals that lead to each."""

import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import typer

from texturegpu.cli import console
from texturegpu.errors import BackendError, InputError

FAILED = 1
WRONG_CALL = 2
_SHOW_CURSOR = b"\x1b[?25h"  # which a progress bar hides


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


def exit_on_signals() -> None:
    """End at once on Ctrl-C (status 130) or a job's time limit (143), and leave no temporary file.

    A KeyboardInterrupt would wait for the threads that are compiling or computing, and an import can swallow it.
    """
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _exit_at_once)


def _exit_at_once(number: int, _frame: object) -> None:
    atomic = sys.modules.get("texturegpu.io.store.atomic")
    if atomic and hasattr(atomic, "remove_unfinished_files"):  # else nothing has been written yet
        atomic.remove_unfinished_files()
    with suppress(OSError):  # not through sys.stderr, which the signal may have caught in the middle of a write
        os.write(2, (_SHOW_CURSOR + b"\n" if os.isatty(2) else b"") + b"interrupted\n")
    os._exit(128 + number)
