"""`texturegpu doctor`."""

from typing import Annotated

import typer

from texturegpu.cli import console
from texturegpu.cli.status import FAILED
from texturegpu.errors import BackendError


def doctor(
    device: Annotated[int | None, typer.Option(metavar="N", min=0, help="The card to test, counted from 0.")] = None,
) -> None:
    """Report the driver, card, CuPy and NVRTC, run a self-test, and say how to mend what is wrong.

    Exits 1 if a self-test fails or a card is present but unusable. Having no card is not a failure.
    """
    from texturegpu.backends.cuda import card
    from texturegpu.checks.doctor import inventory, self_test

    def show(name: str, state: str, style: str | None = None) -> None:
        console.console(stderr=False).print(f"{name:12}{console.plain(state)}", style=style, soft_wrap=True)

    for line in inventory():
        show(*line)
    problem = card.problem(device)
    healthy = not (problem and (problem.card_present or device is not None))
    for backend in ("cpu",) if problem else ("cpu", "cuda"):
        try:
            report = self_test(backend, device)
            passed, detail = report.passed, str(report).replace("\n", "; ")
        except BackendError as error:
            passed, detail = False, str(error)
        show(backend, f"self-test {'passed' if passed else 'FAILED'}: {detail}", "green" if passed else "red")
        healthy &= passed
    if problem:
        show("cuda", str(problem), "red" if problem.card_present else "yellow")
    if not healthy:
        raise typer.Exit(FAILED)
