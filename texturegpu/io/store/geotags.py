"""Where stored maps lie: their GeoTIFF and GDAL tags, or their placement in space."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from xml.sax.saxutils import escape

import numpy as np

from texturegpu.io.georeference import Georeference, tiff_tags
from texturegpu.io.placement import Placement
from texturegpu.spec import Spec, for_volumes
from .header import Header

_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_RASTER_TYPE_KEY, _PIXEL_IS_POINT = 1025, 2
_RPC_COUNT, _RPC_OFFSETS, _RPC_SCALES = 92, [3, 2], [8, 7]  # where those of sample and line are


def extra_tags(header: Header) -> list[tuple[int, str, int, Any, bool]]:
    """Band names, nodata and georeferencing, in the form of tifffile's `extratags`."""
    texts = (_GDAL_METADATA, _band_xml(header.flat_names).encode(errors="replace")), (_GDAL_NODATA, b"nan")
    place = header.georeference
    cells = georeference_of_cells(place, header.spec) if isinstance(place, Georeference) else None
    return [(code, "s", len(text), text, False) for code, text in texts] + tiff_tags(cells)


def _band_xml(names: tuple[str, ...]) -> str:
    # GDAL undoes the escapes twice.
    items = (
        f'<Item name="DESCRIPTION" sample="{index}" role="description">{escape(escape(_printable(name)))}</Item>'
        for index, name in enumerate(names)
    )
    return f"<GDALMetadata>{''.join(items)}</GDALMetadata>"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def georeference_of_cells(pixels: Georeference, spec: Spec) -> Georeference:
    """Where the maps lie, given where their input does."""
    return regridded(pixels, [_shift(spec, axis) for axis in (0, 1)], spec.step)


def regridded(pixels: Georeference, corner: Sequence[float], steps: Sequence[int] = (1, 1)) -> Georeference:
    """The place of a grid whose corner is at this (row, column) of `pixels`, and whose cells are so many of those."""
    # Raster coordinates are (x, y), and those of the input are origin + step · those of the grid.
    origin, step = np.array(corner[::-1], float), np.array(steps[::-1])
    if not origin.any() and (step == 1).all():
        return pixels
    changes: dict[str, np.ndarray] = {}
    centre = origin + (step - 1) / 2  # of the first cell, counted from that of the first pixel
    if _is_point(pixels):  # coordinates count from the first pixel's centre, not its corner
        origin = centre
    with np.errstate(all="ignore"):  # the tags hold whatever the input's did
        if pixels.rpcs and len(pixels.rpcs) == _RPC_COUNT:  # which count from centres
            changes["rpcs"] = rpcs = np.array(pixels.rpcs)
            rpcs[_RPC_OFFSETS], rpcs[_RPC_SCALES] = (rpcs[_RPC_OFFSETS] - centre) / step, rpcs[_RPC_SCALES] / step
        if pixels.transformation and len(pixels.transformation) == 16:
            to_input = np.diag([*step, 1.0, 1.0])
            to_input[:2, 3] = origin
            changes["transformation"] = np.reshape(pixels.transformation, (4, 4)) @ to_input
        scale = np.array(pixels.pixel_scale or (), float)
        if len(scale) >= 2:
            changes["pixel_scale"] = np.append(scale[:2] * step, scale[2:])
        if pixels.tiepoints and len(pixels.tiepoints) % 6 == 0:
            changes["tiepoints"] = points = np.array(pixels.tiepoints, float).reshape(-1, 6)
            if len(scale) >= 2 and scale[:2].all():  # many readers take the tiepoint to be at (0, 0): keep it there
                points[:, 3:5] += (origin + (step - 1) * points[:, :2]) * scale[:2] * (1, -1)
            else:  # ground control points
                points[:, :2] = (points[:, :2] - origin) / step
    tags: dict[str, Any] = {name: tuple(values.ravel().tolist()) for name, values in changes.items()}
    return replace(pixels, **tags)


def placement_of_cells(header: Header) -> Placement:
    """Where a volume's maps lie. Those of a plane are taken for one slice."""
    voxels, spec = header.georeference, for_volumes(header.spec)
    voxels = voxels if isinstance(voxels, Placement) else Placement()
    first = (np.array(spec.step) - 1) / 2 + [_shift(spec, axis) for axis in range(3)]
    return voxels.regridded(first, np.multiply(voxels.spacing, spec.step))


def _shift(spec: Spec, axis: int) -> float:
    """An even step has no middle pixel, so an odd window is centred half a pixel past the middle of its block."""
    return 0.5 if spec.step[axis] % 2 == 0 and any(window[axis] % 2 for window in spec.all_windows) else 0.0


def _is_point(georeference: Georeference) -> bool:
    keys = georeference.key_directory or ()
    return any(tuple(keys[at : at + 4]) == (_RASTER_TYPE_KEY, 0, 1, _PIXEL_IS_POINT) for at in range(4, len(keys), 4))
