"""The one way from an image and its regions to rows. A large image goes in groups of regions that fit in memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from itertools import cycle
from typing import Any

import numpy as np

from texturegpu.arrays import Planes, check_memory, moved_beside
from texturegpu.backends.base import Request, Rows
from texturegpu.backends.regions import auto_range
from texturegpu.errors import Warn, once_for_each_kind, sides
from texturegpu.image import Box, Image
from texturegpu.image.regions import BoundingBoxes, Crop, Regions
from texturegpu.quantize import Quantizer, Quantizers
from texturegpu.quantize.fitting import fit_levels, fixed_levels
from texturegpu.quantize.outliers import NO_RANGE, spanning
from texturegpu.quantize.warnings import channel_title, crowding_warning, finer_levels, scale_hint
from texturegpu.spec import Range, Spec
from texturegpu.spec.bands import band_names, common_bands
from texturegpu.spec.responses import columns, response_specs
from texturegpu.transforms.values import within_ranges_of_regions
from . import Engine, spacing_warning
from .rows import Layer, most_levels, rows_of_channels
from .tiles import TiledImage, table_pixels
from .values import BackendValues, TiledValues

Table = dict[str, np.ndarray]
# Takes a box, its pixels in each channel and its labels, with three axes, and the crop that the box is of, if any.
_Work = Callable[[Box, list[Planes], Any, Crop | None], None]

COLUMNS = "label", "pixels", "levels", "lo", "hi"  # before the features
_LEAST_BYTES_IN_A_BOX, _LEAST_BYTES_LABELLED = 8, 16  # for each pixel
_REMEDY = "give each of its parts a label of its own"


def measure_regions(
    engine: Engine,
    tiled: TiledImage,
    regions: Regions,
    warn: Warn,
    given: Quantizers | None,
    all_values: Image,
    mask: Image | None,
) -> list[Rows]:
    """Return the rows of each channel, or of each response of each, in rising order of label.

    The tiled image is `all_values` within `valid_range` and under the mask.
    """
    spec, image = engine.spec, tiled.image
    shared = given or _shared_levels(engine, tiled, regions)
    planes = zip(range(image.channel_count), cycle(response_specs(spec)), cycle(shared))
    requests = [request_for(own, quantizer) for _, own, quantizer in planes]
    parts: list[list[Rows]] = [[] for _ in requests]

    def measure(box: Box, volumes: list[Planes], labels: Any, crop: Crop | None) -> None:
        surroundings = (crop.all_values, None) if crop else (all_values, mask)
        found = rows_of_channels(engine, requests, Layer(box, volumes, labels, *surroundings))
        for own, rows in zip(parts, found, strict=True):
            _add_part(own, rows)

    _for_each_layer(engine, tiled, regions, measure)
    expected = regions.expected_labels()
    rows = [_joined(request, own, expected) for request, own in zip(requests, parts, strict=True)]
    warn = once_for_each_kind(warn)
    for warning in filter(None, [spacing_warning(spec, image), *_row_warnings(image, requests, rows)]):
        warn(warning)
    return rows


def _add_part(parts: list[Rows], rows: Rows) -> None:
    """Keep only the longest sample, in the first part. One for each part would grow with the image."""
    if parts:
        parts[0] = parts[0]._replace(sample=max(parts[0].sample, rows.sample, key=len))
        rows = rows._replace(sample=np.empty(0))
    parts.append(rows)


def _for_each_layer(engine: Engine, tiled: TiledImage, regions: Regions, work: _Work) -> None:
    """Do the work on each channel, box and layer of whole regions."""

    def take(box: Box, planes: Planes, labels: Any, crop: Crop | None = None) -> None:
        with engine.session(planes.pixels):
            labels = moved_beside(planes.pixels, labels).reshape(-1, *labels.shape[-2:])
            volumes = planes if len(box) == 3 else planes[:, None]
            kept = list(_without_outliers(engine.spec, tiled.image, volumes, labels))
        work(box, kept, labels, crop)

    crops = regions.crops()
    if crops is not None:
        for crop in crops:
            if tiled.budget and tiled.budget.cancel.is_set():
                raise CancelledError
            take(crop.box, crop.image.read(crop.box), crop.labels, crop)
        return
    groups: list[tuple[Box, np.ndarray | None]] = [(tiled.area, None)]
    if tiled.budget:
        groups = list(_groups(regions.bounding_boxes(), tiled.image, table_pixels(tiled.budget.memory)))
    channels = range(tiled.image.channel_count)
    with closing(tiled.read_each([(box, channels) for box, _ in groups], in_order=False)) as reads:
        for (box, chosen), planes in zip(groups, reads, strict=True):
            for labels in regions.layers(box, chosen):
                if chosen is not None:
                    needed = int(np.count_nonzero(labels)) * _LEAST_BYTES_LABELLED
                    check_memory(needed, f"the pixels of region {chosen[0]}", _REMEDY)
                take(box, planes, labels)


def _without_outliers(spec: Spec, image: Image, volumes: Planes, labels: Any) -> Iterator[Planes]:
    """Yield each channel. A response lacks the outliers of its original."""
    responses = image.metadata.responses or ("original",)
    for first in range(0, image.channel_count, len(responses)):
        own = (volumes[first + response] for response in range(len(responses)))
        if spec.outliers or spec.relative_range:
            kept = within_ranges_of_regions(volumes[first + responses.index("original")], labels, spec)
            own = (volume.where(kept.valid) for volume in own)
        yield from own


class RegionValues(TiledValues):
    """An image's values, where the automatic range is that of its regions."""

    def __init__(self, engine: Engine, tiled: TiledImage, regions: Regions) -> None:
        super().__init__(tiled, engine.spec)
        self._engine = engine
        self._regions = regions
        self._ranges: list[Range] = []

    def auto_range(self, channels: Sequence[int]) -> Range:
        if not self._ranges:
            self._ranges = [NO_RANGE] * self._tiled.image.channel_count
            _for_each_layer(self._engine, self._tiled, self._regions, self._widen)
        return spanning(*(self._ranges[channel] for channel in channels))

    def _widen(self, box: Box, volumes: list[Planes], labels: Any, crop: Crop | None) -> None:
        with self._engine.session(labels):
            found = [auto_range(self._engine.backend.xp, volume, labels) for volume in volumes]
        self._ranges = list(map(spanning, self._ranges, found))


