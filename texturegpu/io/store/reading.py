"""Reading stored maps, and telling our own files from others."""

import math
import os
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from texturegpu.arrays import check_memory
from texturegpu.errors import InputError
from texturegpu.io.faults import Unreadable, reading
from . import nifti, npy, nrrd, raw, tiff
from .header import Header, is_header

PREVIEW_SOFTWARE = "texturegpu preview"  # in the text chunk that opens a preview's PNG


def read_values(path: Path, every: int = 1, z: int | None = None) -> tuple[np.ndarray, Header]:
    """Every `every`-th row and column of stored maps, or of their slice `z`, in no more memory than those take."""
    path = _array_file(path)
    header = read_header(path)
    if not header.whole:
        raise InputError(f"{path}: it is cut short, and lacks some of its maps")
    layers = range(math.prod(header.shape[:-2]))[z :: 1 if z is None else header.depth]
    shape = (*header.shape[: -2 if z is None else -3], *(math.ceil(side / every) for side in header.shape[-2:]))
    with reading(str(path)):
        check_memory(4 * math.prod(shape), f"maps of shape {shape}", "read a part, with rasterio or a memory map")
        if (module := _format_of(path)) is tiff:
            return tiff.read_layers(path, header, layers, every).reshape(shape), header
        return raw.read_layers(path, module.locate(path)[1], header, layers, every).reshape(shape), header


def read_header(path: str | os.PathLike[str]) -> Header:
    """What stored maps say of themselves, and whether all their values are there. No value is read.

    Raises `InputError` as `read_values` does, but not for values that are cut short.
    """
    file = _array_file(Path(path))
    with reading(str(file)):
        if (module := _format_of(file)) is tiff:
            return tiff.read_header(file)
        header, offset = module.locate(file)
        return replace(header, whole=offset + header.nbytes <= file.stat().st_size)


def is_own_output(path: Path) -> bool:
    """Whether texturegpu wrote this file, whatever its name: stored maps of any version, or a preview."""
    try:
        with path.open("rb") as file:
            start = file.read(256)
        if start.startswith(b"\x89PNG"):
            return b"tEXtSoftware\0" + PREVIEW_SOFTWARE.encode() in start
        return is_header(start.decode("latin-1")) or _format_of(path).is_own(path)
    except Exception:  # whatever is wrong with it is for its reader to say
        return False


def _array_file(path: Path) -> Path:
    return path.with_suffix(".npy") if path.suffix.lower() == ".json" else path


def _format_of(path: Path) -> ModuleType:
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(tiff.SIGNATURES):
        return tiff
    for module in npy, nifti, nrrd:
        if start.startswith(module.SIGNATURE):
            return module
    raise Unreadable("it is neither a TIFF nor a .npy, .nii or .nrrd, so it holds no stored maps")
