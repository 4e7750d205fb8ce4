"""Reads files of polygons. As in `gdal/opening.py`, no file can make GDAL open an address."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from texturegpu.errors import InputError, import_extra
from .channels import listed
from .faults import Unreadable, quietly, reading

_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}
_GEOJSON = ".geojson", ".json"


@dataclass(frozen=True, eq=False)
class Shapes:
    name: str
    geometries: np.ndarray  # of shapely, in the file's order; None where a feature has none
    crs: str | None
    names: np.ndarray | None  # the text of the attribute that was asked for

    def numbers_of(self, label: int | None) -> np.ndarray:
        """The polygons with this label, or all, counted from 1. Names that are numbers are labels."""
        numbers = np.arange(1, len(self.geometries) + 1, dtype=np.uint64)
        if label is None:
            return numbers
        if self.names is not None and any(map(str.isdecimal, self.names)):
            found, why = numbers[[each.isdecimal() and int(each) == label for each in self.names]], " by --label-field"
        else:
            found, why = numbers[label - 1 : label], f": it has {len(numbers)}, counted from 1"
        if not len(found):
            raise InputError(f"{self.name} has no polygon {label}{why}")
        return found


def is_polygons(path: Path) -> bool:
    return path.suffix.lower() in (*_SIGNATURES, *_GEOJSON) and not path.is_dir()


def files_of(path: Path) -> list[Path]:
    """All that its polygons depend on."""
    parts = [f".{case(each)}" for each in ("shx", "dbf", "prj", "cpg") for case in (str.lower, str.upper)]
    others = map(path.with_suffix, parts if path.suffix.lower() == ".shp" else [f"{path.suffix}-wal"])
    return [path, *filter(Path.is_file, others)]


def read_polygons(path: Path, field: str | None = None) -> Shapes:
    """The last few are kept, since one file serves every input of a batch."""
    for module in "pyogrio", "shapely":
        import_extra(module, "geo", f"reading the polygons of {path}")
    with reading(str(path)):
        stamp = tuple((found.st_ino, found.st_size, found.st_ctime_ns) for found in map(Path.stat, files_of(path)))
    return _read(path, field, stamp)


@lru_cache(maxsize=2)
def _read(path: Path, field: str | None, stamp: object) -> Shapes:
    import pyogrio
    import shapely

    with reading(str(path)), quietly():
        name = _name_for_gdal(path)
        layers = [layer for layer, kind in pyogrio.list_layers(name) if kind]
        if len(layers) != 1:
            raise Unreadable(
                f"it has {len(layers)} layers of shapes ({listed(layers)}); save one alone, as with ogr2ogr"
            )
        options = {"DATE_AS_STRING": "YES"} if path.suffix.lower() in _GEOJSON else {}  # or GDAL rewrites such text
        read = partial(pyogrio.raw.read, name, layers[0], datetime_as_string=True, return_fids=True, **options)
        is_id = field is not None and _is_id(field, pyogrio.read_info(name, layers[0]))
        about, ids, stored, values = read(columns=[] if field is None or is_id else [field])
        geometries, names = shapely.from_wkb(stored, on_invalid="raise"), None
        if field is not None:
            names = _texts(ids if is_id else _exact(values[0], about["dtypes"][0], ids, field, read))
    for number, shape in enumerate(geometries, 1):
        if shape is not None and not shape.is_empty and not shape.geom_type.endswith("Polygon"):
            raise InputError(f"{path}: its feature {number} is a {shape.geom_type}, and only polygons cover pixels")
    return Shapes(str(path), geometries, about["crs"], names)


def _is_id(field: str, about: dict[str, Any]) -> bool:
    """Whether it names the features' own IDs, and not an attribute. One that names neither is refused."""
    fields = list(dict.fromkeys(filter(None, [*about["fields"], about["fid_column"]])))
    if field not in fields:
        raise Unreadable(f"it has no attribute {field!r} for --label-field; it has {listed(fields) or 'none'}")
    return field not in about["fields"]


def _exact(values: np.ndarray, declared: str, ids: np.ndarray, field: str, read: Callable[..., Any]) -> Iterable[Any]:
    """Beside a missing one, integers come as floats, which round the largest. So they are read again without it."""
    if not (declared.startswith("int") and values.dtype.kind == "f"):
        return values
    _, some, _, (exact,) = read(columns=[field], read_geometry=False, where=f'"{field}" IS NOT NULL')
    by_id = dict(zip(some, exact, strict=True))
    return [None if np.isnan(value) else by_id[own] for own, value in zip(ids, values, strict=True)]


def _texts(values: Iterable[Any]) -> np.ndarray:
    return np.array(["" if each is None or np.any(each != each) else str(each) for each in values], object)


def _name_for_gdal(path: Path) -> str:
    """One that holds GDAL to the driver that the extension names."""
    if path.suffix.lower() in _GEOJSON:
        json.loads(path.read_bytes(), object_hook=_refuse_link)
        return f"GeoJSON:{path.absolute()}"
    with path.open("rb") as file:
        if not file.read(16).startswith(_SIGNATURES[path.suffix.lower()]):
            raise Unreadable(f"its content is not that of a {path.suffix} file")
    return str(path.absolute())


def _refuse_link(members: dict[str, Any]) -> str:
    """Stands an object's type in for it, so that the whole is never in memory twice."""
    pairs = [(name.lower(), value.lower()) for name, value in members.items() if isinstance(value, str)]
    if any(name == "crs" and value.startswith(("link", "url")) for name, value in pairs):
        raise Unreadable("its CRS is a link, which is not followed; give it by name, such as EPSG:32633")
    return next((value for name, value in pairs if name == "type"), "")
