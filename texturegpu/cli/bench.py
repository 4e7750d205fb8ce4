"""`texturegpu bench`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import console
from .flags import BACKEND_FLAGS, MAP_FLAGS, with_flags

if TYPE_CHECKING:
    from texturegpu.checks.bench import Measurement

_SIDES = {"cuda": 4096, "cpu": 1024, "reference": 32}
_LABELS = {"call": "NumPy in, NumPy out", "upload": "upload", "kernels": "kernels", "download": "download"}


@with_flags(*MAP_FLAGS, *BACKEND_FLAGS)
def bench(
    size: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=2**16, help="The image's side. Default: 4096 on cuda, else 1024."),
    ] = None,
    repeats: Annotated[int, typer.Option(metavar="N", min=1, help="How many warm calls to time.")] = 11,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    **flags: Any,
) -> None:
    """Measure this machine on a mosaic of real textures, and check the output that was timed."""
    from texturegpu.batch.options import read_options
    from texturegpu.checks.bench import measure
    from texturegpu.plan import Plan

    setup = read_options(console.remark, **flags).setup
    plan = Plan(setup.spec, setup.backend, device=setup.device, threads=setup.threads)
    side = size or _SIDES[plan.backend]
    if side < max(plan.spec.step):
        raise ValueError(f"--size {side} is not allowed: give at least the step, {max(plan.spec.step)}")
    found = measure(plan, side, repeats, setup.device)
    if as_json:
        typer.echo(json.dumps({"spec": plan.spec.to_dict(), **found.as_dict()}, indent=2))
    else:
        image = f"{side} × {side} pixels" if plan.spec.axes == 2 else f"a cube of {found.pixels:,} voxels"
        typer.echo(f"{found.backend} on {found.hardware}: {image}, {plan.spec}")
        for label, text in _as_lines(found):
            typer.echo(f"{label:21}{text}")
    if not found.report.passed:
        console.error(f"the timed output is wrong: {found.report}")
        raise typer.Exit(console.FAILED)


def _as_lines(found: "Measurement") -> list[tuple[str, str]]:
    lines = [("first call", f"{found.first_call:.2f} s, with compiling or loading from the disk cache")]
    for name, timing in found.timings.items():
        spread = f"{timing.least * 1e3:.3f} to {timing.most * 1e3:.3f}"
        rate = found.pixels / timing.median / 1e6
        lines.append(
            (_LABELS[name], f"median {timing.median * 1e3:.3f} ms ({spread}), {rate:,.{0 if rate > 100 else 3}f} Mpx/s")
        )
    bandwidth = f"{found.bandwidth_share:.1%} of the {found.memory_bandwidth / 1e9:,.0f} GB/s of a plain copy"
    return [*lines, ("memory bandwidth", bandwidth), ("check", str(found.report))]
