"""Writing maps, whole or tile by tile."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from texturegpu.errors import WrongArgument
from texturegpu.io.georeference import Georeference
from . import nifti, npy, nrrd, tiff
from .atomic import OutputExists, atomic_files, check_disk_space, temporary_file
from .header import Header

_GIS_SIDECARS = ".ovr", ".aux.xml", ".msk", ".ovr.aux.xml", ".msk.ovr"  # they would show the former maps
_BEST_COMPRESSION = 100  # what the check for disk space takes on trust
_COG_ROOM = 1.4  # of the plain TIFF, with overviews, that a COG is copied from
COG_MEMORY = 2**28

SUFFIXES = {"tif": ".tif", "cog": ".tif", "npy": ".npy", "nifti": ".nii", "nrrd": ".nrrd"}  # by the name of each format
OME_SUFFIX = ".ome.tif"  # of volumes as TIFF
_MEDICAL = {".nii": nifti, ".nrrd": nrrd}

# Takes (..., bands, [slices,] rows, columns) maps, and their first cell along each axis. With `plane=`, they are those
# of that one plane or input band of the batch, counted from 0.
WriteTile = Callable[..., None]


@contextmanager
def tile_writer(
    path: Path,
    header: Header,
    *,
    compress: str | None = None,
    overwrite: bool = True,
    cog: bool = False,
    memory: int = COG_MEMORY,
) -> Iterator[WriteTile]:
    """A function to call with each tile, from one thread at a time. The file appears when the block ends.

    Tiles can come in any order, but a compressed file takes whole rows in C order. Unless `overwrite`,
    `OutputExists` is raised where the file exists at the moment when it would be replaced. A `cog` takes
    tiles in any order, and is made when the block ends, in about `memory` bytes.
    """
    _check_storable(path, header, compress, cog)
    check_disk(path, header.shape, compress, cog)
    outdated = [path.with_name(path.name + each) for each in _GIS_SIDECARS]
    with atomic_files(*output_files(path), overwrite=overwrite, outdated=outdated) as files, ExitStack() as stack:
        if cog:
            plain = stack.enter_context(temporary_file(path.parent))
            writer = tiff.start(plain, header, None, will_grow=True)
        elif module := _MEDICAL.get(path.suffix.lower()):
            writer = module.start(files[0], header)
        else:
            writer = npy.start(files[0], files[1], header) if _is_npy(path) else tiff.start(files[0], header, compress)
        missing, layers = math.prod(header.shape), np.arange(math.prod(header.shape[:-2])).reshape(header.shape[:-2])

        def write(maps: np.ndarray, *corner: int, plane: int | None = None) -> None:
            nonlocal missing
            if maps.size:
                own = layers if plane is None else layers.reshape(header.plane_count, len(header.names), -1)[plane]
                numbers = own if len(corner) == 2 else own[..., corner[0] : corner[0] + maps.shape[-3]]
                writer.write(maps.reshape(-1, *maps.shape[-2:]), numbers.ravel().tolist(), *corner[-2:])
                missing -= maps.size

        yield write
        if missing:
            raise ValueError(f"the tiles written to {path} do not cover maps of shape {header.shape}")
        writer.finish()
        if cog:
            from .cog import copy_as_cog

            plain.close()
            copy_as_cog(Path(plain.name), Path(files[0].name), header, compress, memory)


def check_disk(path: Path, shape: tuple[int, ...], compress: str | None = None, cog: bool = False) -> None:
    """Refuse maps of this shape that the disk has no room for."""
    check_disk_space(path, int(4 * math.prod(shape) * (_COG_ROOM if cog else 1 / _BEST_COMPRESSION if compress else 1)))


def output_files(path: Path) -> list[Path]:
    """All the files of the maps stored at `path`, that one first."""
    return [path, npy.sidecar(path)] if _is_npy(path) else [path]


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _check_storable(path: Path, header: Header, compress: str | None, cog: bool) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".tiff", *SUFFIXES.values()):
        raise WrongArgument("path", str(path), "give a name that ends in .tif, .tiff, .npy, .nii or .nrrd")
    if compress is not None and (compress not in tiff.COMPRESSIONS or not suffix.startswith(".tif")):
        raise WrongArgument("compress", compress, f"give {' or '.join(tiff.COMPRESSIONS)}, and only for a TIFF")
    if cog and not (
        suffix.startswith(".tif") and header.spec.axes == 2 and (header.is_folded or header.plane_count == 1)
    ):
        raise WrongArgument(
            "format", "cog", "it is for a .tif of one plane or of input bands, and no other batch or volume"
        )
    if _is_npy(path):
        sidecar = npy.sidecar(path)
        if not path.stem.endswith(".texture") and sidecar.is_file() and not npy.is_own(sidecar):
            raise OutputExists(f"cannot write {path}: its metadata would replace {sidecar.name}, which is another file")
    elif 0 in header.shape:
        cause = f"only a .npy can hold empty maps, and step={header.spec.step} leaves maps of shape {header.shape}"
        raise ValueError(f"cannot write {path}: {cause}")
    elif suffix in _MEDICAL and (header.plane_count > 1 or isinstance(header.georeference, Georeference)):
        raise ValueError(
            f"cannot write {path}: a {suffix} holds no batch and no georeference; store them as tif or npy"
        )
    elif suffix == ".nii" and max(header.sizes) > nifti.MAX_SIDE:
        raise ValueError(f"cannot write {path}: a .nii has at most {nifti.MAX_SIDE} bands or cells along an axis")
    elif len(header.flat_names) > tiff.MAX_BANDS:
        cause = f"a TIFF holds at most {tiff.MAX_BANDS} bands, not {len(header.flat_names)}; store them as npy"
        raise ValueError(f"cannot write {path}: {cause}")
