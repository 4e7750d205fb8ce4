"""Ctrl-C and SIGTERM. This imports nothing slow, so that it is in force from the start."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

_SHOW_CURSOR = b"\x1b[?25h"  # which a progress bar hides
before_exit: list[Callable[[], None]] = []


def exit_on_signals() -> None:
    """End at once on Ctrl-C (status 130) or a job's time limit (143), and leave no temporary file.

    A KeyboardInterrupt would wait for the threads that are compiling or computing, and an import can swallow it.
    """
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _exit_at_once)


def _exit_at_once(number: int, _frame: object) -> None:
    for tidy_up in before_exit:
        tidy_up()
    with suppress(OSError):  # not through sys.stderr, which the signal may have caught in the middle of a write
        os.write(2, (_SHOW_CURSOR + b"\n" if os.isatty(2) else b"") + b"interrupted\n")
    os._exit(128 + number)
