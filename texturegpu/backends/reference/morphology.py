"""The shape of one region, from scikit-image's mesh or outline and SciPy's hull. Each part is found when asked for."""

import math
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist
from scipy.special import eval_legendre
from skimage.measure import find_contours, marching_cubes

from texturegpu.spec import Spec
from .place import Place, check_convolution

_POINTS_AT_A_TIME = 256  # whose distances from all others are held


class Morphology:
    """`inside` is the region in its box, and `is_valid` those of its pixels whose `values` count."""

    def __init__(self, place: Place, inside: np.ndarray, is_valid: np.ndarray, values: np.ndarray, spec: Spec) -> None:
        self._place = place
        self._inside = (inside & place.is_unmasked()).reshape(inside.shape[-spec.shape_axes :])
        self._is_valid = is_valid
        self._is_sample = spec.convention != "pyradiomics"  # which takes the variances of a population
        self.values = values[is_valid].astype(np.float64)
        # Axes at right angles in which the grid has its own lengths and angles, though it be a plane in space
        steps = place.steps[-spec.shape_axes :]
        self._steps = np.linalg.cholesky(steps @ steps.T)
        self._pixel = abs(np.linalg.det(self._steps))

    @cached_property
    def _mesh(self) -> tuple[np.ndarray, np.ndarray]:
        """The vertices, in pixels, and the three of each triangle; or in a plane, the two of each edge."""
        padded = np.pad(self._inside, 1).astype(np.float32)
        if padded.ndim == 3:
            vertices, faces, *_ = marching_cubes(padded, 0.5, method="lorensen")  # the nearer to pyradiomics' mesh
            return vertices.astype(np.float64), faces
        rings = find_contours(padded, 0.5)
        vertices = np.concatenate(rings)
        starts = np.delete(np.arange(len(vertices)), np.cumsum([len(ring) for ring in rings]) - 1)
        return vertices, np.stack([starts, starts + 1], axis=1)

    @cached_property
    def _points(self) -> np.ndarray:
        return self._mesh[0] @ self._steps

    @cached_property
    def size(self) -> float:
        """The volume within the mesh, or the area within the outline. Holes are wound the other way."""
        vertices, faces = self._mesh
        return abs(np.linalg.det(vertices[faces]).sum()) / math.factorial(self._inside.ndim) * self._pixel

    @cached_property
    def boundary(self) -> float:
        """The area of the mesh, or the length of the outline."""
        first, *others = self._points[self._mesh[1].T]
        sides = [other - first for other in others]
        return np.linalg.norm(np.cross(*sides) / 2 if len(sides) == 2 else sides[0], axis=1).sum()

    @property
    def pixel_size(self) -> float:
        return np.count_nonzero(self._inside) * self._pixel

    @property
    def sphericity(self) -> float:
        if self._inside.ndim == 2:
            return math.sqrt(4 * math.pi * self.size) / self.boundary
        return math.cbrt(36 * math.pi * self.size**2) / self.boundary

    @cached_property
    def hull(self) -> ConvexHull:
        return ConvexHull(self._points)

    @property
    def diameter(self) -> float:
        return _greatest_distance(self._points[self.hull.vertices])

    def diameter_across(self, axis: int) -> float:
        """Return the greatest distance between two vertices that lie equally far along an axis of the array."""
        vertices = self._mesh[0]
        along, across = (other for other in range(3) if other != axis)
        ordered = vertices[np.lexsort(vertices.T[[along, across, axis]])]
        # Only the two ends of a row can be farthest from another vertex.
        is_gap = np.diff(ordered[:, [axis, across]], axis=0).any(axis=1)
        ends = ordered[np.append(True, is_gap) | np.append(is_gap, True)]
        points = ends @ self._steps
        starts = np.flatnonzero(np.diff(ends[:, axis], prepend=-1))
        stops = np.append(starts[1:], len(points))
        centres = (np.minimum.reduceat(points, starts) + np.maximum.reduceat(points, starts)) / 2
        radii = np.linalg.norm(points - centres.repeat(stops - starts, axis=0), axis=1)
        bounds = 2 * np.maximum.reduceat(radii, starts)  # no two points of a plane are farther apart
        greatest = 0.0
        for at in np.argsort(-bounds):
            if bounds[at] >= greatest:
                own = slice(starts[at], stops[at])
                can_be_farther = radii[own] + bounds[at] / 2 >= greatest
                greatest = max(greatest, _greatest_distance(points[own][can_be_farther]))
        return greatest

    @property
    def box_size(self) -> float:
        return np.ptp(self._mesh[0], axis=0).prod() * self._pixel

    @property
    def box_area(self) -> float:
        edges = self._steps * np.ptp(self._mesh[0], axis=0)[:, None]
        return 2 * np.linalg.norm(np.cross(edges, np.roll(edges, 1, axis=0)), axis=1).sum()

    @cached_property
    def _indices(self) -> np.ndarray:
        return np.argwhere(self._inside)

    @cached_property
    def centroid(self) -> np.ndarray:
        return self._place.coordinates(np.append(0, self._indices.mean(axis=0))[-self._is_valid.ndim :])

    @cached_property
    def axis_lengths(self) -> np.ndarray:
        """The principal axes, the longest first. A region has exactly 0 for those along which it is one pixel thick."""
        centred = (self._indices - self._indices.mean(axis=0)) @ self._steps
        variances = np.linalg.eigvalsh(centred.T @ centred)[::-1] / max(len(centred) - self._is_sample, 1)
        return 4 * np.sqrt(np.where(variances > 1e-12 * variances[0], variances, 0))

    @property
    def ellipsoid_volume(self) -> float:
        return math.pi / 6 * self.axis_lengths.prod()

    @property
    def ellipsoid_area(self) -> float:
        """IBSI's series for it, on which its reference values rest. That is some percent off the true area."""
        major, minor, _ = self.axis_lengths
        alpha, beta = np.sqrt(1 - (self.axis_lengths[1:] / major) ** 2).clip(min=1e-6)
        orders = np.arange(21)
        terms = (alpha * beta) ** orders * eval_legendre(orders, (alpha**2 + beta**2) / (2 * alpha * beta))
        return math.pi * major * minor * (terms / (1 - 4 * orders**2)).sum()

    @property
    def centre_of_mass_shift(self) -> float:
        weighted = self.values @ np.argwhere(self._is_valid.reshape(self._inside.shape)) / self.values.sum()
        return float(np.linalg.norm((weighted - self._indices.mean(axis=0)) @ self._steps))

    @cached_property
    def autocorrelations(self) -> tuple[float, float]:
        """Moran's I and Geary's C. Their sums over all pairs of pixels are convolutions with 1 / distance."""
        if not np.ptp(self.values):
            return math.nan, math.nan
        reach = np.subtract(self._is_valid.shape, 1)
        shape = [fft.next_fast_len(2 * most + 1, real=True) for most in reach.tolist()]
        check_convolution(np.array(shape), "moran_i and geary_c")
        weights = self._place.distances(reach)
        np.divide(1, weights, out=weights, where=weights > 0)
        spectrum = fft.rfftn(weights, shape)
        centre = tuple(slice(most, 2 * most + 1) for most in reach)

        def weighted_sums(values: np.ndarray | float) -> np.ndarray:
            image = np.zeros(self._is_valid.shape)
            image[self._is_valid] = values
            return fft.irfftn(fft.rfftn(image, shape) * spectrum, shape)[centre][self._is_valid]

        deviations = self.values - self.values.mean()
        totals, products = weighted_sums(1), deviations @ weighted_sums(deviations)
        scale = totals.sum() * (deviations @ deviations)
        return len(deviations) * products / scale, (len(deviations) - 1) * (totals @ deviations**2 - products) / scale


def _greatest_distance(points: np.ndarray) -> float:
    firsts = range(0, len(points), _POINTS_AT_A_TIME)
    return max(cdist(points[first : first + _POINTS_AT_A_TIME], points[first:]).max() for first in firsts)
