"""`texturegpu run` and `texturegpu stats`."""

from pathlib import Path
from typing import Annotated

from texturegpu.spec.settings import as_choice
from .flags import OUTPUT, BackendFlags, BatchFlags, BoundsFlag, InputFlags, Inputs, SpecFlags, Text, choice, option

_FORMATS = ("tif", "cog", "npy", "nifti", "nrrd")
_COMPRESSIONS = ("none", "zstd", "deflate")


def run(
    inputs: Inputs,
    *,
    out: Annotated[Path, option(OUTPUT, "DIR", "The folder for the maps.", "--out", "-o")],
    file_format: Annotated[
        Text, choice(OUTPUT, _FORMATS, "By default tif, but a volume keeps its kind", "--format")
    ] = None,
    compress: Annotated[str, choice(OUTPUT, _COMPRESSIONS, "For TIFF; smaller and much slower")] = "none",
    preview: Annotated[bool, option(OUTPUT, None, "Also draw each image beside its maps.", "--preview")] = False,
    overwrite: Annotated[
        bool, option(OUTPUT, None, "Replace maps made from another Spec or input.", "--overwrite")
    ] = False,
    spec_flags: SpecFlags,
    input_flags: InputFlags,
    bounds: BoundsFlag = None,
    backend_flags: BackendFlags,
    batch_flags: BatchFlags,
) -> None:
    """Store the texture maps of images, volumes, folders and video. A second run skips what is done."""
    from .session import open_session

    file_format = None if file_format is None else as_choice("format", file_format, _FORMATS)
    codec = as_choice("compress", compress, _COMPRESSIONS)
    with open_session(inputs, spec_flags, input_flags, backend_flags, batch_flags, bounds) as session:
        session.store_maps(out, file_format, None if codec == "none" else codec, preview, overwrite)


def stats(
    inputs: Inputs,
    *,
    out: Annotated[Path, option(OUTPUT, "FILE.csv", "The table, or - for standard output.", "--out", "-o")],
    times: Annotated[bool, option(OUTPUT, None, "Add a column of each frame's time, in seconds.", "--times")] = False,
    spec_flags: SpecFlags,
    input_flags: InputFlags,
    bounds: BoundsFlag = None,
    backend_flags: BackendFlags,
    batch_flags: BatchFlags,
) -> None:
    """Write the mean, spread and shape of each map as a table: a row for each file, frame and band."""
    from .session import open_session

    with open_session(inputs, spec_flags, input_flags, backend_flags, batch_flags, bounds) as session:
        session.write_statistics(out, times)
