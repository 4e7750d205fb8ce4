"""Opens rasters so that no file can make GDAL open an address or run code.

GDAL follows the names that it finds in a VRT and in some metadata, and opens masks and overviews with any of its
drivers. So each file is held to the one driver that its signature names, and all that it leads to is checked first.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError

from texturegpu.io.faults import Unreadable, printable, quietly
from texturegpu.io.limits import check_claim
from texturegpu.io.signatures import identify, sidecars_of
from .vrt import with_checked_sources

_MOST_NESTING = 16
_XML = r"<(?i:VRT|GDAL|OGR|MRF)"  # in a name, GDAL would take it for the text of a dataset
_VARIABLE = re.compile(r"""(?i)(NETCDF|ZARR):"?([^"]+?)"?:([\w/ .+-]+)""")


class NotForGdal(Unreadable):
    """GDAL cannot open the file, or must not be given it. The file itself may be sound."""


@contextmanager
def gdal_calls() -> Iterator[None]:
    """Outside an `Env`, GDAL prints its faults; and rasterio's own message only points to GDAL's."""
    try:
        with rasterio.Env(GDAL_VRT_ENABLE_PYTHON="NO"):
            yield
    except (rasterio.RasterioIOError, CPLE_BaseError) as error:
        raise ValueError(f"GDAL: {error.__cause__ or error}") from error


class Opener:
    """Notes each file that the datasets which it opens depend on."""

    def __init__(self) -> None:
        self.files: list[Path] = []
        self._nesting = 0
        self._sources: dict[tuple[str, Path | None, bool], str] = {}  # a VRT names each again for every band

    def open(self, path: Path, driver: str, name: str | None = None) -> Any:
        """`name` is GDAL's for a part of the file, such as a variable."""
        path = path.absolute()
        whole = self._name_of(path, driver)
        return self._open(name or whole, path, driver)

    def _name_of(self, path: Path, driver: str) -> str:
        if re.search(rf"{_XML}|^/vsi|^\\\\|[\ud800-\udfff]", str(path)):  # or an address, or not UTF-8
            raise NotForGdal(f"GDAL cannot be given the name {str(path)!r}")
        if driver != "VRT":
            return str(path)
        if path.with_name(f"{path.name}.msk").exists():
            raise Unreadable("the .msk beside a VRT is not read: put it in the VRT, as a MaskBand")
        return ElementTree.tostring(with_checked_sources(path, self._source_name), "unicode")

    def _open(self, name: str, path: Path, driver: str) -> Any:
        self.files += [path, *sidecars_of(path)]
        for helper in (path.with_name(f"{path.name}.{each}") for each in ("msk", "MSK", "ovr", "OVR")):
            if helper.is_file() and driver != "VRT":
                self._check_helper(helper)
        with gdal_calls(), quietly():
            try:
                dataset = rasterio.open(name, driver=driver)
            except UnicodeDecodeError:  # rasterio's, at a Latin-1 name in a TIFF's CRS; its own tags then stay
                dataset = rasterio.open(name, driver=driver, georef_sources="PAM")
            except (rasterio.RasterioIOError, CPLE_BaseError) as error:
                raise NotForGdal(f"GDAL cannot open {path.name}: {printable(error)}") from error
            if any("overview_file" in key.lower() for key in dataset.tags(ns="OVERVIEWS")):
                raise NotForGdal(f"the metadata of {path.name} sends GDAL to another file for its overviews")
        if driver in ("ENVI", "EHdr"):  # for which GDAL makes up zeros
            header, samples = dataset.tags(ns="ENVI"), dataset.count * dataset.height * dataset.width
            needed = int(header.get("header_offset", 0)) + samples * np.dtype(dataset.dtypes[0]).itemsize
            if header.get("file_compression", "0") == "0" and "NBITS" not in dataset.tags(1, "IMAGE_STRUCTURE"):
                check_claim(dataset.height, dataset.width, needed, path.stat().st_size)
        return dataset

    def _check_helper(self, path: Path) -> None:
        """A frame can do without its overviews, but not without its mask."""
        is_mask = path.suffix.lower() == ".msk"
        try:
            if is_mask or path.stat().st_size:
                self._follow(path, only="GTiff")
        except Unreadable as fault:
            raise (Unreadable if is_mask else NotForGdal)(str(fault)) from fault

    def _follow(self, path: Path, only: str | None = None) -> tuple[str, str]:
        """Check a file that another leads to, and give GDAL's name for it and its driver."""
        found = identify(path)
        if not (found and found.driver and only in (None, found.driver)):
            raise Unreadable(f"it leads to {path}, which is not a raster of a kind that we open")
        self._nesting += 1
        if self._nesting > _MOST_NESTING:
            raise Unreadable("its sources lead round in a circle")
        self._open(name := self._name_of(path, found.driver), path, found.driver).close()
        self._nesting -= 1
        return name, found.driver

    def _source_name(self, given: str, folder: Path | None, is_raw: bool) -> str:
        """The name by which a VRT may have this source. `folder` is what a relative one starts from."""
        if (key := (given, folder, is_raw)) not in self._sources:
            self._sources[key] = self._check_source(*key)
        return self._sources[key]

    def _check_source(self, given: str, folder: Path | None, is_raw: bool) -> str:
        variable = None if is_raw else _VARIABLE.fullmatch(given)
        path = ((folder or Path()) / (variable[2] if variable else given)).absolute()
        is_address = re.search(rf'://|^/vsi|^[\\/]{{2}}|[?"]|{_XML}', f"{given}\n{path}", re.MULTILINE)
        if is_address or not (path.is_file() or path.is_dir()):
            raise Unreadable(f"its source {given[:200]!r} is not a file on this machine; only local sources are read")
        if is_raw:
            self.files.append(path)
            return str(path)
        name, driver = self._follow(path)
        if variable:
            name = f'{driver.upper()}:"{path}":{variable[3]}'
            self._open(name, path, driver).close()
        return name if driver == "VRT" else f"vrt://{name}?if={driver}"
