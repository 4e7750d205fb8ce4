"""A mask on another grid than its image's, by nearest neighbour."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.warp import reproject, transform_bounds

from texturegpu.errors import InputError
from texturegpu.io.faults import reading
from texturegpu.io.georeference import Georeference
from texturegpu.io.plane import Plane
from texturegpu.io.raster import pieces
from .opening import gdal_calls
from .place import Place

_SAME_GRID = 0.01  # pixels, at any corner: a world file rounds
_BLOCK_PIXELS = 2**21
_MARGIN = 2  # pixels, for edges that bend

Read = Callable[[slice, slice], np.ndarray]


def resampler(read: Read, mask: Plane, shape: tuple[int, ...], image: Georeference) -> "Resampler | None":
    """None where the grids are the same, or where either has none."""
    assert mask.georeference
    with reading(mask.name):
        source, target = Place.of_tags(mask.georeference), Place.of_tags(image)
    if not (source.transform and target.transform):
        return None
    found = Resampler(read, mask.shape, source, shape, target)
    corners = [(x, y) for x in (0, shape[1]) for y in (0, shape[0])]
    moved = [_applied(~source.transform, _applied(target.transform, corner)) for corner in corners]
    if mask.shape == shape and found.crs[0] == found.crs[1] and np.allclose(moved, corners, rtol=0, atol=_SAME_GRID):
        return None
    if not all(found.under(range(shape[0]), range(shape[1]), margin=0)):
        raise InputError(f"its mask {mask.name} lies in another place, and covers none of it")
    return found


class Resampler:
    """It warps fixed strips, since GDAL approximates a change of CRS over whatever it is asked for."""

    def __init__(
        self, read: Read, own_shape: tuple[int, ...], own: Place, shape: tuple[int, ...], image: Place
    ) -> None:
        self._read, self._own_shape, self._own, self._shape, self._image = read, own_shape, own, shape, image
        any_crs = own.crs or image.crs or CRS.from_epsg(3857)  # a grid with none is taken to have the other's
        self.crs = own.crs or any_crs, image.crs or any_crs
        self.block_shape = max(_BLOCK_PIXELS // shape[1], 1), shape[1]
        self._strip = lru_cache(maxsize=2)(self._warp_strip)

    def read(self, rows: slice, columns: slice) -> np.ndarray:
        wanted, height = range(self._shape[0])[rows], self.block_shape[0]
        return np.vstack([self._strip(number * height)[taken, columns] for number, taken, _ in pieces(wanted, height)])

    def under(self, rows: range, columns: range, margin: int = _MARGIN) -> tuple[range, ...]:
        """The mask's rows and columns that lie under these of the image."""
        box = _box(self._image.transform, columns.start, rows.start, columns.stop, rows.stop)
        with gdal_calls():
            box = (
                box if self.crs[0] == self.crs[1] else transform_bounds(self.crs[1], self.crs[0], *box, densify_pts=101)
            )
        if not np.isfinite(box).all() or box[0] > box[2]:  # off the map, or across the date line
            return range(self._own_shape[0]), range(self._own_shape[1])
        left, top, right, bottom = np.round(_box(~self._own.transform, *box), 6)
        ends = zip((top, left), (bottom, right), self._own_shape, strict=True)
        return tuple(range(max(int(np.floor(a)) - margin, 0), min(int(np.ceil(b)) + margin, n)) for a, b, n in ends)

    def _warp_strip(self, top: int) -> np.ndarray:
        """Each byte of a label is a band, since GDAL would round the widest integers."""
        dtype, height = self._read(slice(0), slice(0)).dtype, min(self.block_shape[0], self._shape[0] - top)
        strip = np.zeros((dtype.itemsize, height, self._shape[1]), np.uint8)
        rows, columns = self.under(range(top, top + height), range(self._shape[1]))
        if rows and columns:
            source = self._read(slice(rows.start, rows.stop), slice(columns.start, columns.stop))
            grids = _from(self._own.transform, columns.start, rows.start), _from(self._image.transform, 0, top)
            with gdal_calls():
                reproject(
                    np.moveaxis(np.ascontiguousarray(source)[..., None].view(np.uint8), -1, 0),
                    strip,
                    src_transform=grids[0],
                    src_crs=self.crs[0],
                    dst_transform=grids[1],
                    dst_crs=self.crs[1],
                )
        return np.ascontiguousarray(np.moveaxis(strip, 0, -1)).view(dtype)[..., 0]


def _applied(transform: Any, point: tuple[float, float]) -> Any:
    return (np.reshape(transform, (3, 3)) @ (*point, 1))[:2]


def _from(transform: Any, x: int, y: int) -> Any:
    """The same grid, counted from this pixel."""
    left, top = _applied(transform, (x, y))
    return Affine(transform.a, transform.b, left, transform.d, transform.e, top)


def _box(transform: Any, left: float, top: float, right: float, bottom: float) -> tuple[float, ...]:
    corners = np.array([_applied(transform, (x, y)) for x in (left, right) for y in (top, bottom)])
    return *corners.min(axis=0), *corners.max(axis=0)
