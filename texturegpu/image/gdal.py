"""Calls into GDAL, and its places as Geometries. This is imported only when a geospatial input is met."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.errors import CRSError

from texturegpu.errors import quietly
from .geometry import Geometry, unit_named

_RPC_NAMES = [
    *(f"{axis}_{kind}" for kind in ("off", "scale") for axis in ("line", "samp", "lat", "long", "height")),
    *("line_num_coeff", "line_den_coeff", "samp_num_coeff", "samp_den_coeff"),
]


@contextmanager
def gdal_calls() -> Iterator[None]:
    """Turn GDAL's faults into ValueErrors. Outside an `Env` it prints them, and rasterio's own say nothing."""
    try:
        with rasterio.Env(GDAL_VRT_ENABLE_PYTHON="NO"):
            yield
    except (rasterio.RasterioIOError, CPLE_BaseError) as error:
        raise ValueError(f"GDAL: {error.__cause__ or error}") from error


def geometry_of_dataset(dataset: Any) -> Geometry | None:
    """Return the place of a rasterio dataset, if it has one."""
    with gdal_calls(), quietly():
        points, crs_of_points = dataset.gcps
        about = _described(dataset.crs or crs_of_points)
        rpcs = dataset.rpcs
    if rpcs:
        errors = [-1 if error is None else error for error in (rpcs.err_bias, rpcs.err_rand)]
        about["rpcs"] = tuple(np.hstack([errors, *(getattr(rpcs, name) for name in _RPC_NAMES)]).tolist())
    if not dataset.transform.is_identity:
        return Geometry.of_plane(dataset.transform, **about)
    if points:
        about["control_points"] = tuple((each.row, each.col, each.x, each.y, each.z or 0.0) for each in points)
    return Geometry(**about) if about else None


@lru_cache(maxsize=16)
def describe_crs(text: str) -> dict[str, str | None]:
    """Return the `crs` and `unit` of a Geometry, from a CRS in any usual form. An unknown one is a ValueError."""
    with gdal_calls():
        if re.fullmatch(r"(\w+:)?\w+|\+[^/]*", text.strip()):
            return _described(CRS.from_user_input(text))
        return _described(CRS.from_wkt(text))  # GDAL would take any other text for a file or an address, and open it


def is_same_crs(first: str | None, second: str | None) -> bool:
    if first == second or not (first and second):
        return first == second
    with gdal_calls():
        return CRS.from_wkt(first) == CRS.from_wkt(second)


def _described(crs: CRS | None) -> dict[str, Any]:
    if not crs:
        return {}
    about = {"crs": crs.to_wkt()}
    with suppress(CRSError):
        about["unit"] = unit_named(crs.units_factor[0]) or crs.units_factor[0]
    return about
