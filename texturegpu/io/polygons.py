"""Polygons on an image's grid, as a mask or as regions. A polygon covers the pixels whose centres it holds."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from texturegpu.arrays import Patch
from texturegpu.errors import InputError, Remark
from .faults import printable, quietly
from .georeference import Georeference
from .layers import Boxes
from .placement import Placement
from .vectors import Shapes

_MOST_DEGREES = 10  # beyond the image, where a polygon such as a continent is cut off
_LON_LAT = "EPSG:4326", "EPSG:4979"  # which a GeoJSON has unless it names another


class Polygons:
    """They are labelled from 1 in the file's order. As a mask, it reads like a plane of booleans."""

    dtype = np.dtype(bool)

    def __init__(
        self,
        shapes: Shapes,
        label: int | None,
        is_mask: bool,
        shape: tuple[int, ...],
        georeference: Georeference | Placement | None,
    ) -> None:
        import shapely

        if len(shape) != 2 or isinstance(georeference, Placement):
            raise InputError(f"it is a volume, and the polygons of {shapes.name} can lie only on a plane")
        self._shapes, self.shape, self.block_shape = shapes, shape, (1, 1)
        self._said: list[Remark] = []
        self._y_sign = 1
        self._labels = shapes.numbers_of(label)
        self._polygons = self._in_pixels(shapes.geometries[self._labels - 1], georeference)
        corners = np.nan_to_num(shapely.bounds(self._polygons)).reshape(-1, 2, 2)[..., ::-1].clip(0, shape)
        self._starts, self._stops = np.floor(corners[:, 0]).astype(np.int64), np.ceil(corners[:, 1]).astype(np.int64)
        if not (self._starts < self._stops).all(1).any():
            if is_mask:
                raise InputError(f"its mask {shapes.name} lies in another place, and covers none of it")
            self._said.append(Remark("none of its polygons lies on the image", "warning"))

    def _in_pixels(self, polygons: np.ndarray, georeference: Georeference | None) -> np.ndarray:
        """With x as the column and y as the row, from the image's corner."""
        import shapely

        from .gdal.place import Place

        place, crs = georeference and Place.of_tags(georeference), self._shapes.crs
        if not (place and place.transform):
            if georeference or crs not in (None, *_LON_LAT):
                raise InputError(f"it has no grid on the ground, so the polygons of {self._shapes.name} cannot be laid")
            self._said.append(Remark("the image has no georeference, so its x and y are taken as pixels", "warning"))
            return polygons
        if crs and place.crs:
            polygons = self._projected(polygons, place)
        else:
            self._said.append(Remark("it or the image names no CRS, so they are taken to have the same"))
        a, b, left, d, e, top = place.transform[:6]
        inverse, self._y_sign = np.array([[e, -d], [-b, a]]), 1 if a * e > b * d else -1
        # Dividing last keeps an edge that runs through pixels' centres exactly there.
        return shapely.transform(polygons, lambda points: (points - (left, top)) @ inverse / (a * e - b * d))

    def _projected(self, polygons: np.ndarray, place: Any) -> np.ndarray:
        import shapely
        from rasterio import warp
        from rasterio.crs import CRS

        from .gdal.opening import gdal_calls

        try:
            with gdal_calls():
                if (own := CRS.from_user_input(self._shapes.crs)) == place.crs:
                    return polygons
                grid = np.reshape(place.transform[:6], (2, 3))
                corners = [grid @ (x, y, 1) for y, x in itertools.product(*((-1, n + 1) for n in self.shape))]
                box = warp.transform_bounds(place.crs, own, *np.min(corners, 0), *np.max(corners, 0), densify_pts=101)
                near = _near(polygons, box, own.is_geographic)
                moved = shapely.transform(near, lambda at: np.column_stack(warp.transform(own, place.crs, *at.T)))
                if not np.isfinite(shapely.get_coordinates(moved)).all():
                    raise ValueError("some are beyond what it can map")
                return moved
        except ValueError as error:
            cause = printable(error)
            raise InputError(f"the polygons of {self._shapes.name} cannot be brought into its CRS: {cause}") from error

    def read_patch(self, *area: slice) -> Patch:
        spans = [range(size)[run] for size, run in zip(self.shape, area, strict=True)]
        near = (self._starts < [span.stop for span in spans]) & (self._stops > [span.start for span in spans])
        polygons = self._polygons[near.all(1)]
        return self._burnt(polygons, np.ones(len(polygons), np.uint8), *spans).view(bool), None

    def boxes(self) -> Boxes:
        return Boxes(self._labels, self._starts, self._stops)

    def read_labels(self, area: Sequence[slice], chosen: np.ndarray) -> Iterator[np.ndarray]:
        """Arrays of this area that together hold the chosen labels. Polygons whose boxes meet are in different ones."""
        import shapely

        polygons, layers = self._polygons[np.searchsorted(self._labels, chosen)], np.full(len(chosen), -1)
        tree = shapely.STRtree(polygons)
        for at, polygon in enumerate(polygons):
            taken = set(layers[tree.query(polygon)].tolist())
            layers[at] = next(layer for layer in itertools.count() if layer not in taken)
        spans = [range(run.start, run.stop) for run in area]
        for layer in range(layers.max() + 1):
            yield self._burnt(polygons[layers == layer], chosen[layers == layer].astype(np.uint32), *spans)

    def names(self, labels: np.ndarray) -> np.ndarray:
        return labels if self._shapes.names is None else self._shapes.names[labels - 1]

    def remarks(self) -> list[Remark]:
        return [Remark(f"{self._shapes.name}: {text}", kind) for text, kind in self._said]

    def _burnt(self, polygons: np.ndarray, values: np.ndarray, rows: range, columns: range) -> np.ndarray:
        import shapely
        from rasterio import Affine, features

        from .gdal.opening import gdal_calls

        out = np.zeros((len(rows), len(columns)), values.dtype)
        if len(polygons) and out.size:
            # Which way y runs decides, in GDAL, about an edge through pixels' centres.
            mirrored = shapely.transform(polygons, lambda points: points * (1, self._y_sign))
            grid = Affine(1, 0, columns.start, 0, self._y_sign, self._y_sign * rows.start)
            with gdal_calls(), quietly():
                features.rasterize(zip(mirrored, values.tolist(), strict=True), out=out, transform=grid)
        return out


def _near(polygons: np.ndarray, box: tuple[float, ...], in_degrees: bool) -> np.ndarray:
    """Without what lies far from the image's box, since a projection gives nonsense far from its zone."""
    import shapely

    west, south, east, north = shapely.bounds(polygons).T
    if in_degrees and (np.fmax(abs(south), abs(north)) > 360).any():
        raise ValueError("its numbers are not degrees; a GeoJSON in another CRS must name it")
    if not np.isfinite(box).all():
        return polygons
    if in_degrees and (box[0] > box[2] or (east > 181).any()):  # longitudes that go round the date line
        box = -360, box[1], 360, box[3]
    near = polygons.copy()
    near[(east < box[0]) | (north < box[1]) | (west > box[2]) | (south > box[3])] = None
    if in_degrees:
        reach = np.add(box, np.multiply(_MOST_DEGREES, (-1, -1, 1, 1)))
        is_vast = (west < reach[0]) | (south < reach[1]) | (east > reach[2]) | (north > reach[3])
        near[is_vast] = shapely.segmentize(shapely.clip_by_rect(near[is_vast], *reach), 0.01)
    return near
