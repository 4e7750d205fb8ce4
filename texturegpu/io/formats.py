"""Open a file with the reader of its format."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from texturegpu.errors import Remark, WrongArgument, warn
from texturegpu.luma import Luma
from .faults import Unreadable, reading
from .file import STANDARD_INPUT, InputFile
from .layouts import parse_raw
from .options import ReadOptions
from .signatures import (
    IMAGE_EXTENSIONS,
    RAW,
    RAW_EXTENSIONS,
    SIDECAR_EXTENSIONS,
    UNREAD_EXTENSIONS,
    Y4M,
    Format,
    extension_of,
    identify,
    zarr_marker,
)
from .source import Source


def open_source(path: str | os.PathLike, options: ReadOptions | None = None) -> Source:
    """Open a file, or "-" for standard input. All that goes wrong, now or later, is an `InputError` that names it."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise WrongArgument("path", path, "give the path of a file")
    name, options = os.fsdecode(path), options or ReadOptions()
    with reading("standard input" if name == STANDARD_INPUT else name), ExitStack() as on_failure:
        file = InputFile(str(zarr_marker(Path(name)) or name))
        on_failure.callback(file.close)
        found = _format_of(file, Path(name), options)
        module, reader = str(found.reader).split(".")
        source = getattr(import_module(f"{__package__}.readers.{module}"), reader)(file, name, found.driver, options)
        on_failure.pop_all()
        return source


def _format_of(file: InputFile, path: Path, options: ReadOptions) -> Format:
    extension = extension_of(path)
    if file.is_pipe:
        found: Format | None = RAW if options.raw else Y4M
    elif file.size == 0:
        raise Unreadable("the file is empty")
    else:
        found = identify(path)
    # Raw samples can look like any short signature.
    if options.raw and found is not Y4M and (found is None or extension in RAW_EXTENSIONS):
        found = RAW
    if found is None and extension == "hdr":
        raise Unreadable("it is only a header: give the file of samples beside it")
    if found is None and extension in UNREAD_EXTENSIONS:
        raise Unreadable(f".{extension} files are not read; convert it to GeoTIFF, as with gdal_translate")
    if found is None:
        hint = "; if it is raw video, give its layout with raw (--raw)" * (extension not in IMAGE_EXTENSIONS)
        raise Unreadable(f"its content is not an image or video of a known format{hint}")
    if found.reader is None:
        raise Unreadable(f"{found.name} is not supported; convert it to TIFF or PNG")
    return found


def is_image(path: str | os.PathLike, options: ReadOptions | None = None) -> bool:
    """Whether a file found in a folder is an input. With `options.raw`, files named like raw video are."""
    file, extension = Path(path), extension_of(path)
    is_named_so = extension in IMAGE_EXTENSIONS or bool(options and options.raw and extension in RAW_EXTENSIONS)
    try:
        if extension in SIDECAR_EXTENSIONS or (file.exists() and not file.is_file()):  # a pipe would block
            return zarr_marker(file) is not None
        return is_named_so or identify(file) is not None
    except OSError:
        return is_named_so


def read_luma(
    path: str | os.PathLike, band: int | str | None = None, *, raw: str | None = None, luma: str = "bt601"
) -> Luma:
    """Read an image, or the first frame of a video or stack, as one plane of luma.

    Parameters
    ----------
    path : str or path
        The file, whose format is told from its content; or "-" for Y4M or raw video on standard input.
    band : int or str, optional
        The band or colour channel to take, counted from 1; or the name of a band, or of a NetCDF or Zarr variable.
        A file with several variables, or several bands that are not colour, needs it.
    raw : str, optional
        The layout of raw video, such as "3840x2160:yuv420p10le".
    luma : {"bt601", "bt709"}
        The weights of red, green and blue, for files that store no Y plane.

    Returns
    -------
    Luma
        `.pixels`, with their stored values and type, and `.valid`, which is None where all pixels are.

    Raises
    ------
    InputError
        If the file cannot be read. The message names the file and the cause.
    """
    (first,) = read_frames(path, band, frames=slice(1), raw=raw, luma=luma)
    return first


def read_frames(
    path: str | os.PathLike,
    band: int | str | None = None,
    *,
    frames: slice | None = None,
    raw: str | None = None,
    luma: str = "bt601",
) -> Iterator[Luma]:
    """Read the frames of a video, an animation or a stack, one at a time. A still image has one frame.

    Parameters
    ----------
    path, band, raw, luma
        As for `read_luma`.
    frames : slice, optional
        The frames to take, counted from 0.

    Returns
    -------
    iterator of Luma

    Raises
    ------
    InputError
        While iterating, if the file cannot be read. A file that is cut short first gives its whole frames.
    """
    options = ReadOptions(band, None if raw is None else parse_raw(raw), luma, frames)  # checked at the call

    def each_frame() -> Iterator[Luma]:
        with open_source(path, options) as source:
            said: set[Remark] = set()
            for plane in source:
                for remark in [each for each in plane.remarks if each not in said]:
                    said.add(remark)
                    warn(remark.text)
                yield plane.read(for_masking_too=True)

    return each_frame()
