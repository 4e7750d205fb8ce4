"""Ctrl-C and SIGTERM. This imports nothing slow, so that it is in force from the start."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

_SHOW_CURSOR = b"\x1b[?25h"  # which a progress bar hides
_SIGNALS = signal.SIGINT, signal.SIGTERM
_GRACE_SECONDS = 3
before_exit: list[Callable[[], None]] = []


def exit_on_signals() -> None:
    """End at once on Ctrl-C (status 130) or a job's time limit (143), and leave no temporary file.

    A KeyboardInterrupt would wait for the threads that are compiling or computing, and an import can swallow it.
    """
    for number in _SIGNALS:
        signal.signal(number, _exit_at_once)
    with suppress(AttributeError, OSError):  # Windows cannot fork
        _start_watchdog()


def _start_watchdog() -> None:
    """Start a child that ends this process where a library holds the interpreter, as BLAS does under `ulimit -v`.

    It learns of each signal through a pipe, and kills this process if it has not ended soon after.
    """
    parent, (signals, wake_up) = os.getpid(), os.pipe()
    if os.fork():
        os.close(signals)
        os.set_blocking(wake_up, False)
        signal.set_wakeup_fd(wake_up)
        return
    try:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        os.closerange(0, signals)  # so that nobody waits for our copy of a pipe
        os.closerange(signals + 1, 256)
        if any(came[0] in _SIGNALS for came in iter(lambda: os.read(signals, 1), b"")):
            time.sleep(_GRACE_SECONDS)
            if os.getppid() == parent:
                os.kill(parent, signal.SIGKILL)
    finally:
        os._exit(0)


def _exit_at_once(number: int, _frame: object) -> None:
    for tidy_up in before_exit:
        tidy_up()
    with suppress(OSError):  # not through sys.stderr, which the signal may have caught in the middle of a write
        os.write(2, (_SHOW_CURSOR + b"\n" if os.isatty(2) else b"") + b"interrupted\n")
    os._exit(128 + number)
