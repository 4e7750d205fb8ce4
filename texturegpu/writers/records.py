"""The checked parts of a header's JSON. A wrong one is a ValueError that names it."""

import math
from typing import Any

import numpy as np

from texturegpu.features.family import MAX_LEVELS
from texturegpu.image.geometry import Geometry
from texturegpu.image.geotiff import GEOTIFF_TAGS
from texturegpu.quantize import Quantizer
from texturegpu.spec import for_json


def typed(value: Any, name: str, *types: type) -> Any:
    if type(value) not in types:
        raise ValueError(f"{name} is of type {type(value).__name__}")
    return value


def whole_number(value: Any, name: str, low: int, high: int) -> int:
    if not low <= typed(value, name, int) <= high:
        raise ValueError(f"{name} is out of range")
    return value


def numbers(values: Any, name: str, count: int | None = None) -> tuple[float, ...]:
    """Read a list of numbers. Strict JSON has no NaN or infinity, so those are text."""
    if count not in (None, len(typed(values, name, list))):
        raise ValueError(f"{name} is not {count} numbers")
    return tuple(float(typed(each, name, int, float, str)) for each in values)


def record_of_geometry(geometry: Geometry) -> dict[str, Any]:
    return {
        "affine": geometry.matrix and [for_json(row) for row in geometry.matrix],
        "spacing": for_json(geometry.spacing),
        "crs": geometry.crs,
        "unit": geometry.unit,
        "control_points": [for_json(point) for point in geometry.control_points],
        "rpcs": for_json(geometry.rpcs),
        "is_anchored": geometry.is_anchored,
        "geotiff_tags": {name: for_json(value) for name, value in geometry.geotiff_tags.items()},
    }


def geometry_of_record(record: Any) -> Geometry:
    rows = typed(typed(record, "geometry", dict)["affine"] or [], "affine", list)
    if len(rows) not in (0, 2, 3):
        raise ValueError(f"affine has {len(rows)} rows")
    matrix = tuple(numbers(row, "affine", len(rows) + 1) for row in rows)
    spacing = numbers(record["spacing"] or [], "spacing", len(rows))
    if len(rows) == 3 and not (np.isfinite(matrix).all() and all(0 < length < math.inf for length in spacing)):
        raise ValueError("its affine and spacing make no grid in space")
    return Geometry(
        matrix or None,
        spacing or None,
        typed(record["crs"], "crs", str, type(None)),
        typed(record["unit"], "unit", str, type(None)),
        tuple(
            numbers(point, "a control point", 5) for point in typed(record["control_points"], "control_points", list)
        ),
        numbers(record["rpcs"], "rpcs", 92) if record["rpcs"] else None,
        typed(record["is_anchored"], "is_anchored", bool),
        geotiff_tags_of_record(record["geotiff_tags"]),
    )


def geotiff_tags_of_record(record: Any) -> dict[str, Any]:
    tags: dict[str, Any] = {}
    for name, (_, kind) in GEOTIFF_TAGS.items():
        values = typed(record, "georeference", dict).get(name)
        if values is None:
            continue
        if kind == "s":
            tags[name] = typed(values, name, str)
        elif kind == "H":
            tags[name] = tuple(whole_number(each, name, 0, 65535) for each in typed(values, name, list))
        else:
            tags[name] = numbers(values, name)
    return tags


def quantizer_of_record(record: Any) -> Quantizer:
    levels = whole_number(typed(record, "a quantizer", dict)["levels"], "levels", 1, MAX_LEVELS)
    lo, hi = _rising(record["value_range"], "value_range", 2)
    bin_width = edges = None
    if record["bin_width"] is not None:
        (bin_width,) = _rising([record["bin_width"]], "bin_width", 1)
    if record["edges"] is not None:
        edges = _rising(record["edges"], "edges", levels - 1)
    return Quantizer(levels, lo, hi, bin_width, edges)


def _rising(values: Any, name: str, count: int) -> tuple[float, ...]:
    found = numbers(values, name, count)
    if not all(map(math.isfinite, found)) or list(found) != sorted(found):
        raise ValueError(f"{name} is not finite numbers in rising order")
    return found
