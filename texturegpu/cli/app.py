"""The subcommands, as one typer application."""

from typing import Annotated

import typer

from texturegpu import __version__
from texturegpu.cli.bench import bench
from texturegpu.cli.doctor import doctor
from texturegpu.cli.features import features
from texturegpu.cli.flags import expand_groups
from texturegpu.cli.run import run
from texturegpu.cli.stats import stats
from texturegpu.cli.status import reporting_errors
from texturegpu.cli.verify import verify

app = typer.Typer(
    name="texturegpu",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in run, stats, verify, bench, doctor, features:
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
