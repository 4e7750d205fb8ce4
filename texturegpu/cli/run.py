"""`texturegpu run` and `texturegpu stats`."""

from pathlib import Path
from typing import Annotated

from texturegpu.spec.settings import as_choice
from .flags import BackendFlags, BatchFlags, InputFlags, Inputs, SpecFlags, choice, option

_OUTPUT = "What to write"
_FORMATS = ("tif", "npy")
_COMPRESSIONS = ("none", "zstd", "deflate")


def run(
    inputs: Inputs,
    *,
    out: Annotated[Path, option(_OUTPUT, "DIR", "The folder for the maps.", "--out", "-o")],
    file_format: Annotated[str, choice(_OUTPUT, _FORMATS, "GeoTIFF, or NumPy with JSON", "--format")] = "tif",
    compress: Annotated[str, choice(_OUTPUT, _COMPRESSIONS, "For TIFF; smaller and much slower")] = "none",
    preview: Annotated[bool, option(_OUTPUT, None, "Also draw each image beside its maps.", "--preview")] = False,
    overwrite: Annotated[
        bool, option(_OUTPUT, None, "Replace maps made from another Spec or input.", "--overwrite")
    ] = False,
    spec_flags: SpecFlags,
    input_flags: InputFlags,
    backend_flags: BackendFlags,
    batch_flags: BatchFlags,
) -> None:
    """Store the texture maps of images, folders and video. A second run skips what is done."""
    from .session import open_session

    suffix, codec = (
        "." + as_choice("format", file_format, _FORMATS),
        as_choice("compress", compress, _COMPRESSIONS),
    )
    with open_session(inputs, spec_flags, input_flags, backend_flags, batch_flags) as session:
        session.store_maps(out, suffix, None if codec == "none" else codec, preview, overwrite)


def stats(
    inputs: Inputs,
    *,
    out: Annotated[Path, option(_OUTPUT, "FILE.csv", "The table, or - for standard output.", "--out", "-o")],
    spec_flags: SpecFlags,
    input_flags: InputFlags,
    backend_flags: BackendFlags,
    batch_flags: BatchFlags,
) -> None:
    """Write the mean, spread and shape of each map as a table: a row for each file, frame and band."""
    from .session import open_session

    with open_session(inputs, spec_flags, input_flags, backend_flags, batch_flags) as session:
        session.write_statistics(out)
