"""`texturegpu verify`."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from texturegpu.cli import console
from texturegpu.cli.flags import BackendFlags, InputFlags, SpecFlags
from texturegpu.cli.status import FAILED
from texturegpu.errors import InputError

if TYPE_CHECKING:
    from texturegpu.checks.verify import Report
    from texturegpu.engine import Engine

Checked = tuple[str, "Report"]  # an image's name, and how its maps compare


def verify(
    spec_flags: SpecFlags,
    input_flags: InputFlags,
    backend_flags: BackendFlags,
    path: Annotated[
        Path | None, typer.Argument(metavar="[INPUT]", help="A file or a folder. Default: a built-in mosaic.")
    ] = None,
    samples: Annotated[int, typer.Option(metavar="N", min=1, help="The windows to compare in each image.")] = 300,
) -> None:
    """Compare a back end with the reference on sampled windows, corners and edges included.

    Of a video or a stack it checks the first frame, or those that --frames selects. Exits 1 past the tolerance.
    """
    if path is None and input_flags != InputFlags():
        raise ValueError("--mask, --band, --frames, --raw and --luma say how to read an INPUT, and none was given")
    engine = backend_flags.engine(spec_flags.spec())
    unread: list[str] = []
    checked = (
        list(_check_files(engine, path, input_flags, samples, unread)) if path else [_check_mosaic(engine, samples)]
    )
    if checked:
        _show(engine, checked)
    if unread or not all(report.passed for _, report in checked):
        raise typer.Exit(FAILED)


def _check_mosaic(engine: "Engine", samples: int) -> Checked:
    from texturegpu.checks.mosaic import mosaic
    from texturegpu.checks.verify import check_maps

    image = mosaic(1024)
    return "the mosaic", check_maps(engine.maps(image), image, samples=samples)


def _check_files(engine: "Engine", path: Path, flags: InputFlags, samples: int, unread: list[str]) -> Iterator[Checked]:
    """An input that fails is named at once, and added to `unread`."""
    from texturegpu.batch.discovery import find_inputs
    from texturegpu.batch.frames import Reader
    from texturegpu.batch.streaming import needs_streaming
    from texturegpu.checks.verify import check_in_tiles, check_maps

    reader = Reader(flags.read_options(), flags.mask)
    inputs = find_inputs([path], reader.options, [flags.mask] if flags.mask else [])
    if all(item.fault for item in inputs):
        raise ValueError(f"{path}: {inputs[0].fault if inputs else 'no image found'}")
    for item in inputs:
        try:
            with ExitStack() as files:
                for frame in islice(reader.frames(item, files), None if flags.frames else 1):
                    luma = frame.read()
                    if needs_streaming(frame.plane, engine.spec):
                        yield frame.label, check_in_tiles(engine, luma, samples)
                    else:
                        yield frame.label, check_maps(engine.maps(luma), luma, samples=samples)
        except InputError as error:
            console.error(f"{item.label}: {str(error).removeprefix(f'{item.label}: ')}")
            unread.append(item.label)


def _show(engine: "Engine", checked: list[Checked]) -> None:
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
            place = "{} at row {}, column {} of {}".format(worst.band, *worst.cell, console.plain(name))
            verdict = f"WRONG: {place} is {worst.found:.9g}, not {worst.exact:.9g}"
            wrong += 1
        line = f"{feature:{width}}  {worst.error:<9.3g} {verdict}"
        output.print(line, style=None if worst.passed else "red", soft_wrap=True)
    if not any(report.cells_with_values for _, report in compared):
        console.warn("every sampled window is NaN, so no number was compared; try more --samples")
    windows = f"{sum(report.cells for _, report in compared):,} sampled windows"
    if wrong:
        console.error(f"{engine.backend_name} is past the tolerance in {wrong} of the features, on {windows}")
    else:
        console.say(f"{engine.backend_name} agrees with the reference on {windows}", "green")
