"""A frame's pixels, validity and place, as GDAL has them."""

import math
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from texturegpu.errors import Remark
from texturegpu.io.channels import Model
from texturegpu.io.faults import Unreadable, quietly
from texturegpu.io.limits import MAX_PIXELS, check_shape
from texturegpu.io.raster import UPRIGHT, GdalRole, Raster, StoredFrame, pieces
from texturegpu.io.signatures import sidecars_of
from texturegpu.luma import Scaling
from .opening import NotForGdal, Opener, gdal_calls
from .place import Place

_VRT_BLOCK = 256, 4096


class GdalRaster(Raster):
    """Some bands of a dataset, counted from 1, as channels. The dataset closes when the last reference to it goes."""

    def __init__(self, dataset: Any, bands: list[int], lock: "threading.Lock | None" = None) -> None:
        check_shape(dataset.height, dataset.width, MAX_PIXELS)
        self._dataset, self._bands, self._lock = dataset, bands, lock or threading.Lock()
        self.shape, self.block_shape = dataset.shape, dataset.block_shapes[bands[0] - 1]
        self.dtype = np.result_type(*{dataset.dtypes[band - 1].replace("complex_int16", "complex64") for band in bands})
        with gdal_calls():
            has_alpha = ColorInterp.alpha in dataset.colorinterp
            self.nodata_hides_alpha = has_alpha and MaskFlags.nodata in dataset.mask_flag_enums[0]
        # What a VRT resamples or warps depends on the window that GDAL is asked for, so the windows are fixed.
        self._has_fixed_blocks = dataset.driver == "VRT"
        if self._has_fixed_blocks:
            self.block_shape = min(_VRT_BLOCK[0], dataset.height), min(_VRT_BLOCK[1], dataset.width)

    def _fill(self, out: np.ndarray, read: Callable[..., np.ndarray], band: int, rows: range, columns: range) -> None:
        if not self._has_fixed_blocks:
            read(band, out=out, window=((rows.start, rows.stop), (columns.start, columns.stop)))
            return
        (height, width), blocks = self.block_shape, product(*map(pieces, (rows, columns), self.block_shape))
        for (y, taken_rows, out_rows), (x, taken_columns, out_columns) in blocks:
            window = Window(x * width, y * height, width, height).crop(*self.shape)
            out[out_rows, out_columns] = read(band, window=window)[taken_rows, taken_columns]

    def read(self, rows: range, columns: range, channels: list[int]) -> np.ndarray:
        samples = np.empty((len(channels), len(rows), len(columns)), self.dtype)
        with self._lock, gdal_calls():
            for channel, out in zip(channels, samples, strict=True):
                self._fill(out, self._dataset.read, self._bands[channel], rows, columns)
        return np.moveaxis(samples, 0, -1)

    def validity(self, rows: range, columns: range, channels: list[int]) -> np.ndarray:
        """A colour pixel is valid where any of its channels is."""
        masks = np.empty((len(channels), len(rows), len(columns)), np.uint8)
        with self._lock, gdal_calls(), quietly() if self.nodata_hides_alpha else nullcontext():
            for channel, out in zip(channels, masks, strict=True):
                self._fill(out, self._dataset.read_masks, self._bands[channel], rows, columns)
        return masks.max(axis=0) != 0

    def scalings(self) -> tuple[Scaling, ...]:
        scales, offsets = self._dataset.scales, self._dataset.offsets
        return tuple((scales[band - 1], offsets[band - 1]) for band in self._bands)

    def masking(self) -> set[MaskFlags]:
        """What GDAL's masks go by; nothing where they could tell no more than the pixels themselves do."""
        with self._lock, gdal_calls():
            flags, nodata = self._dataset.mask_flag_enums, self._dataset.nodatavals
        telling = [
            b - 1 for b in self._bands if flags[b - 1] != [MaskFlags.nodata] or not math.isnan(nodata[b - 1] or 0)
        ]
        return {flag for index in telling for flag in flags[index]} - {MaskFlags.all_valid}


