"""`texturegpu stats`."""

from pathlib import Path
from typing import Annotated

from texturegpu.cli.flags import BackendFlags, BatchFlags, InputFlags, Inputs, SpecFlags, option
from texturegpu.errors import wrong_argument


def stats(
    inputs: Inputs,
    *,
    out: Annotated[Path, option("What to write", "FILE.csv", "The table, or - for standard output.", "--out", "-o")],
    spec_flags: SpecFlags,
    input_flags: InputFlags,
    backend_flags: BackendFlags,
    batch_flags: BatchFlags,
) -> None:
    """Write the mean, spread and shape of each map as a table: a row for each file, frame and band."""
    from texturegpu.batch.statistics import PoolMoments, write_table
    from texturegpu.cli.session import open_session
    from texturegpu.io import is_image

    if out.is_dir():
        raise wrong_argument("out", str(out), "it is a folder; give a file, such as stats.csv")
    if out.is_file() and (is_image(out) or any(path.exists() and path.samefile(out) for path in inputs)):
        raise wrong_argument("out", str(out), "the table would replace an image; give a name such as stats.csv")

    with open_session(inputs, out, spec_flags, input_flags, backend_flags, batch_flags) as session:
        task = PoolMoments(session.reader, session.choose_engine(), session.memory)
        write_table(out, session.inputs, session.work(task, session.inputs))
