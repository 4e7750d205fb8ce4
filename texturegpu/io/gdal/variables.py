"""The variables of NetCDF files and Zarr stores. GDAL takes the last two dimensions for y and x, whatever they are."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

from texturegpu.io.channels import listed
from texturegpu.io.faults import Unreadable
from .opening import NotForGdal, Opener

_X, _Y = {"x", "lon", "longitude", "col", "column"}, {"y", "lat", "latitude", "row"}
_AXIS_TAG = re.compile(
    r"(?i)(.+)#(?:axis=[XY]|units=degrees?_?(?:east|north)|standard_name=projection_[xy]_coordinate)"
)
_REORDER = "store it with y and x last, as by xarray's .transpose(..., 'y', 'x'), or give the library the DataArray"


def open_variable(opener: Opener, path: Path, driver: str, band: int | str | None) -> tuple[Any, str]:
    """The dataset of the variable that `band` names, or of the only one; and its name."""
    return (_open_zarr if driver == "Zarr" else _open_netcdf)(opener, path.absolute(), band)


def _chosen(names: list[str], band: int | str | None) -> str:
    if not names:
        raise Unreadable("it holds no raster")
    if len(names) > 1 and band not in names:
        raise Unreadable(f"it has {len(names)} variables: name one or more with band (--band): {listed(names)}")
    return str(band) if band in names else names[0]


def _open_netcdf(opener: Opener, path: Path, band: int | str | None) -> tuple[Any, str]:
    dataset = opener.open(path, "netCDF")
    entries = dataset.tags(ns="SUBDATASETS").values()
    parts = {name.rpartition('":')[2].strip("/"): name for name in entries if '":' in name}
    if dataset.count:
        parts[dataset.tags(1).get("NETCDF_VARNAME", "")] = None
    name = _chosen(list(parts), band)
    if parts[name]:
        dataset = opener.open(path, "netCDF", parts[name])
    tags = dataset.tags()
    axes = {found[1] for key, value in tags.items() if (found := _AXIS_TAG.fullmatch(f"{key}={value}"))}
    layers = tags.get("NETCDF_DIM_EXTRA", "").strip("{}").split(",")
    if any(each.lower() in _X | _Y or each in axes for each in layers) or _has_x_down(opener, path, dataset):
        raise Unreadable(f"the last two dimensions of {name!r} are not y and x: {_REORDER}")
    if dataset.transform.is_identity and "NC_GLOBAL#GDAL" not in tags:  # only GDAL itself writes such rows bottom up
        with rasterio.Env(GDAL_NETCDF_BOTTOMUP="NO"):
            dataset = opener.open(path, "netCDF", parts[name])
    return dataset, name


def _has_x_down(opener: Opener, path: Path, dataset: Any) -> bool:
    """rasterio does not give the names of the last two dimensions, so this goes by the coordinates of x."""
    for key, value in dataset.tags().items():
        name, _, attribute = key.partition("#")
        if name.lower() in _X or (attribute, value) in (("axis", "X"), ("units", "degrees_east")):
            with suppress(NotForGdal), opener.open(path, "netCDF", f'NETCDF:"{path}":{name}') as x:
                if x.shape != (1, dataset.height):
                    continue
                left, bottom, right, top = dataset.bounds
                across, down = np.abs(np.array([left + right, bottom + top]) - x.read(1)[0, [0, -1]].sum(dtype=float))
                is_placed = not dataset.transform.is_identity
                return x.width != dataset.width or (is_placed and down < min(across, dataset.res[1]))
    return False


def _open_zarr(opener: Opener, path: Path, band: int | str | None) -> tuple[Any, str]:
    arrays = {each.relative_to(path).as_posix(): dimensions for each, dimensions in _zarr_rasters(path)}
    name = _chosen(list(arrays), band)
    dimensions = [str(each).lower() for each in arrays[name]]
    if dimensions and (not (_X | _Y).isdisjoint(dimensions[:-2]) or (dimensions[-2] in _X and dimensions[-1] in _Y)):
        raise Unreadable(f"its dimensions are ({listed(dimensions)}): {_REORDER}")
    try:
        dataset = opener.open(path, "Zarr", None if name == "." else f'ZARR:"{path}":/{name}')
    except NotForGdal as refusal:
        if (path / "zarr.json").is_file():
            raise Unreadable(f"it is a Zarr 3 store; write it with zarr_format=2 ({refusal})") from refusal
        raise
    return dataset, path.stem if name == "." else name


def _zarr_rasters(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each array of two or more dimensions, and their names if it has any."""
    about = _json(folder / ".zgroup") or _json(folder / ".zarray") or _json(folder / "zarr.json")
    if len(about.get("shape", ())) > 1:
        yield folder, _json(folder / ".zattrs").get("_ARRAY_DIMENSIONS") or about.get("dimension_names") or []
    elif about and "shape" not in about:
        for child in filter(Path.is_dir, sorted(folder.iterdir())):
            yield from _zarr_rasters(child)


def _json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.is_file() else {}
