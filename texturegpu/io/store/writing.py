"""Writing maps, whole or tile by tile."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from texturegpu.errors import WrongArgument
from . import npy, tiff
from .atomic import OutputExists, atomic_files, check_disk_space
from .header import Header

_GIS_SIDECARS = ".ovr", ".aux.xml", ".msk", ".ovr.aux.xml", ".msk.ovr"  # they would show the former maps
_BEST_COMPRESSION = 100  # what the check for disk space takes on trust

WriteTile = Callable[[np.ndarray, int, int], None]  # (..., bands, rows, columns) maps, their first row and column


@contextmanager
def tile_writer(
    path: Path, header: Header, *, compress: str | None = None, overwrite: bool = True
) -> Iterator[WriteTile]:
    """A function to call with each tile, from one thread at a time. The file appears when the block ends.

    Tiles can come in any order, but a compressed file takes whole rows from the top down. Unless `overwrite`,
    `OutputExists` is raised where the file exists at the moment when it would be replaced.
    """
    _check_storable(path, header, compress)
    check_disk(path, header.shape, compress)
    outdated = [path.with_name(path.name + each) for each in _GIS_SIDECARS]
    with atomic_files(*output_files(path), overwrite=overwrite, outdated=outdated) as files:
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


def check_disk(path: Path, shape: tuple[int, ...], compress: str | None = None) -> None:
    """Refuse maps of this shape that the disk has no room for."""
    check_disk_space(path, 4 * math.prod(shape) // (_BEST_COMPRESSION if compress else 1))


def output_files(path: Path) -> list[Path]:
    """All the files of the maps stored at `path`, that one first."""
    return [path, npy.sidecar(path)] if _is_npy(path) else [path]


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _check_storable(path: Path, header: Header, compress: str | None) -> None:
    if path.suffix.lower() not in (".tif", ".tiff", ".npy"):
        raise WrongArgument("path", str(path), "give a name that ends in .tif, .tiff or .npy")
    if compress is not None and (compress not in tiff.COMPRESSIONS or _is_npy(path)):
        raise WrongArgument("compress", compress, f"give {' or '.join(tiff.COMPRESSIONS)}, and only for a TIFF")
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
