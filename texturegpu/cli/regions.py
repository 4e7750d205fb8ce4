"""`texturegpu regions`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from texturegpu.errors import WrongArgument
from texturegpu.spec.regions import OWN_CHOICES
from .flags import OUTPUT, BackendFlags, BatchFlags, InputFlags, RegionFlags, Text, option

_REGIONS = "Where the regions are"


def regions(
    inputs: Annotated[
        list[Path] | None, typer.Argument(metavar="INPUT", help="Files, or folders to search.", readable=False)
    ] = None,
    *,
    labels: Annotated[
        Path | None, option(_REGIONS, "FILE|DIR", "An image of labels, or polygons; or a folder of them, by name.")
    ] = None,
    label_field: Annotated[Text, option(_REGIONS, "NAME", "The attribute of the polygons to write as label.")] = None,
    cases: Annotated[
        Path | None, option(_REGIONS, "FILE.csv", "Columns Image and Mask, in place of INPUT and --labels.")
    ] = None,
    out: Annotated[Path, option(OUTPUT, "FILE.csv", "The table, or - for standard output.", "--out", "-o")],
    region_flags: RegionFlags,
    input_flags: InputFlags,
    backend_flags: BackendFlags,
    batch_flags: BatchFlags,
) -> None:
    """Write the texture of each labelled region as a table: a row for each lesion, cell or field.

    With no --mask, --label keeps one of the regions.
    """
    from .session import open_session

    if (inputs or labels) if cases else not (inputs and labels):
        raise ValueError("give INPUT and --labels, or else --cases alone")
    given = {"labels": labels, "label-field": label_field, "cases": cases, "levels-from": batch_flags.levels_from}
    flags = [f"--{name}={value}" for name, value in given.items() if value is not None] + input_flags.as_words()
    label = None if input_flags.mask else input_flags.label
    if label is not None:
        if not 0 < label < 2**63:
            raise WrongArgument("label", label, "regions are labelled from 1 up")
        input_flags = replace(input_flags, label=None)
    with open_session(inputs or [], region_flags, input_flags, backend_flags, batch_flags) as session:
        own = {name: value for name, value in region_flags.settings().items() if name in OWN_CHOICES}
        session.reader = replace(
            session.reader, labels=labels, label=label, label_field=label_field, pages_are_slices="aggregate" in own
        )
        session.write_regions(out, cases, own, flags)
