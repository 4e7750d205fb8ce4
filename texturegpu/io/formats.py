"""Open a file with the reader of its format."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from texturegpu.errors import Remark, WrongArgument, warn
from texturegpu.luma import Luma, stack_bands
from texturegpu.spec.settings import is_integer
from .bands import Band, frames_of_bands
from .faults import Unreadable, reading
from .file import STANDARD_INPUT, InputFile
from .headers import data_file, nifti_data_file, text_fields
from .layouts import parse_raw
from .options import ReadOptions, as_spacing, check_band
from .plane import Plane
from .series import is_dicom, series_at
from .signatures import (
    DICOM,
    IMAGE_EXTENSIONS,
    METAIMAGE,
    NIFTI_PAIR,
    NRRD,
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
from .volume import Volume

Bands = Band | Sequence[int | str]


def open_source(path: str | os.PathLike, options: ReadOptions | None = None) -> Source:
    """Open a file, or "-" for standard input. All that goes wrong, now or later, is an `InputError` that names it."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise WrongArgument("path", path, "give the path of a file")
    name, options = os.fsdecode(path), options or ReadOptions()
    with reading("standard input" if name == STANDARD_INPUT else name), ExitStack() as on_failure:
        marker = None if options.series else zarr_marker(Path(name))
        if not (options.series or marker) and (Path(name).is_dir() or (options.volumes and is_dicom(Path(name)))):
            options = replace(options, series=series_at(Path(name)))
        file = InputFile(str(options.series[0] if options.series else marker or name))
        on_failure.callback(file.close)
        found = DICOM if options.series else _format_of(file, Path(name), options)
        module, reader = str(found.reader).split(".")
        source = getattr(import_module(f"{__package__}.readers.{module}"), reader)(file, name, found.driver, options)
        if options.times:
            on_failure.callback(source.close)
            source.select_times(*options.times, options.frames and options.frames.step)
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
        remedy = "NIfTI-1" if found.name == "NIfTI-2" else "TIFF or PNG"
        raise Unreadable(f"{found.name} is not supported; convert it to {remedy}")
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


def data_file_of(path: Path) -> Path | None:
    """The file of samples that belongs to a detached header, and so is no input of its own."""
    with suppress(OSError, Unreadable):
        found = identify(path) if extension_of(path) in ("hdr", "mhd", "nhdr") and path.is_file() else None
        data = data_file(path, text_fields(path)[0]) if found in (NRRD, METAIMAGE) else None
        data = nifti_data_file(path) if found is NIFTI_PAIR else data
        return data if data and data.is_file() else None
    return None


def read_luma(path: str | os.PathLike, band: Bands = None, *, raw: str | None = None, luma: str = "bt601") -> Luma:
    """Read an image, or the first frame of a video or stack, as one plane of luma.

    Parameters
    ----------
    path : str or path
        The file, whose format is told from its content; or "-" for Y4M or raw video on standard input.
    band : int or str, or a list of them, optional
        The band or colour channel to take, counted from 1; or the name of a band, or of a NetCDF or Zarr variable.
        A file with several variables, or several bands that are not colour, needs it. A list gives (bands, H, W).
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
    (first,) = _read(path, ReadOptions(None, None if raw is None else parse_raw(raw), luma, slice(1)), band, True)
    return first


def read_volume(
    path: str | os.PathLike,
    band: int | str | None = None,
    *,
    spacing: float | Sequence[float] | None = None,
    frame: int = 0,
) -> Luma:
    """Read a medical volume or a stack. NIfTI, NRRD, MetaImage and DICOM need the medical extra.

    Parameters
    ----------
    path : str or path
        The file. For a DICOM series, its folder or any of its files.
    band : int or str, optional
        The channel to take, counted from 1 or by name. A stack with several needs it.
    spacing : float or (float, float, float), optional
        Resample to this (z, y, x) spacing, in the file's units, about the volume's centre. The pixels are interpolated
        linearly; given as a mask, the result goes by nearest neighbour.
    frame : int
        The time point, counted from 0.

    Returns
    -------
    Luma
        With (D, H, W) `.pixels`, x last, and `.spacing` as (z, y, x). Its maps keep its place in space.

    Raises
    ------
    InputError
        If the file cannot be read. The message names the file and the cause.
    """
    if not is_integer(frame):
        raise WrongArgument("frame", frame, "give a whole number, counted from 0")
    lengths = None if spacing is None else as_spacing(spacing)
    options = ReadOptions(frames=slice(frame, frame + 1 or None), volumes=True, spacing=lengths)
    (volume,) = _read(path, options, band)
    return volume


def read_frames(
    path: str | os.PathLike,
    band: Bands = None,
    *,
    frames: slice | None = None,
    raw: str | None = None,
    luma: str = "bt601",
) -> Iterator[Luma]:
    """Read the frames of a video, an animation or a stack, one at a time. A still image has one frame.

    The frames of a medical file, and of one channel of an OME or ImageJ stack, are its time points: each a volume.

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
    return _read(path, ReadOptions(None, None if raw is None else parse_raw(raw), luma, frames), band)


def _read(path: str | os.PathLike, options: ReadOptions, band: Any, as_planes: bool = False) -> Iterator[Luma]:
    """The arguments are checked now, and the file when the first frame is asked for."""
    is_list = isinstance(band, list | tuple | range)
    bands = list(band) if is_list else [band]
    for each in bands:
        check_band(each)
    if is_list and (not bands or None in bands or len(set(bands)) < len(bands)):
        raise WrongArgument("band", band, "give one or more different bands, each a number from 1 or a name")

    def frames() -> Iterator[Luma]:
        with ExitStack() as files:

            def open_band(each: Band) -> Source:
                return files.enter_context(open_source(path, replace(options, band=each)))

            said: set[Remark] = set()
            for planes in frames_of_bands(open_band(bands[0]), bands[1:], open_band):
                lumas = [_luma_of(plane, as_planes, said) for plane in planes]
                yield stack_bands(lumas, bands) if is_list else lumas[0]

    return frames()


def _luma_of(plane: Plane | Volume, as_plane: bool, said: set[Remark]) -> Luma:
    if as_plane and isinstance(plane, Volume):
        if plane.shape[0] > 1:
            warn(f"{plane.name}: this is the first of its {plane.shape[0]} slices; read_volume reads them all")
        with reading(plane.name):
            placement, plane = plane.georeference, plane.slice_at(0, False)
            plane.placement = placement
    for remark in [each for each in plane.remarks if each not in said]:
        said.add(remark)
        warn(remark.text)
    return plane.read(for_masking_too=True)
