"""A plane's Geometry as GeoTIFF tags, for stored maps. Only GDAL knows a CRS's keys, and only in a file."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
import tifffile

from texturegpu.errors import quietly
from .geometry import CRS_TAGS, Geometry

# our name of each tag: its number, and its type as a `struct` code
GEOTIFF_TAGS = {
    "pixel_scale": (33550, "d"),
    "tiepoints": (33922, "d"),
    "transformation": (34264, "d"),
    "key_directory": (34735, "H"),
    "double_params": (34736, "d"),
    "ascii_params": (34737, "s"),
    "rpcs": (50844, "d"),
}
_PIXEL_IS_POINT = 1025, 0, 1, 2  # as an entry of the key directory


def tags_of_page(page: Any) -> dict[str, Any]:
    """Return the GeoTIFF tags of a `tifffile.TiffPage`."""
    tags: dict[str, Any] = {}
    for name, (code, kind) in GEOTIFF_TAGS.items():
        tag = page.tags.get(code)
        if tag is None:
            continue
        if kind == "s":  # byte for byte, since the keys point into this text and tifffile strips it
            page.parent.filehandle.seek(tag.valueoffset)
            text = page.parent.filehandle.read(tag.count).rstrip(b"\0")
            tags[name] = text.decode("ascii", "replace").replace("\ufffd", "?")
        else:
            tags[name] = tuple(np.ravel(tag.value).astype(kind).tolist())
    return tags


def extratags(tags: Mapping[str, Any]) -> list[tuple[int, str, int, Any, bool]]:
    """Return GeoTIFF tags in the form that tifffile writes."""
    entries = []
    for name, value in tags.items():
        if isinstance(value, str):
            value = value.encode(errors="replace")
        if value:
            entries.append((*GEOTIFF_TAGS[name], len(value), value, False))
    return entries


def tags_of_geometry(geometry: Geometry) -> dict[str, Any]:
    """Return the tags of a plane. Those that its input had are repeated, as far as they still hold."""
    tags = dict(geometry.geotiff_tags)
    if tags.keys() - set(CRS_TAGS):
        return tags
    if geometry.crs and not tags:
        tags = dict(crs_tags(geometry.crs))
    keys = np.reshape(tags.get("key_directory", ())[: len(tags.get("key_directory", ())) // 4 * 4], (-1, 4))
    origin = 0.5 if (keys[1:] == _PIXEL_IS_POINT).all(axis=1).any() else 0.0  # in pixels, from the corner
    if geometry.matrix:
        (a, b, _), (d, e, _) = geometry.matrix
        x, y, _ = (geometry.affine @ (origin, origin, 1)).tolist()
        if b == d == 0 > e:
            tags |= {"pixel_scale": (a, -e, 0.0), "tiepoints": (0.0, 0.0, 0.0, x, y, 0.0)}
        else:
            tags["transformation"] = (a, b, 0.0, x, d, e, 0.0, y, *[0.0] * 7, 1.0)
    elif geometry.control_points:
        points = [(column - origin, row - origin, 0, *xyz) for row, column, *xyz in geometry.control_points]
        tags["tiepoints"] = tuple(np.ravel(points).tolist())
    if geometry.rpcs:
        tags["rpcs"] = geometry.rpcs
    return tags


@lru_cache(maxsize=16)
def crs_tags(crs: str) -> dict[str, Any]:
    """Return the tags that GDAL writes for a CRS, or none if a GeoTIFF cannot hold it."""
    from rasterio.io import MemoryFile

    from .gdal import gdal_calls

    with gdal_calls(), quietly(), MemoryFile() as file:
        file.open("GTiff", 1, 1, 1, dtype="uint8", crs=crs).close()
        with tifffile.TiffFile(BytesIO(file.read())) as tiff:
            return tags_of_page(tiff.pages.first)


def geometry_of_tags(tags: Mapping[str, Any]) -> Geometry | None:
    """Read tags that are in no file that GDAL can open: those of older stored maps, or beside a codec that it lacks."""
    from rasterio.io import MemoryFile

    from .gdal import gdal_calls, geometry_of_dataset

    data = BytesIO()
    tifffile.imwrite(data, np.zeros((1, 1), np.uint8), extratags=extratags(tags))
    with gdal_calls(), quietly(), MemoryFile(data.getvalue()) as file, file.open(driver="GTiff") as dataset:
        geometry = geometry_of_dataset(dataset)
    return geometry and replace(geometry, geotiff_tags=tags)
