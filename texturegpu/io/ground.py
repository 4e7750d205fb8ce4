"""Between the GeoTIFF tags of a place and its plain numbers, as GDAL translates them."""

import re
from functools import lru_cache

from rasterio import CRS, Affine
from rasterio.control import GroundControlPoint

from texturegpu.errors import warn
from texturegpu.luma import Ground
from .gdal.opening import gdal_calls
from .gdal.place import Place
from .georeference import Georeference


@lru_cache(maxsize=16)
def tags_of(ground: Ground) -> Georeference | None:
    try:
        with gdal_calls():
            crs = ground.crs and _crs_of(ground.crs)
    except ValueError:
        warn(f"GDAL does not know the image's CRS, {ground.crs!r:.80}, so its maps are saved without it")
        crs = None
    points = [GroundControlPoint(*point) for point in ground.points]
    return Place(crs, ground.transform and Affine(*ground.transform), points, None).as_tags()


def _crs_of(text: str) -> CRS:
    """GDAL would take any other text for a file or an address, and open it."""
    return CRS.from_user_input(text) if re.fullmatch(r"(\w+:)?\w+|\+[^/]*", text.strip()) else CRS.from_wkt(text)


def ground_of_tags(tags: Georeference) -> Ground:
    crs, transform, points, _ = Place.of_tags(tags)
    return Ground(
        crs.to_wkt() if crs else None,
        transform and tuple(transform)[:6],
        tuple((each.row, each.col, each.x, each.y, each.z) for each in points),
    )
