"""Maps as a cloud-optimised GeoTIFF, which GDAL's driver copies from a plain TIFF of them."""

import threading
from pathlib import Path

import rasterio
import rasterio.shutil
from rasterio.enums import Resampling

from texturegpu.features import FEATURES
from texturegpu.io.faults import quietly
from texturegpu.io.gdal.opening import gdal_calls
from . import tiff
from .header import Header

_TILE_SIDES = 512, 256, 128, 64, 32, 16
_TILES_HELD = 12  # a tile holds every band, and GDAL keeps several copies of it
_MOST_CACHE = 2**26  # more is no faster
_copying = threading.Lock()  # GDAL has one cache, and the process one budget


def copy_as_cog(plain: Path, target: Path, header: Header, compress: str | None, memory: int) -> None:
    """In about `memory` bytes. `plain` gains overviews and statistics, so that GDAL needs no files of its own."""
    pixel_bytes = 4 * len(header.flat_names)
    side = next((each for each in _TILE_SIDES if _TILES_HELD * each**2 * pixel_bytes <= memory), _TILE_SIDES[-1])
    factors = [2 ** (level + 1) for level in range(((max(header.shape[-2:]) - 1) // side).bit_length())]
    has_angles = any(FEATURES[name].period for name in header.spec.features)  # the mean of 1° and 179° is not 90°
    cache = max(min(memory // 4, _MOST_CACHE), 2**20)
    try:
        with _copying, rasterio.Env(GDAL_CACHEMAX=cache, GTIFF_DIRECT_IO=True, GDAL_PAM_ENABLED=False), gdal_calls():
            with quietly():
                source = rasterio.open(plain.absolute(), "r+", driver="GTiff")
            with source:
                source.stats()
                source.build_overviews(factors, Resampling.nearest if has_angles else Resampling.average)
                options = {"compress": compress or "deflate", "level": 1, "predictor": "yes", "bigtiff": "if_safer"}
                rasterio.shutil.copy(source, target.absolute(), driver="COG", blocksize=side, **options)
    except ValueError as error:
        raise OSError(str(error)) from error
    if not tiff.read_header(target).whole:  # GDAL does not report every failed write
        raise OSError("GDAL left it unfinished; is the disk full?")
