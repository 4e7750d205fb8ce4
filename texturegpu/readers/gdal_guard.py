"""Opens rasters so that no file can make GDAL open an address or run code.

GDAL follows the names that it finds in a VRT and in some metadata, and opens masks and overviews with any of its
drivers. So each file is held to the one driver that its signature names, and all that it leads to is checked first.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError

from texturegpu.errors import Unreadable, printable, quietly
from texturegpu.image.gdal import gdal_calls
from .formats import identify, sidecars_of
from .limits import check_claim
from .vrt import checked_vrt

_MOST_NESTING = 16
_XML = r"<(?i:VRT|GDAL|OGR|MRF)"  # in a name, GDAL would take it for the text of a dataset
_VARIABLE = re.compile(r"""(?i)(?:NETCDF|ZARR):"?([^"]+?)"?:([\w/ .+-]+)""")


class NotForGdal(Unreadable):
    """GDAL cannot open the file, or must not be given it. The file itself may be sound."""


class GuardedOpener:
    """Opens datasets, and lists in `files` all that they depend on."""

    def __init__(self) -> None:
        self.files: list[Path] = []
        self._nesting = 0

    def open(self, path: Path, driver: str, part: str | None = None) -> Any:
        """Return a rasterio dataset. `part` is GDAL's name for a page or variable of the file."""
        name = self._safe_name(path.absolute(), driver)
        return self._open(part or name, path.absolute(), driver)

    def _safe_name(self, path: Path, driver: str) -> str:
        if re.search(rf"{_XML}|^/vsi|^\\\\|[\ud800-\udfff]", str(path)):  # or an address, or not UTF-8
            raise NotForGdal(f"GDAL cannot be given the name {str(path)!r}")
        if driver != "VRT":
            return str(path)
        if Path(f"{path}.msk").exists():
            raise Unreadable("the .msk beside a VRT is not read: put it in the VRT, as a MaskBand")
        return checked_vrt(path, cache(self._check_source))  # a VRT names each source again for every band

    def _open(self, name: str, path: Path, driver: str) -> Any:
        self.files += [path, *sidecars_of(path)]
        if driver != "VRT":
            self._check_mask_and_overviews(path)
        with gdal_calls(), quietly():
            try:
                dataset = rasterio.open(name, driver=driver)
            except UnicodeDecodeError:  # rasterio's, at a Latin-1 name in a TIFF's CRS; its own tags then place it
                dataset = rasterio.open(name, driver=driver, georef_sources="PAM")
            except (rasterio.RasterioIOError, CPLE_BaseError) as error:
                raise NotForGdal(f"GDAL cannot open {path.name}: {printable(error)}") from error
            if any("overview_file" in key.lower() for key in dataset.tags(ns="OVERVIEWS")):
                raise NotForGdal(f"the metadata of {path.name} sends GDAL to another file for its overviews")
        if driver in ("ENVI", "EHdr"):  # GDAL makes up zeros for what these have lost
            header, samples = dataset.tags(ns="ENVI"), dataset.count * dataset.height * dataset.width
            needed = int(header.get("header_offset", 0)) + samples * np.dtype(dataset.dtypes[0]).itemsize
            if header.get("file_compression", "0") == "0" and "NBITS" not in dataset.tags(1, "IMAGE_STRUCTURE"):
                check_claim(dataset.height, dataset.width, needed, path.stat().st_size)
        return dataset

    def _check_mask_and_overviews(self, path: Path) -> None:
        """A frame can do without GDAL where its overviews are at fault, but not where its mask is."""
        for extension, refusal in ("msk", Unreadable), ("MSK", Unreadable), ("ovr", NotForGdal), ("OVR", NotForGdal):
            sidecar = Path(f"{path}.{extension}")
            try:
                if sidecar.is_file() and (refusal is Unreadable or sidecar.stat().st_size):
                    self._follow(sidecar, only="GTiff")
            except Unreadable as fault:
                raise refusal(str(fault)) from fault

    def _follow(self, path: Path, only: str | None = None) -> tuple[str, str]:
        """Check a file that another leads to, and return GDAL's name for it and its driver."""
        found = identify(path)
        if not (found and found.driver and only in (None, found.driver)):
            raise Unreadable(f"it leads to {path}, which is not a raster of a kind that we open")
        self._nesting += 1
        if self._nesting > _MOST_NESTING:
            raise Unreadable("its sources lead round in a circle")
        name = self._safe_name(path, found.driver)
        self._open(name, path, found.driver).close()
        self._nesting -= 1
        return name, found.driver

    def _check_source(self, given: str, folder: Path | None, is_raw: bool) -> str:
        """Return the name by which a VRT may have this source."""
        file, variable = given, None
        match = _VARIABLE.fullmatch(given)
        if match and not is_raw:
            file, variable = match.groups()
        path = Path(folder or "", file).absolute()
        is_address = re.search(rf'://|^/vsi|^[\\/]{{2}}|[?"]|{_XML}', f"{given}\n{path}", re.MULTILINE)
        if is_address or not (path.is_file() or path.is_dir()):
            raise Unreadable(f"its source {given[:200]!r} is not a file on this machine; only local sources are read")
        if is_raw:
            self.files.append(path)
            return str(path)
        name, driver = self._follow(path)
        if variable:
            name = f'{driver.upper()}:"{path}":{variable}'
            self._open(name, path, driver).close()
        return name if driver == "VRT" else f"vrt://{name}?if={driver}"
