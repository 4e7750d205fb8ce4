"""Where a DataArray lies on the ground, by the conventions that rioxarray reads and writes."""

import json
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from texturegpu.errors import warn
from texturegpu.luma import Ground

PLANES = ("y", "x"), ("lat", "lon"), ("latitude", "longitude")
_USUAL_MAPPING = "spatial_ref"
_ROTATED = "xc", "yc"  # the coordinates of a rotated raster, each with two dimensions
_SAME, _UNEVEN = 1e-6, 0.1  # in pixels
_AFFINE_ZERO = 1e-5  # in the units of the CRS


def mapping_of(image: Any) -> str:
    """The name of the coordinate whose attributes hold the CRS."""
    return image.encoding.get("grid_mapping", image.attrs.get("grid_mapping", _USUAL_MAPPING))


def ground_of(image: Any) -> Ground | None:
    """Of a DataArray whose plane is last."""
    about = image.coords[name].attrs if (name := mapping_of(image)) in image.coords else {}
    crs = about.get("spatial_ref") or about.get("crs_wkt") or image.attrs.get("crs")
    if not crs and "grid_mapping_name" in about and hasattr(image, "rio"):
        crs = image.rio.crs  # from CF parameters, which only rioxarray reads
    if not (_is_map(image) and image.size):
        return None
    if "gcps" in about:
        features = (json.loads(about["gcps"]) if isinstance(about["gcps"], str) else about["gcps"])["features"]
        points = ((f["properties"]["row"], f["properties"]["col"], *f["geometry"]["coordinates"]) for f in features)
        return Ground(crs and str(crs), None, tuple(points))
    stated = None
    if "GeoTransform" in about:
        stated = np.array(about["GeoTransform"].split(), float).reshape(2, 3)[:, [1, 2, 0]]
    elif crs and "transform" in image.attrs:
        stated = np.array(image.attrs["transform"][:6], float).reshape(2, 3)
    if not crs and (stated is None or np.array_equal(stated, np.eye(2, 3))):  # GDAL's transform for no place
        is_in_degrees = all(str(image[dim].attrs.get("units")).startswith("degree") for dim in image.dims[-2:])
        matrix = _matrix_of(image, None) if is_in_degrees else None  # as GDAL places a NetCDF with no CRS
        return None if matrix is None else Ground(None, tuple(matrix.ravel().tolist()))
    if stated is None and not set(image.dims[-2:]) <= set(image.coords):
        return Ground(str(crs), None)
    if (matrix := _matrix_of(image, stated)) is None:
        warn("the image's coordinates make no even grid, so its maps are saved without their place on the ground")
        return None
    return Ground(crs and str(crs), tuple(matrix.ravel().tolist()))


def _is_map(image: Any) -> bool:
    dims = image.dims[-2:]
    axes = [image.coords[dim].attrs.get("axis") for dim in dims if dim in image.coords]
    return tuple(str(dim).lower() for dim in dims) in PLANES or axes == ["Y", "X"]


def _matrix_of(image: Any, stated: np.ndarray | None) -> np.ndarray | None:
    """The 2 × 3 transform. Coordinates come first, since slicing leaves the stated one as it was."""
    y, x = image.dims[-2:]
    is_rotated = stated is not None and bool(stated[0, 1] or stated[1, 0])
    names = _ROTATED if is_rotated else (x, y)
    if not all(name in image.coords for name in names):
        return stated
    matrix = np.diag([np.nan] * 3)[:2] if stated is None else stated.copy()
    for row, name in zip(matrix, names, strict=True):
        values = image.coords[name].variable
        for axis, dim in enumerate((x, y)):
            if values.sizes.get(dim, 1) > 1:
                line = values.isel({other: 0 for other in values.dims if other != dim}).values.astype(float)
                row[axis] = (line[-1] - line[0]) / (len(line) - 1)
                if np.ptp(line - row[axis] * np.arange(len(line))) > _UNEVEN * _size(row):
                    return None
        row[2] = _first(values) - row[:2].sum() / 2
    if stated is not None and np.allclose(matrix, stated, rtol=0, atol=_SAME * _size(stated[0])):
        return stated
    return matrix if np.isfinite(matrix).all() else None


def _size(row: np.ndarray) -> float:
    return float(np.nansum(np.abs(row[:2])))


def _first(values: Any) -> float:
    return float(values[(0,) * values.ndim])


def placed(maps: Any, cells: Ground, step: Sequence[int], mapping: Hashable | None) -> Any:
    """The DataArray of maps, on this ground. Its coordinates become the centres of its cells."""
    mapping = mapping or _USUAL_MAPPING
    about = dict(maps.coords[mapping].attrs) if mapping in maps.coords else {}
    if cells.crs and not about.keys() & {"spatial_ref", "crs_wkt"}:
        about |= {"spatial_ref": cells.crs, "crs_wkt": cells.crs}
    coords: dict[Hashable, Any] = {}
    if cells.points:
        about["gcps"] = json.dumps({"type": "FeatureCollection", "features": list(map(_feature, cells.points))})
    elif cells.transform:
        matrix = np.reshape(cells.transform, (2, 3))
        about["GeoTransform"] = " ".join(map(repr, matrix[:, [2, 0, 1]].ravel().tolist()))
        is_rotated = matrix[0, 1] or matrix[1, 0]
        if _is_misread(matrix):
            warn("rioxarray takes this turned grid for an upright one, and would misplace it; `save` keeps its place")
        for axis, (row, name) in enumerate(zip(matrix, _ROTATED if is_rotated else maps.dims[:-3:-1], strict=True)):
            first = row[2] + row[:2].sum() / 2
            if name not in maps.coords and not is_rotated:
                coords[name] = first + row[axis] * np.arange(maps.sizes[name])
            elif name in maps.coords and maps.size and max(step) > 1:
                own = maps.coords[name].variable
                if abs(shift := first - _first(own)) > _SAME * _size(row):
                    coords[name] = own.copy(data=own.data + shift)  # an even window lies between pixels
    maps = maps.assign_coords({**coords, mapping: ((), 0, about)})
    maps.encoding["grid_mapping"] = mapping
    return maps


def _is_misread(matrix: np.ndarray) -> bool:
    """rioxarray sees a turn only where the two cross terms are equal, or where neither pair of terms is near 0."""
    (a, b, _), (d, e, _) = matrix
    along, across = max(abs(a), abs(e)), max(abs(b), abs(d))
    return b != d and across > _SAME * along and min(along, across) < _AFFINE_ZERO


def _feature(point: tuple[float, ...]) -> dict[str, Any]:
    row, column, *coordinates = point
    properties = {"id": "", "info": "", "row": row, "col": column}
    return {"type": "Feature", "properties": properties, "geometry": {"type": "Point", "coordinates": coordinates}}