def request_for(spec: Spec, quantizer: Quantizer | None) -> Request:
    return Request(spec, quantizer, spec.neighbour_axes, by_slice=spec.axes == 3 and spec.aggregate == "2d")


def as_table(spec: Spec, planes: Sequence[Rows]) -> Table:
    """Return the columns of these planes' rows, one plane after another."""
    if spec.filters:
        return _table_of_responses(spec, planes)
    planes = planes or [Rows.empty(request_for(spec, None), np.empty(0, np.int64))]
    level_counts = [most_levels(spec, rows) for rows in planes]
    common_bands(spec, level_counts)  # which refuses planes whose bands differ
    names = band_names(spec, max(level_counts))
    *leading, features = _concatenated(planes)
    table = dict(zip([*COLUMNS, *names], [*leading, *features], strict=True))
    if table["label"].dtype != np.uint64:
        table["label"] = table["label"].astype(np.int64)
    return table


def _table_of_responses(spec: Spec, planes: Sequence[Rows]) -> Table:
    """Put the features of each plane's responses side by side, after the leading columns of the first."""
    specs = response_specs(spec)
    tables = [list(as_table(own, planes[number :: len(specs)]).values()) for number, own in enumerate(specs)]
    level_counts = [most_levels(spec, rows) for rows in planes]
    common_bands(spec, level_counts)
    features = columns(spec, max(level_counts, default=spec.levels))
    table = dict(zip(COLUMNS, tables[0], strict=False))
    return table | {each.name: tables[each.response][len(COLUMNS) + each.band] for each in features}


def _shared_levels(engine: Engine, tiled: TiledImage, regions: Regions) -> Sequence[Quantizer | None]:
    """Return the levels that all of a channel's regions share, or None where each region gets its own."""
    spec, image = engine.spec, tiled.image
    fixed = fixed_levels(spec, image)
    if fixed or spec.shares_levels_per == "region":
        return fixed or [None]
    if tiled.budget or spec.fits_auto_range:
        return fit_levels(spec, RegionValues(engine, tiled, regions), image)
    with engine.session(tiled.planes.pixels):
        return fit_levels(spec, BackendValues(engine.backend, engine.backend.adopt(tiled.planes)), image)


