"""`texturegpu run`."""

from pathlib import Path
from typing import Annotated

from texturegpu.cli.flags import BackendFlags, BatchFlags, InputFlags, Inputs, SpecFlags, choice, option
from texturegpu.cli.values import parse_choice
from texturegpu.errors import wrong_argument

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
    from texturegpu.batch.naming import inputs_named_like_outputs, name_outputs
    from texturegpu.batch.store_maps import StoreMaps
    from texturegpu.cli.session import open_session
    from texturegpu.io.store import remove_stale_files

    suffix = "." + parse_choice("format", file_format, _FORMATS)
    compress = parse_choice("compress", compress, _COMPRESSIONS)
    if compress != "none" and suffix != ".tif":
        raise wrong_argument("compress", compress, "only --format tif can be compressed")
    if str(out) == "-" or (out.exists() and not out.is_dir()):
        raise wrong_argument("out", str(out), "give a folder")

    with open_session(inputs, out, spec_flags, input_flags, backend_flags, batch_flags) as session:
        out.mkdir(parents=True, exist_ok=True)
        remove_stale_files(out)
        task = StoreMaps(
            session.reader,
            session.choose_engine(),
            session.memory,
            folder=out.absolute() if session.client else out,
            suffix=suffix,
            compress=None if compress == "none" else compress,
            preview=preview,
            overwrite=overwrite,
            protected=inputs_named_like_outputs(session.files_read),
        )
        for _ in session.work(task, name_outputs(session.inputs, out, suffix, session.reader.options)):
            pass
        if session.client:
            remove_stale_files(out)  # of workers that died
