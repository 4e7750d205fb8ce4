"""VRT, ENVI, ERDAS Imagine, NetCDF and Zarr: the formats that GDAL alone reads for us."""

import re
import threading
from dataclasses import replace

import numpy as np
from rasterio.enums import ColorInterp

from texturegpu.errors import Remark
from texturegpu.io.channels import Channels, Model, scale_of_depth
from texturegpu.io.faults import CutShort, Unreadable, quietly
from texturegpu.io.gdal.frames import GdalRaster, descriptions_of, placed
from texturegpu.io.gdal.opening import Opener
from texturegpu.io.gdal.variables import open_variable
from texturegpu.io.raster import StoredFrame
from texturegpu.io.source import Source

_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


class RasterSource(Source):
    def _open(self) -> None:
        opener, driver = Opener(), str(self._driver)
        self._has_variables, self._lock = driver in ("netCDF", "Zarr"), threading.Lock()
        if self._has_variables:
            self._check_whole()
            self._dataset, name = open_variable(opener, self.path, driver, self.options.band)
            if self.options.band == name:
                self.options = replace(self.options, band=None)
        else:
            self._dataset = opener.open(self.path, driver)
        if not self._dataset.count:
            raise Unreadable("it holds no raster")
        self.files = None if any(each.is_dir() for each in opener.files) else opener.files
        # The layers of a variable are times or heights, so they are frames unless one is asked for by its number.
        self._by_layers = self._has_variables and self.options.band is None
        self.frame_count = self._dataset.count if self._by_layers else 1

    def _check_whole(self) -> None:
        """The NetCDF library makes up zeros for what a classic file has lost."""
        if self.file.read(0, 4) in (b"CDF\1", b"CDF\2"):
            from scipy.io import netcdf_file

            try:
                with quietly():
                    netcdf_file(self.path, mmap=True).close()
            except (ValueError, TypeError) as error:
                raise CutShort("it ends before its last variable does") from error

    def _frame(self, index: int) -> StoredFrame:
        dataset = self._dataset
        bands = [index + 1] if self._by_layers else list(dataset.indexes)
        with self._lock:
            raster = GdalRaster(dataset, bands, self._lock)
            channels = replace(self._channels(bands, raster.dtype), scalings=raster.scalings())
            frame = placed(StoredFrame(raster, channels, gdal=None), dataset)
            frame = self._with_zarr_nodata(frame) if self._driver == "Zarr" else frame
        frame = replace(frame, channels=replace(frame.channels, alpha_masks=not raster.nodata_hides_alpha))
        return replace(frame, validity=raster.validity) if raster.masking() else frame

    def _with_zarr_nodata(self, frame: StoredFrame) -> StoredFrame:
        """GDAL masks an array's `fill_value`, which zarr sets to 0 unasked, and not its `missing_value`."""
        if self._dataset.nodata == 0:
            said = (
                "its fill_value is 0, so zeros are nodata, as in GDAL; if they are data, write it with fill_value=None"
            )
            frame = replace(frame, remarks=(*frame.remarks, Remark(said)))
        numbers = re.findall(r"-?[\d.]+(?:[eE][-+]?\d+)?", self._dataset.tags().get("missing_value", ""))
        return replace(frame, channels=replace(frame.channels, missing=tuple(map(float, numbers))))

    def _channels(self, bands: list[int], dtype: np.dtype) -> Channels:
        dataset = self._dataset
        meanings, names = dataset.colorinterp, descriptions_of(dataset)
        meanings, names = tuple(meanings[band - 1] for band in bands), tuple(names[band - 1] for band in bands)
        depth = int(dataset.tags(bands[0], "IMAGE_STRUCTURE").get("NBITS", 8 * dtype.itemsize))
        channels = Channels(Model.RGB if meanings[:3] == _COLOURS else Model.GRAY, len(bands), names=names)
        if ColorInterp.alpha in meanings[1:]:
            channels = replace(channels, alpha=meanings.index(ColorInterp.alpha))
        if meanings == (ColorInterp.palette,) and dtype.kind == "u":
            palette = np.zeros((2 ** (8 * min(dtype.itemsize, 2)), 3), np.uint8)
            colours = [colour[:3] for colour in dataset.colormap(bands[0]).values()][: len(palette)]
            palette[: len(colours)] = colours
            return replace(channels, model=Model.PALETTE, palette=palette)
        return replace(channels, full_scale=scale_of_depth(depth) if dtype.kind == "u" else None)
