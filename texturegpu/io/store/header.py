"""What stored maps say about themselves, and its JSON form."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from texturegpu import __version__
from texturegpu.features.family import MAX_LEVELS
from texturegpu.io.faults import Unreadable
from texturegpu.io.georeference import GEOTIFF_TAGS, Georeference
from texturegpu.io.placement import Placement, unit_named
from texturegpu.quantize import Quantizer
from texturegpu.spec import Spec

FORMAT_NAME = "texturegpu-maps"
FORMAT_VERSION = 4
_VERSION_OF_AXES = {2: 2, 3: 3}  # the oldest that has all that such maps need, so that its readers go on opening them
_PLACEMENT = "spacing", "origin", "direction", "unit", "is_anchored"


@dataclass(frozen=True)
class Header:
    """All that is stored of maps, but their values."""

    spec: Spec
    quantizers: tuple[Quantizer, ...]  # one for all the planes, or one for each
    names: tuple[str, ...]
    shape: tuple[int, ...]  # (..., bands, [D,] H, W)
    georeference: Georeference | Placement | None = None  # of the input plane or volume
    provenance: Mapping[str, Any] = field(default_factory=dict)  # whatever JSON the writer supplied
    whole: bool = True  # False where `read_header` found the values cut short
    input_bands: tuple[int | str, ...] | None = None  # the number or name of each plane's band in the input
    levels_given: bool = False  # the quantizers came with the call, and were not fitted to this input

    @property
    def is_folded(self) -> bool:
        """Whether a TIFF holds several input bands in its one page."""
        return len(self.input_bands or ()) > 1 and self.spec.axes == 2

    @property
    def flat_names(self) -> tuple[str, ...]:
        """The names of the bands that a GIS sees."""
        return folded_names(self.input_bands, self.names) if self.input_bands and self.is_folded else self.names

    @property
    def plane_count(self) -> int:
        """Of the planes or volumes of a batch."""
        return math.prod(self.shape[: -self.spec.axes - 1])

    @property
    def depth(self) -> int:
        return self.shape[-3] if self.spec.axes == 3 else 1

    @property
    def sizes(self) -> tuple[int, ...]:
        """(x, y, z, bands), as medical files count. A single band has no axis, so that it opens as a plain volume."""
        return (self.shape[-1], self.shape[-2], self.depth, len(self.names))[: 3 + (len(self.names) > 1)]

    @property
    def nbytes(self) -> int:
        return 4 * math.prod(self.shape)

    def to_json(self, indent: int | None = None) -> str:
        """Strict JSON in ASCII, with the format's name first."""
        place = self.georeference
        record = {
            "format": FORMAT_NAME,
            "format_version": FORMAT_VERSION if self.is_folded else _VERSION_OF_AXES[self.spec.axes],
            "software": f"texturegpu {__version__}",
            "shape": self.shape,
            "names": self.names,
            **({"input_bands": self.input_bands} if self.input_bands else {}),
            "spec": self.spec.to_dict(),
            "quantizers": [
                {"levels": q.levels, "value_range": (q.lo, q.hi), "bin_width": q.bin_width, "edges": q.edges}
                for q in self.quantizers
            ],
            **({"levels_given": True} if self.levels_given else {}),
            "georeference": _georeference_record(place) if isinstance(place, Georeference) else None,
            **({"placement": {key: getattr(place, key) for key in _PLACEMENT}} if isinstance(place, Placement) else {}),
            "provenance": dict(self.provenance),
        }
        return json.dumps(record, indent=indent, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Header":
        """The inverse of `to_json`. Unknown keys are ignored, so that a version can gain some."""
        try:
            return _parse(json.loads(text))
        except KeyError as error:
            raise Unreadable(f"its metadata is damaged: {error} is missing") from None
        except (ValueError, OverflowError, RecursionError) as error:
            raise Unreadable(f"its metadata is damaged: {error}") from None


def folded_names(input_bands: Sequence[int | str], names: Sequence[str]) -> tuple[str, ...]:
    """Such as b2_contrast, or red_contrast, input band first. A single input band adds nothing to the names."""
    prefixes = [band_prefix(band) for band in input_bands]
    return tuple(prefix + name for prefix in (prefixes if len(prefixes) != 1 else [""]) for name in names)


def band_prefix(band: int | str) -> str:
    return f"{band}_" if isinstance(band, str) else f"b{band}_"


def is_header(text: str) -> bool:
    """Whether text starts as a header of any version does, even if the rest is damaged."""
    return "".join(text[:100].split()).startswith(f'{{"format":"{FORMAT_NAME}"')


def _georeference_record(georeference: Georeference) -> dict[str, Any]:
    """Strict JSON has no NaN or infinity, and files can: those become text."""
    return {
        name: values if isinstance(values, str) else [each if math.isfinite(each) else str(each) for each in values]
        for name, values in asdict(georeference).items()
        if values is not None
    }


def _parse(record: Any) -> Header:
    if not isinstance(record, dict) or record.get("format") != FORMAT_NAME:
        raise Unreadable("it holds no maps that texturegpu stored")
    version = _whole(record["format_version"], "format_version", 1, 2**63)
    if version > FORMAT_VERSION:
        raise Unreadable(
            f"it is stored in format version {version}, and texturegpu {__version__} reads up to version "
            f"{FORMAT_VERSION}; upgrade texturegpu"
        )
    bands = _typed(record.get("input_bands", []), "input_bands", list)
    header = Header(
        Spec.from_dict(_typed(record["spec"], "spec", dict)),
        tuple(_parse_quantizer(each) for each in _typed(record["quantizers"], "quantizers", list)),
        tuple(_typed(name, "a band name", str) for name in _typed(record["names"], "names", list)),
        tuple(_whole(side, "shape", 0, 2**62) for side in _typed(record["shape"], "shape", list)),
        _parse_placement(record) if record["georeference"] is None else _parse_georeference(record["georeference"]),
        _typed(record["provenance"], "provenance", dict),
        input_bands=tuple(_typed(band, "an input band", int, str) for band in bands) or None,
        levels_given=_typed(record.get("levels_given", False), "levels_given", bool),
    )
    axes = header.spec.axes
    if not axes < len(header.shape) <= 64 or header.shape[-axes - 1] != len(header.names):
        raise ValueError(f"the shape does not fit {len(header.names)} band names")
    if len(header.quantizers) not in (1, header.plane_count):
        raise ValueError(f"{len(header.quantizers)} quantizers do not fit {header.plane_count} planes")
    if len(bands) not in (0, header.plane_count):
        raise ValueError(f"{len(bands)} input bands do not fit {header.plane_count} planes")
    return header


def _parse_quantizer(record: Any) -> Quantizer:
    levels = _whole(_typed(record, "a quantizer", dict)["levels"], "levels", 1, MAX_LEVELS)
    lo, hi = _numbers(record["value_range"], "value_range", 2)
    bin_width = None if record["bin_width"] is None else _numbers([record["bin_width"]], "bin_width", 1)[0]
    edges = None if record["edges"] is None else _numbers(record["edges"], "edges", levels - 1)
    return Quantizer(levels, lo, hi, bin_width, edges)


def _parse_georeference(record: Any) -> Georeference:
    fields: dict[str, Any] = {}
    for name, (_, kind) in GEOTIFF_TAGS.items():
        if (values := _typed(record, "georeference", dict).get(name)) is None:
            continue
        if kind == "s":
            fields[name] = _typed(values, name, str)
        elif kind == "H":
            fields[name] = tuple(_whole(each, name, 0, 65535) for each in _typed(values, name, list))
        else:
            fields[name] = tuple(float(_typed(each, name, int, float, str)) for each in _typed(values, name, list))
    return Georeference(**fields)


def _parse_placement(header: dict[str, Any]) -> Placement | None:
    if (record := header.get("placement")) is None:
        return None
    spacing, origin, direction = (
        tuple(
            float(_typed(each, key, int, float)) for each in _typed(_typed(record, "placement", dict)[key], key, list)
        )
        for key in _PLACEMENT[:3]
    )
    placement = Placement(spacing, origin, direction, unit_named(record["unit"]), bool(record["is_anchored"]))
    placement.check()
    return placement


def _typed(value: Any, name: str, *types: type) -> Any:
    if type(value) not in types:
        raise ValueError(f"{name} is of type {type(value).__name__}")
    return value


def _whole(value: Any, name: str, low: int, high: int) -> int:
    if not low <= _typed(value, name, int) <= high:
        raise ValueError(f"{name} is out of range")
    return value


def _numbers(values: Any, name: str, count: int) -> tuple[float, ...]:
    numbers = tuple(float(_typed(each, name, int, float)) for each in _typed(values, name, list))
    if len(numbers) != count or not all(map(math.isfinite, numbers)) or list(numbers) != sorted(numbers):
        raise ValueError(f"{name} is not {count} finite numbers in rising order")
    return numbers
