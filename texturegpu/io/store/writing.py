"""Writing maps, whole or tile by tile."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from texturegpu.errors import wrong_argument
from texturegpu.interop.convert import as_numpy, is_instance
from texturegpu.io.store import npy, tiff
from texturegpu.io.store.atomic import OutputExists, atomic_files, check_disk_space
from texturegpu.io.store.header import Header
from texturegpu.io.store.raw import reserve
from texturegpu.maps import Maps

COMPRESSIONS = tuple(tiff.COMPRESSIONS)
_BEST_COMPRESSION = 100  # what the check for disk space takes on trust

WriteTile = Callable[[np.ndarray, int, int], None]  # (..., bands, rows, columns) maps, their first row and column


def save_maps(
    maps: Maps,
    path: str | os.PathLike[str],
    *,
    compress: str | None = None,
    provenance: Mapping[str, Any] | None = None,
    overwrite: bool = True,
) -> Path:
    """Store maps, so that they appear whole or not at all.

    Parameters
    ----------
    maps : Maps
        With an array of any kind and any leading axes. A Dask array is computed a row of chunks at a time.
    path : path
        Ends in .tif, .tiff or .npy. A .npy gets a .json beside it. Missing folders are made.
    compress : {"zstd", "deflate"}, optional
        For a TIFF.
    provenance : mapping, optional
        Any JSON, which `read_header` gives back.
    overwrite : bool
        If false, raise `OutputExists` where the file exists at the moment when it would be replaced.

    Returns
    -------
    Path
        `path`.

    Raises
    ------
    OutputError
        An `OSError` that names the file and the cause, such as a full disk.
    """
    array, top = maps.array, 0
    shape = tuple(map(int, array.shape))
    header = Header(maps.spec, maps._quantizers, tuple(maps.names), shape, maps._georeference, provenance or {})
    with tile_writer(Path(path), header, compress=compress, overwrite=overwrite) as write:
        for rows in array.chunks[-2] if is_instance(array, "dask.array", "Array") else [shape[-2]]:
            write(as_numpy(array[..., top : top + rows, :]), top, 0)
            top += rows
    return Path(path)


@contextmanager
def tile_writer(
    path: Path, header: Header, *, compress: str | None = None, overwrite: bool = True
) -> Iterator[WriteTile]:
    """A function to call with each tile, from one thread at a time. The file appears when the block ends.

    Tiles can come in any order, but a compressed file takes whole rows from the top down.
    """
    _check_storable(path, header, compress)
    check_room(path, header.shape, compress)
    with atomic_files(*output_files(path), overwrite=overwrite) as files:
        reserve(files[0], 0 if compress else header.nbytes)
        writer = npy.start(files[0], files[1], header) if _is_npy(path) else tiff.start(files[0], header, compress)
        missing = math.prod(header.shape)

        def write(maps: np.ndarray, top: int, left: int) -> None:
            nonlocal missing
            if maps.size:
                writer.write(maps.reshape(-1, *maps.shape[-2:]), top, left)
                missing -= maps.size

        yield write
        if missing:
            raise ValueError(f"the tiles written to {path} do not cover maps of shape {header.shape}")
        writer.finish()


def check_room(path: Path, shape: tuple[int, ...], compress: str | None = None) -> None:
    """Refuse maps of this shape that the disk has no room for."""
    check_disk_space(path, 4 * math.prod(shape) // (_BEST_COMPRESSION if compress else 1))


def output_files(path: Path) -> list[Path]:
    """All the files of the maps stored at `path`, that one first."""
    return [path, npy.sidecar(path)] if _is_npy(path) else [path]


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _check_storable(path: Path, header: Header, compress: str | None) -> None:
    if path.suffix.lower() not in (".tif", ".tiff", ".npy"):
        raise wrong_argument("path", str(path), "give a name that ends in .tif, .tiff or .npy")
    if compress is not None and (compress not in COMPRESSIONS or _is_npy(path)):
        raise wrong_argument("compress", compress, f"give {' or '.join(COMPRESSIONS)}, and only for a TIFF")
    if _is_npy(path):
        sidecar = npy.sidecar(path)
        if not path.stem.endswith(".texture") and sidecar.is_file() and not npy.is_own(sidecar):
            raise OutputExists(f"cannot write {path}: its metadata would replace {sidecar.name}, which is another file")
    elif 0 in header.shape:
        cause = f"a TIFF cannot hold empty maps, and step={header.spec.step} leaves maps of shape {header.shape}"
        raise ValueError(f"cannot write {path}: {cause}")
    elif len(header.names) > tiff.MAX_BANDS:
        cause = f"a TIFF holds at most {tiff.MAX_BANDS} bands, not {len(header.names)}; store them as npy"
        raise ValueError(f"cannot write {path}: {cause}")