def _groups(boxes: BoundingBoxes, image: Image, most_pixels: int) -> Iterator[tuple[Box, np.ndarray]]:
    """Yield boxes, each with the labels that it holds whole. They are halved until they fit, or hold one region."""
    block_shape = image.block_shape or (*[1] * (len(image.shape) - 1), image.shape[-1])
    on_image = np.flatnonzero((boxes.starts < boxes.stops).all(1))
    waiting = [on_image] if len(on_image) else []
    while waiting:
        members = waiting.pop()
        starts, stops = boxes.starts[members], boxes.stops[members]
        lengths = (stops.max(0) - starts.min(0)).tolist()
        if math.prod(lengths) <= most_pixels or len(members) == 1:
            what = f"the {sides(lengths)} pixels around region {boxes.labels[members[0]]}"
            check_memory(math.prod(lengths) * _LEAST_BYTES_IN_A_BOX, what, _REMEDY)
            yield tuple(map(slice, starts.min(0).tolist(), stops.max(0).tolist())), boxes.labels[members]
            continue
        # Along this axis, the least is read twice: the regions that a cut meets, and the file's blocks.
        usual_size = np.median(stops - starts, 0)
        axis = np.argmax(np.ptp(starts + stops, 0) / (usual_size + np.minimum(block_shape, 8 * usual_size)))
        waiting += np.array_split(members[np.argsort((starts + stops)[:, axis], kind="stable")], 2)[::-1]


def _joined(request: Request, parts: list[Rows], expected: np.ndarray) -> Rows:
    """Return the rows of all the groups and layers as one, with empty ones for the expected labels that they lack."""
    if len(parts) == 1 and not len(expected):
        return parts[0]
    filled = [rows for rows in parts if rows.pixels.any()]
    band_count = len(common_bands(request.spec, [most_levels(request.spec, rows) for rows in filled]))
    measured = np.concatenate([np.empty(0, np.uint64), *(rows.label.astype(np.uint64) for rows in filled)])
    all_labels = [expected.astype(np.uint64), *(rows.label.astype(np.uint64) for rows in parts)]
    empty = np.setdiff1d(np.concatenate(all_labels), measured)
    labels = np.append(measured, empty)
    if not any(each.dtype == np.uint64 for each in (expected, *(rows.label for rows in parts))):
        labels = labels.astype(np.int64)
    _, *columns = _concatenated([*filled, Rows.empty(request, empty, band_count if filled else None)])
    order = np.argsort(labels)
    flattened = np.concatenate([[], *(rows.flattened for rows in parts)])
    clipped = np.concatenate([[], *(rows.clipped for rows in parts)])
    sample = parts[0].sample if parts else np.empty(0)
    return Rows._make([*(column[..., order] for column in (labels, *columns)), flattened, clipped, sample])


def _concatenated(parts: Sequence[Rows]) -> Sequence[np.ndarray]:
    if len(parts) == 1:
        return parts[0].columns
    return [np.concatenate(column, axis=-1) for column in zip(*(rows.columns for rows in parts), strict=True)]


def _row_warnings(image: Image, requests: Sequence[Request], planes: Sequence[Rows]) -> Iterator[str]:
    sampled = set()  # the first plane of each channel stands for the others
    for plane, (request, rows, channel) in enumerate(zip(requests, planes, image.plane_channels, strict=True)):
        spec, title, of_all = request.spec, channel_title(image, plane), f"of its {len(rows.label)} regions"
        if len(rows.clipped) and request.given_span:
            clips = "value_range=({:g}, {:g}) clips over 5%".format(*request.given_span)
            yield f"{title}{clips} of {len(rows.clipped)} {of_all}{scale_hint(image, plane)}"
        if len(rows.flattened):
            flat = f"in {len(rows.flattened)} {of_all}, several values all fall into one level"
            yield f"{title}{flat}; {finer_levels(spec)}"
        elif request.quantizer and channel not in sampled:
            sampled.add(channel)
            crowding = crowding_warning(spec, request.quantizer, rows.sample)
            if crowding:
                yield title + crowding
        if not rows.pixels.all():
            cause = " within valid_range (--valid-range)" if spec.valid_range else ""
            yield f"{np.count_nonzero(rows.pixels == 0)} {of_all} have no valid pixel{cause}, and get NaN"
