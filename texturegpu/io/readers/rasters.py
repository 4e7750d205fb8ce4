"""VRT, ENVI, ERDAS Imagine, NetCDF and Zarr: the formats that GDAL alone reads for us."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp

from texturegpu.io.channels import Channels, Model, listed, scale_of_depth
from texturegpu.io.faults import CutShort, Unreadable, quietly
from texturegpu.io.gdal.frames import GdalRaster, band_names, placed
from texturegpu.io.gdal.opening import Opener
from texturegpu.io.raster import StoredFrame
from texturegpu.io.source import Source

_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


class RasterSource(Source):
    def _open(self) -> None:
        opener, driver = Opener(), str(self._driver)
        self._dataset, self._lock = opener.open(self.path, driver), threading.Lock()
        self._has_variables = driver in ("netCDF", "Zarr")
        if self._has_variables:
            self._check_whole()
            self._dataset = self._variable(opener, driver)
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

    def _variable(self, opener: Opener, driver: str) -> Any:
        entries = self._dataset.tags(ns="SUBDATASETS").values()
        parts = {name.rpartition('":')[2].strip("/"): name for name in entries if '":' in name}
        band, own_name = self.options.band, self._dataset.count and self._dataset.tags(1).get("NETCDF_VARNAME")
        if isinstance(band, str) and (band in parts or band == own_name):
            self.options = replace(self.options, band=None)
        elif len(parts) > 1 and not self._dataset.count:
            raise Unreadable(f"it has {len(parts)} variables: choose one with band (--band): {listed(list(parts))}")
        name = parts.get(str(band)) or (None if self._dataset.count else next(iter(parts.values()), None))
        return opener.open(self.path, driver, name) if name else self._dataset

    def _frame(self, index: int) -> StoredFrame:
        dataset = self._dataset
        bands = [index + 1] if self._by_layers else list(dataset.indexes)
        with self._lock:
            raster = GdalRaster(dataset, bands, self._lock)
            frame = placed(StoredFrame(raster, self._channels(bands, raster.dtype), gdal=None), dataset)
        return replace(frame, validity=raster.validity) if raster.masking() else frame

    def _channels(self, bands: list[int], dtype: np.dtype) -> Channels:
        dataset = self._dataset
        meanings, names = dataset.colorinterp, band_names(dataset)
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
