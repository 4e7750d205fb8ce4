"""Between GDAL's idea of where a raster lies and GeoTIFF tags, by way of a TIFF of one pixel in memory."""

from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import tifffile
from rasterio.crs import CRS
from rasterio.io import MemoryFile

from texturegpu.io.faults import quietly
from texturegpu.io.georeference import Georeference, georeference_of, tiff_tags
from .opening import gdal_calls


class Place(NamedTuple):
    crs: Any
    transform: Any  # None where there is no grid
    points: list[Any]  # ground control points
    rpcs: Any

    @classmethod
    def of_dataset(cls, dataset: Any) -> "Place":
        with gdal_calls(), quietly():
            points, their_crs = dataset.gcps
            transform = None if dataset.transform.is_identity else dataset.transform
            return cls(dataset.crs or their_crs, transform, [] if transform else points, dataset.rpcs)

    @classmethod
    def of_tags(cls, georeference: Georeference) -> "Place":
        tifffile.imwrite(data := BytesIO(), np.zeros((1, 1), np.uint8), extratags=tiff_tags(georeference))
        with gdal_calls(), quietly(), MemoryFile(data.getvalue()) as file, file.open(driver="GTiff") as dataset:
            return cls.of_dataset(dataset)

    def as_tags(self) -> Georeference | None:
        given = {"crs": self.crs, "transform": self.transform, "gcps": self.points, "rpcs": self.rpcs}
        given = {name: value for name, value in given.items() if value}
        if self.points:
            given.setdefault("crs", CRS())
        with gdal_calls(), quietly(), MemoryFile() as file:
            file.open("GTiff", 1, 1, 1, dtype="uint8", **given).close()
            with tifffile.TiffFile(BytesIO(file.read())) as tiff:
                return georeference_of(tiff.pages.first)

    def is_like(self, other: "Place") -> bool:
        ours, theirs = (
            (*each[:2], [(p.row, p.col, p.x, p.y) for p in each.points], each.rpcs) for each in (self, other)
        )
        return ours == theirs
