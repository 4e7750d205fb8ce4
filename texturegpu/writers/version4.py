"""The migration of format versions 1 to 4, which kept a plane's place as GeoTIFF tags, and a volume's as ITK does."""

from collections.abc import Mapping
from typing import Any

from texturegpu.image import Box, Image
from texturegpu.image.geometry import CRS_TAGS, Geometry, unit_named
from texturegpu.image.geotiff import GEOTIFF_TAGS, geometry_of_tags, tags_of_geometry
from .records import geotiff_tags_of_record, numbers, typed

UNRECORDED_SETTINGS = "nodata", "spacing", "valid_range"  # which only the digest of the pixels shows


def geometry_of_old_record(record: Mapping[str, Any]) -> Geometry | None:
    if record["georeference"] is not None:
        return geometry_of_tags(geotiff_tags_of_record(record["georeference"]))
    if record.get("placement") is None:
        return None
    return Geometry.of_volume(**_placement(record["placement"]))


def old_digest_preamble(record: Mapping[str, Any], image: Image, cells: Box | None) -> str:
    """Return what the digest in such a header took in before the pixels, so that a run can tell its input."""
    parts = [repr(image.shape), repr(image.dtype.name), repr(image.full_scale)]
    if record["georeference"] is not None:
        tags = geotiff_tags_of_record(record["georeference"])
        if cells and image.geometry:  # the header has the grid of the cells, and the digest that of the scene
            tags |= {name: tag for name, tag in tags_of_geometry(image.geometry).items() if name not in CRS_TAGS}
        parts.append(_call_text("Georeference", {name: tags.get(name) for name in GEOTIFF_TAGS if name != "rpcs"}))
        if tags.get("rpcs"):
            parts.append(repr(tags["rpcs"]))
    elif record.get("placement") is not None:
        parts.append(_call_text("Placement", _placement(record["placement"])))
    else:
        parts.append("None")
    if cells:
        parts.append(repr(cells))
    return f"({', '.join(parts)})"


def _placement(record: Any) -> dict[str, Any]:
    sizes = {"spacing": 3, "origin": 3, "direction": 9}
    typed(record, "placement", dict)
    placement: dict[str, Any] = {name: numbers(record[name], name, count) for name, count in sizes.items()}
    return placement | {"unit": unit_named(record["unit"]), "is_anchored": bool(record["is_anchored"])}


def _call_text(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!a}' for key, value in arguments.items())})"
