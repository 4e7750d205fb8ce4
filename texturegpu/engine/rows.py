"""The rows of one box's regions. The back end counts what it can, and the reference measures the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from texturegpu.arrays import Planes, array_module, concatenated
from texturegpu.backends.base import Request, Rows
from texturegpu.features import FAMILY_OF, FEATURES
from texturegpu.features.family import Undirected, shell_offsets
from texturegpu.image import Box, Image
from texturegpu.spec import Spec
from texturegpu.spec.bands import band_names, bands
from . import Engine, cellprofiler
from .coverage import clear_sparse_rows

_STACKED_PIXELS, _STACKED_PIXELS_ON_CARD = 2**19, 2**24
_MOST_STACKED_LABELS = 2**31 - 1


class Layer(NamedTuple):
    """Whole regions that do not overlap, within a box. `all_values` and `mask` are those of a `Place`."""

    box: Box
    volumes: Sequence[Planes]  # of each channel, with three axes
    labels: Any
    all_values: Image
    mask: Image | None


def rows_of_channels(engine: Engine, requests: Sequence[Request], layer: Layer) -> list[Rows]:
    """Return each channel's rows."""
    spec = engine.spec
    is_of_cellprofiler = spec.convention == "cellprofiler"
    if is_of_cellprofiler:
        requests = [request._replace(spec=cellprofiler.with_needed_features(spec)) for request in requests]
    found = _measured(engine, requests, layer)
    if is_of_cellprofiler:
        found = [cellprofiler.as_cellprofiler_has_them(spec, rows, spec.levels) for rows in found]
    if spec.min_valid:
        with engine.session(layer.labels):
            clear_sparse_rows(spec, found, layer.labels)
    return found


def _measured(engine: Engine, requests: Sequence[Request], layer: Layer) -> list[Rows]:
    """Measure each part of each request, for all the channels that ask for it at once."""
    channels_asking = defaultdict(list)
    for channel, request in enumerate(requests):
        for spec, is_counted in _split(request.spec):
            channels_asking[request._replace(spec=spec), is_counted].append(channel)
    found = {}
    for (part, is_counted), channels in channels_asking.items():
        if is_counted:
            volumes = [layer.volumes[channel] for channel in channels]
            with engine.session(layer.labels):
                measured = list(_counted(engine, part, volumes, layer.labels))
        else:  # in no session, so that other threads can have the back end meanwhile
            measured = list(_by_reference(part, channels, layer))
        for channel, rows in zip(channels, measured, strict=True):
            found[channel, part.spec] = _in_units(part.spec, rows, layer.all_values)
    return [
        _side_by_side(request.spec, [found[channel, spec] for spec, _ in _split(request.spec)])
        for channel, request in enumerate(requests)
    ]


def _by_reference(request: Request, channels: Sequence[int], layer: Layer) -> Iterator[Rows]:
    from texturegpu.backends.reference import Place, ReferenceBackend

    reference = ReferenceBackend(request.spec)
    for channel in channels:
        place = Place(layer.all_values, layer.mask, channel, layer.box)
        yield reference.rows(request, layer.volumes[channel], layer.labels, place)


def _counted(engine: Engine, request: Request, volumes: list[Planes], labels: Any) -> Iterator[Rows]:
    """Small channels share a call, as the slices of one volume in which each has labels of its own."""
    spec = request.spec
    most_pixels = _STACKED_PIXELS if engine.backend.xp is np else _STACKED_PIXELS_ON_CARD
    count = min(most_pixels // labels.size, len(volumes))
    can_stack = count > 1 and len(bands(spec, 1)) == len(bands(spec, 2))  # and not a band for each level
    top = int(labels.max()) if can_stack else 0
    if not 0 < count * top <= _MOST_STACKED_LABELS:
        yield from (engine.rows(request, volume, labels) for volume in volumes)
        return
    offsets = np.arange(count + 1, dtype=np.int32) * top
    stacked = (labels.astype(np.int32) + array_module(labels).asarray(offsets[:-1, None, None, None])) * (labels > 0)
    for first in range(0, len(volumes), count):
        own = volumes[first : first + count]
        rows = engine.rows(request, concatenated(own), stacked[: len(own)].reshape(-1, *labels.shape[1:]))
        yield from (rows.between(*ends) for ends in pairwise(offsets[: len(own) + 1].tolist()))


def _in_units(spec: Spec, rows: Rows, image: Image) -> Rows:
    """Multiply the features that ask for it by the size of a pixel, which no back end knows."""
    if _has_units(spec):
        scaled = [band.feature.times_pixel_size for band in bands(spec, most_levels(spec, rows))]
        rows.features[scaled] *= image.geometry.pixel_size(len(image.shape)) if image.geometry else 1
    return rows


@lru_cache(maxsize=64)
def _has_units(spec: Spec) -> bool:
    return any(FEATURES[name].times_pixel_size for name in spec.features)


def _side_by_side(spec: Spec, parts: list[Rows]) -> Rows:
    """Join the rows of the Specs that this one was split into."""
    if len(parts) == 1:
        return parts[0]
    levels = most_levels(spec, parts[0])
    measured_names = [name for own, _ in _split(spec) for name in band_names(own, levels)]
    places = {name: at for at, name in enumerate(measured_names)}
    order = [places[name] for name in band_names(spec, levels)]
    return parts[0]._replace(features=np.concatenate([rows.features for rows in parts])[order])


@lru_cache(maxsize=64)
def _split(spec: Spec) -> list[tuple[Spec, bool]]:
    """Part the features into Specs of one set of offsets, each with whether kernels count it. Those come first."""
    groups: dict[tuple[bool, bool], list[str]] = defaultdict(list)
    for name in spec.features:
        family = FAMILY_OF[name]
        is_weighted = spec.weighting and not isinstance(family, Undirected)
        is_counted = family.count and not (is_weighted or (spec.shells and family.counts_neighbours))
        groups[bool(is_counted), bool(spec.shells and family.counts_pairs)].append(name)
    parts = []
    for (is_counted, is_in_shells), names in sorted(groups.items(), reverse=True):
        offsets = shell_offsets(spec.shells or (), spec.neighbour_axes, spec.axes) if is_in_shells else spec.offsets
        is_whole = len(groups) == 1 and not is_in_shells
        parts.append((spec if is_whole else replace(spec, features=names, offsets=offsets), is_counted))
    return parts


def most_levels(spec: Spec, rows: Rows) -> int:
    return int(rows.levels.max(initial=0)) or (1 if spec.bin_width else spec.levels)
