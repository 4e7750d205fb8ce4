"""The subcommands, as one typer application."""

from typing import Annotated

import typer

from texturegpu import __version__
from .bench import bench
from .console import reporting_errors
from .doctor import doctor
from .features import features
from .flags import expand_groups
from .regions import regions
from .run import run, stats
from .verify import verify

app = typer.Typer(
    name="texturegpu",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in run, stats, regions, verify, bench, doctor, features:
    app.command()(expand_groups(reporting_errors()(command)))


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"texturegpu {__version__}")
        raise typer.Exit


@app.callback()
def _texturegpu(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Exact co-occurrence (GLCM, Haralick) and directional texture maps, on the GPU or the CPU."""
