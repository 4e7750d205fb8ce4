"""`texturegpu doctor`."""

from typing import Annotated

import typer

from . import console

_STYLES = {"good": "green", "missing": "yellow", "bad": "red"}


def doctor(
    device: Annotated[int | None, typer.Option(metavar="N", min=0, help="The card to test, counted from 0.")] = None,
) -> None:
    """Report the driver, card, CuPy and NVRTC, run a self-test, and say how to mend what is wrong.

    Exits 1 if a self-test fails or a card is present but unusable. Having no card is not a failure.
    """
    from texturegpu.checks.doctor import examine

    healthy = True
    for name, state, verdict in examine(device):
        line = f"{name:12}{console.plain(state)}"
        console.console(stderr=False).print(line, style=_STYLES.get(verdict), soft_wrap=True)
        healthy &= verdict != "bad"
    if not healthy:
        raise typer.Exit(console.FAILED)