def descriptions_of(dataset: Any) -> tuple[str | None, ...]:
    try:
        return dataset.descriptions
    except UnicodeDecodeError:  # the bands still go by number
        return (None,) * dataset.count


def placed(frame: StoredFrame, dataset: Any) -> StoredFrame:
    """The frame, where GDAL says that it lies. Its own tags are kept, byte for byte, if they say the same."""
    place = Place.of_dataset(dataset)
    if frame.georeference and Place.of_tags(frame.georeference).is_like(place):
        return frame
    if not (georeference := place.as_tags()):
        return frame
    lost = place.crs and not Place.of_tags(georeference).crs
    remarks = [Remark("a GeoTIFF cannot hold its CRS, so its maps have its grid alone", "warning")] if lost else []
    # A place is that of the pixels as they are stored, so turning them would move them on the ground.
    return replace(frame, georeference=georeference, orientation=UPRIGHT, remarks=(*frame.remarks, *remarks))


def reconciled(frame: StoredFrame, path: Path, driver: str) -> StoredFrame:
    """A frame that one of our own readers found, with GDAL's validity and place, and if its role says so its pixels."""
    assert frame.gdal
    page = frame.gdal.page_offset
    try:
        dataset = Opener().open(path, driver, None if page is None else f"GTIFF_DIR:off:{page}:{path.absolute()}")
        if frame.gdal.decodes and frame.channels.lossy and driver == "GTiff" and frame.raster.dtype != np.uint8:
            _check_codec(dataset)
    except NotForGdal as refusal:
        if frame.gdal.is_needed:
            raise
        return _by_own_tags(frame, frame.gdal, path, refusal)
    raster, own, channels = GdalRaster(dataset, list(dataset.indexes)), frame.raster, frame.channels
    if raster.shape != own.shape:
        raise Unreadable(f"it is damaged: GDAL finds {raster.shape} pixels in it, and another decoder {own.shape}")
    same_bands = dataset.count == channels.count and channels.model not in (Model.Y_FIRST, Model.CMYK)
    channels = replace(channels, alpha_masks=not raster.nodata_hides_alpha)
    if same_bands:
        channels = replace(channels, names=descriptions_of(dataset), scalings=raster.scalings())
    masking = raster.masking()
    if masking == {MaskFlags.nodata} and own.is_one_long_strip and same_bands:
        channels = replace(channels, nodata=tuple(math.nan if each is None else each for each in dataset.nodatavals))
    elif masking and same_bands:
        frame = replace(frame, validity=raster.validity)
    elif masking:
        colours = list(range(min(dataset.count, 3)))
        frame = replace(frame, validity=lambda rows, columns, _: raster.validity(rows, columns, colours))
    decodes = frame.gdal and frame.gdal.decodes and same_bands and raster.dtype == own.dtype
    return placed(
        replace(frame, channels=channels, raster=raster if decodes and not own.is_one_long_strip else own), dataset
    )


def _check_codec(dataset: Any) -> None:
    """A GDAL without 12-bit JPEG opens such a file all the same."""
    try:
        GdalRaster(dataset, [1]).read(range(1), range(1), [0])
    except ValueError as error:
        raise NotForGdal("GDAL cannot decode its pixels") from error


def _by_own_tags(frame: StoredFrame, role: GdalRole, path: Path, refusal: NotForGdal) -> StoredFrame:
    if role.nodata is not None:
        frame = replace(frame, channels=replace(frame.channels, nodata=(role.nodata,)))
    if unread := [each.name for each in sidecars_of(path)] + ["NODATA_VALUES"] * role.has_more_nodata:
        said = f"its place and validity are taken without {', '.join(unread)}, since {refusal}"
        frame = replace(frame, remarks=(*frame.remarks, Remark(said, "warning")))
    return frame
