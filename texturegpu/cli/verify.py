"""`texturegpu verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import console
from .flags import BACKEND_FLAGS, INPUT_FLAGS, MAP_FLAGS, with_flags

if TYPE_CHECKING:
    from texturegpu.checks.verify import Comparison
    from texturegpu.engine import Engine


@with_flags(*MAP_FLAGS, *INPUT_FLAGS, *BACKEND_FLAGS)
def verify(
    path: Annotated[
        Path | None, typer.Argument(metavar="[INPUT]", help="A file or a folder. Default: a built-in mosaic.")
    ] = None,
    samples: Annotated[int, typer.Option(metavar="N", min=1, help="The windows to compare in each image.")] = 300,
    **flags: Any,
) -> None:
    """Compare a back end with the reference on sampled windows, corners and edges included.

    Of a video or a stack it checks the first frame, or those that --frames selects. Exits 1 past the tolerance.
    """
    from texturegpu.batch.options import read_options
    from texturegpu.checks.inputs import check_inputs
    from texturegpu.engine import Engine

    if path is None and any(each.name in flags for each in INPUT_FLAGS):
        raise ValueError("--mask, --band, --frames and the like say how to read an INPUT, and none was given")
    setup = read_options(console.remark, **flags).setup
    engine = Engine(setup.spec, setup.backend, setup.device, setup.threads)
    checked, unread = [], False
    for name, result in check_inputs(engine, path, setup, samples):
        if isinstance(result, str):
            console.error(result)
            unread = True
        else:
            checked.append((name, result))
    if checked:
        _show(engine, checked)
    if unread or not all(report.passed for _, report in checked):
        raise typer.Exit(console.FAILED)


def _show(engine: "Engine", checked: list[tuple[str, "Comparison"]]) -> None:
    """A line for each feature on standard output, and the verdict on standard error."""
    compared = [(name, report) for name, report in checked if report.cells]
    if not compared:
        raise ValueError(f"step={engine.spec.step} leaves no window to compare; give a smaller step or a larger image")
    output = console.console(stderr=False)
    width = max(map(len, ("feature", *engine.spec.features)))
    output.print(f"{'feature':{width}}  worst error / tolerance", style="bold", soft_wrap=True)
    wrong = 0
    for feature in engine.spec.features:
        name, worst = max(((name, report.worst[feature]) for name, report in compared), key=lambda each: each[1].error)
        verdict = "ok"
        if not worst.passed:
            cell = ("slice {}, " * (len(worst.cell) - 2) + "row {}, column {}").format(*worst.cell)
            place = f"{worst.band} at {cell} of {console.plain(name)}"
            verdict = f"WRONG: {place} is {worst.found:.9g}, not {worst.exact:.9g}"
            wrong += 1
        line = f"{feature:{width}}  {worst.error:<9.3g} {verdict}"
        output.print(line, style=None if worst.passed else "red", soft_wrap=True)
    if not any(report.cells_with_values for _, report in compared):
        console.warn("every sampled window is NaN, so no number was compared; try more --samples")
    windows = f"{sum(report.cells for _, report in compared):,} sampled windows"
    if wrong:
        console.error(f"{engine.backend.name} is past the tolerance in {wrong} of the features, on {windows}")
    else:
        console.say(f"{engine.backend.name} agrees with the reference on {windows}", "green")
