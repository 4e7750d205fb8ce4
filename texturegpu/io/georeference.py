"""Where a plane lies on the ground, as the GeoTIFF tags say it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Georeference:
    """The GeoTIFF tags as they were read; None where the file has no such tag."""

    pixel_scale: tuple[float, ...] | None = None
    tiepoints: tuple[float, ...] | None = None
    transformation: tuple[float, ...] | None = None
    key_directory: tuple[int, ...] | None = None
    double_params: tuple[float, ...] | None = None
    ascii_params: str | None = None
    # Rational polynomial coefficients. The text of this class is in the digests of stored maps, and must not change.
    rpcs: tuple[float, ...] | None = field(default=None, repr=False)


# field of Georeference: (TIFF tag, its type as a `struct` code)
GEOTIFF_TAGS = {
    "pixel_scale": (33550, "d"),
    "tiepoints": (33922, "d"),
    "transformation": (34264, "d"),
    "key_directory": (34735, "H"),
    "double_params": (34736, "d"),
    "ascii_params": (34737, "s"),
    "rpcs": (50844, "d"),
}


def georeference_of(page: Any) -> Georeference | None:
    """The georeference of a `tifffile.TiffPage`, if it has one."""
    found: dict[str, Any] = {}
    for name, (code, kind) in GEOTIFF_TAGS.items():
        if (tag := page.tags.get(code)) is None:
            continue
        if kind == "s":  # byte for byte, since the keys point into this text and tifffile strips it
            page.parent.filehandle.seek(tag.valueoffset)
            text = page.parent.filehandle.read(tag.count).rstrip(b"\0")
            found[name] = text.decode("ascii", "replace").replace("\ufffd", "?")
        else:
            found[name] = tuple(np.ravel(tag.value).astype(kind).tolist())
    return Georeference(**found) if found else None


def tiff_tags(georeference: Georeference | None) -> list[tuple[int, str, int, Any, bool]]:
    """In the form of tifffile's `extratags`."""
    given = [(*tag, value) for name, tag in GEOTIFF_TAGS.items() if (value := getattr(georeference, name, None))]
    return [(code, kind, len(v), v.encode(errors="replace") if kind == "s" else v, False) for code, kind, v in given]
