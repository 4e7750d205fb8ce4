"""Reading stored maps, and telling our own files from others."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from texturegpu.backends.base import check_host_memory
from texturegpu.errors import InputError
from texturegpu.io.store import npy, tiff
from texturegpu.io.store.header import Header, UnusableHeader, is_header
from texturegpu.maps import Maps

PREVIEW_SOFTWARE = "texturegpu preview"  # in the text chunk that opens a preview's PNG


def read_maps(path: str | os.PathLike[str]) -> Maps:
    """Read the maps that `texturegpu run` or `Maps.save` wrote.

    Parameters
    ----------
    path : str or path
        A TIFF, or either file of a .npy and .json pair.

    Returns
    -------
    Maps
        With a NumPy array, and the band names, Spec and value range that were stored.

    Raises
    ------
    InputError
        The file is missing, damaged, cut short, not stored maps, or of a newer format version.

    Examples
    --------
    >>> read_maps("out/brick.texture.tif")["contrast"].shape  # doctest: +SKIP
    (512, 512)
    """
    return read_thinned(Path(path), 1)


def read_thinned(path: Path, every: int) -> Maps:
    """Every `every`-th row and column of stored maps, in no more memory than those take."""
    path = _array_file(path)
    header = read_header(path)
    if not header.whole:
        raise InputError(f"{path}: it is cut short, and lacks some of its maps")
    shape = (*header.shape[:-2], *(math.ceil(side / every) for side in header.shape[-2:]))
    with _naming_errors(path):
        check_host_memory(shape)
        array = _format_of(path).read_values(path, header, every).reshape(shape)
    return Maps(array, list(header.names), header.spec, header.quantizers, header.georeference)


def read_header(path: str | os.PathLike[str]) -> Header:
    """What stored maps say of themselves, and whether all their values are there. No value is read.

    Raises `InputError` as `read_maps` does, but not for values that are cut short.
    """
    file = _array_file(Path(path))
    with _naming_errors(file):
        return _format_of(file).read_header(file)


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
    if start.startswith(npy.SIGNATURE):
        return npy
    raise UnusableHeader("it is neither a TIFF nor a .npy, so it holds no stored maps")


@contextmanager
def _naming_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (UnusableHeader, MemoryError) as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except Exception as error:  # the decoders raise all kinds on damaged files
        raise InputError(f"{path}: it is damaged ({type(error).__name__}: {error})") from error
