"""A page of a TIFF that is geospatial, by its tags or by its sidecars. It means what GDAL says that it means."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import MaskFlags
from tifffile import PHOTOMETRIC, TiffPage

from texturegpu.image import Image
from texturegpu.image.gdal import geometry_of_dataset
from texturegpu.image.geometry import Geometry
from texturegpu.image.geotiff import geometry_of_tags, tags_of_page
from .gdal import GdalImage, described_as, has_same_channels, masked_as, warned_of_unread
from .gdal_guard import GuardedOpener, NotForGdal
from .samples import with_nodata
from .tiff_segments import JPEG_KINDS, has_large_segments, is_misread, nodata_of_page


def as_gdal_reads(frame: Image, page: TiffPage, path: Path, sidecars: list[Path]) -> Image:
    """Return the page through rasterio's windows. `frame` is tifffile's, which serves where GDAL cannot."""
    tags = tags_of_page(page)
    part = f"GTIFF_DIR:off:{page.offset}:{path.absolute()}" if page.index else None
    try:
        scene = GdalImage(GuardedOpener().open(path, "GTiff", part))
    except NotForGdal as refusal:
        if is_misread(page):
            raise
        frame = _without_gdal(frame, page, sidecars, refusal)
    else:
        frame = described_as(_with_pixels(frame, page, scene), scene)
    if not tags:
        return frame
    if not frame.geometry:
        return frame.changed(geometry=geometry_of_tags(tags) or Geometry(geotiff_tags=tags))
    if sidecars:
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):  # which hides them
            if geometry_of_dataset(GuardedOpener().open(path, "GTiff", part)) != frame.geometry:
                return frame
    return frame.changed(geometry=replace(frame.geometry, geotiff_tags=tags))


def _with_pixels(frame: Image, page: TiffPage, scene: GdalImage) -> Image:
    """Take GDAL's pixels, unless it converts them, may lack their codec, or would decode a long strip many times."""
    is_converted = page.photometric > PHOTOMETRIC.PALETTE and page.compression not in JPEG_KINDS
    if is_converted or not has_same_channels(frame, scene) or scene.dtype.name != frame.dtype.name:
        return masked_as(frame, scene)
    is_deep_jpeg = page.compression in JPEG_KINDS and page.bitspersample != 8
    if is_misread(page) or not (is_deep_jpeg or has_large_segments(page)):
        return frame.derived(scene.read, dtype=scene.dtype, block_shape=scene.block_shape)
    if scene.mask_flags == {MaskFlags.nodata}:
        return with_nodata(frame, np.array(scene.dataset.nodatavals, float).tolist())  # None becomes NaN
    return masked_as(frame, scene)


def _without_gdal(frame: Image, page: TiffPage, sidecars: list[Path], refusal: NotForGdal) -> Image:
    if "GDAL_NODATA" in page.tags:
        frame = with_nodata(frame, [nodata_of_page(page)])
    unread = [sidecar.name for sidecar in sidecars]
    if "NODATA_VALUES" in str(page.tags.valueof("GDAL_METADATA")):
        unread.append("NODATA_VALUES")
    if unread:
        return warned_of_unread(frame, unread, refusal)
    return frame
