"""Runs, zones, their distances, and dependences: each a plain list of (level, size), with levels from 1."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from texturegpu.features import FAMILY_OF
from texturegpu.quantize import INVALID
from texturegpu.spec import Spec
from texturegpu.spec.settings import Shape

Items = list[tuple[int, int]]


def touching(spec: Spec, window: np.ndarray, connectivity: int = 3) -> np.ndarray:
    """A pixel and its neighbours: within its slice, unless the Spec's windows are deeper than that."""
    is_deep = window.ndim == 3 and spec.axes == 3 and spec.window[0] > 1
    near = ndimage.generate_binary_structure(3 if is_deep else 2, connectivity)
    return near if near.ndim == window.ndim else np.stack([near & False, near, near & False])


def neighbours(spec: Spec, window: np.ndarray) -> np.ndarray:
    """(neighbour, *window.shape): their levels."""
    padded, corners = np.pad(window, 1, constant_values=INVALID), np.argwhere(touching(spec, window))
    return np.array([padded[*map(slice, at, at + window.shape)] for at in corners if (at != 1).any()])


def _runs(window: np.ndarray, step: Shape) -> Items:
    levels = {place: level for place, level in np.ndenumerate(window) if level != INVALID}
    items = []
    for place, level in levels.items():

        def at(count: int, place: Shape = place) -> int | None:
            return levels.get(tuple(part + count * each for part, each in zip(place, step, strict=True)))

        if at(-1) != level:
            items.append((level + 1, next(length for length in range(1, window.size + 1) if at(length) != level)))
    return items


def _zones(spec: Spec, window: np.ndarray, sizes: np.ndarray, pick: Callable) -> Iterator[tuple[int, int]]:
    for level in np.unique(window[window != INVALID]):
        zones, count = ndimage.label(window == level, touching(spec, window))
        yield from ((level + 1, size) for size in pick(sizes, zones, range(1, count + 1)))


def _depths(spec: Spec, inside: np.ndarray) -> np.ndarray:
    """The label is peeled, a layer at a time."""
    depths = np.zeros(inside.shape, int)
    while inside.any():
        depths += inside
        inside = ndimage.binary_erosion(inside, touching(spec, inside, 1))
    return depths


def measure(
    spec: Spec, window: np.ndarray, levels: int, features: list[str], inside: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    family, is_valid = FAMILY_OF[features[0]], window != INVALID
    if family.name == "glrlm":
        steps = family.offsets(spec.all_offsets, spec.distances)
        groups = [_runs(window, (0, *step)[-window.ndim :]) for step in steps]
    elif family.name == "glszm":
        groups = [list(_zones(spec, window, is_valid, ndimage.sum_labels))]
    elif family.name == "gldzm":
        assert inside is not None
        groups = [list(_zones(spec, window, _depths(spec, inside), ndimage.minimum))]
    else:
        alike = (neighbours(spec, window) == window).sum(axis=0)
        groups = [list(zip(window[is_valid] + 1, alike[is_valid] + 1, strict=True))]
    pixels = int(is_valid.sum())
    if spec.combine == "merged":
        groups, pixels = [[item for group in groups for item in group]], pixels * len(groups)
    formulas = partial(_formulas, pixels=pixels, log_base=math.e if spec.convention == "skimage" else 2)
    values = np.array([formulas(*np.array(group, float).T) for group in groups]).T
    return {feature.name: each for feature, each in zip(family.features, values, strict=False)}


def _formulas(g: np.ndarray, s: np.ndarray, pixels: int, log_base: float) -> list[Any]:
    """In the order of the family's features."""
    n = len(g)
    of_g, of_s, of_both = (np.unique(each, axis=0, return_counts=True)[1] / n for each in (g, s, np.stack([g, s], 1)))
    emphases = [s**-2, s**2, g**-2, g**2, (g * s) ** -2, (g / s) ** 2, (s / g) ** 2, (g * s) ** 2]
    nonuniformities = [n * of_g @ of_g, of_g @ of_g, n * of_s @ of_s, of_s @ of_s]
    entropy = of_both @ np.log(1 / of_both) / math.log(log_base)
    return [*map(np.mean, emphases), *nonuniformities, n / pixels, g.var(), s.var(), entropy, of_both @ of_both]
